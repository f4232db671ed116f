//! The sessions that a deployment must reach when its release, its secrets or its lists change.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use vivarium_policy::{Limit, LimitReached, Limits};

use crate::{Session, session::Binding};

#[derive(Default)]
pub(crate) struct Sessions(Mutex<State>);

#[derive(Default)]
struct State {
    /// The open sessions, by the address of their bindings.
    open: HashMap<usize, (Weak<Session>, Weak<Binding>)>,
    /// The bindings of closed sessions whose work may still be running, such as a task.
    closed: Vec<Weak<Binding>>,
}

impl Sessions {
    /// Opens a session if there is room. That happens under the lock, so a change of release either
    /// comes before the session or finds it.
    pub fn add(
        &self,
        limits: &Limits,
        open: impl FnOnce() -> Result<(Arc<Session>, Arc<Binding>), LimitReached>,
    ) -> Result<Arc<Session>, LimitReached> {
        let mut state = self.0.lock();
        if state.open.len() >= limits.size(Limit::Sessions) {
            return Err(limits.reached(Limit::Sessions));
        }
        let (session, binding) = open()?;
        let entry = (Arc::downgrade(&session), Arc::downgrade(&binding));
        state.open.insert(Arc::as_ptr(&binding).addr(), entry);
        Ok(session)
    }

    /// Gives false if the session was closed already.
    pub fn remove(&self, binding: &Binding) -> bool {
        let mut state = self.0.lock();
        let Some((_, binding)) = state.open.remove(&std::ptr::from_ref(binding).addr()) else {
            return false;
        };
        state.closed.retain(|binding| binding.strong_count() > 0);
        state.closed.push(binding);
        true
    }

    pub fn count(&self) -> usize {
        self.0.lock().open.len()
    }

    pub fn open(&self) -> Vec<Arc<Session>> {
        let state = self.0.lock();
        let open = state.open.values();
        open.filter_map(|(session, _)| session.upgrade()).collect()
    }

    pub fn open_bindings(&self) -> Vec<Arc<Binding>> {
        let state = self.0.lock();
        let open = state.open.values();
        open.filter_map(|(_, binding)| binding.upgrade()).collect()
    }

    pub fn closed_bindings(&self) -> Vec<Arc<Binding>> {
        let state = self.0.lock();
        state.closed.iter().filter_map(Weak::upgrade).collect()
    }
}

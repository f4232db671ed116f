//! Each host has its own copy of a home, so the kernel cannot keep their locks apart. A guest may
//! lock a file there only while its host has the home's turn, which opens this gate.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

/// How long a guest waits for another host to finish, before its lock counts as a conflict.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct LockGate(watch::Sender<State>);

#[derive(Default)]
struct State {
    is_open: bool,
    /// The handles that hold a lock, or wait to take one.
    users: usize,
}

/// Keeps the gate open.
pub(crate) struct Pass(LockGate);

impl LockGate {
    /// Gives None if the gate does not open in time.
    pub(crate) async fn enter(&self) -> Option<Pass> {
        self.0.send_modify(|state| state.users += 1);
        let pass = Pass(self.clone());
        let opened = timeout(PATIENCE, self.until(|state| state.is_open)).await;
        opened.ok().map(|()| pass)
    }

    /// Resolves once a guest wants to pass.
    pub async fn wanted(&self) {
        self.until(|state| state.users > 0).await;
    }

    /// Lets guests pass, until none has held a lock for the time `quiet`.
    pub async fn open_until_quiet(&self, quiet: Duration) {
        let mut changes = self.0.subscribe();
        self.0.send_modify(|state| state.is_open = true);
        loop {
            let _ = changes.wait_for(|state| state.users == 0).await;
            let close = |state: &mut State| {
                state.is_open = state.users > 0;
                !state.is_open
            };
            if timeout(quiet, changes.changed()).await.is_err() && self.0.send_if_modified(close) {
                return;
            }
        }
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.users -= 1);
    }
}

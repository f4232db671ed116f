//! What runs at a site just now. The runner writes it, and requests read it without waiting.

use std::sync::Arc;

use parking_lot::RwLock;
use vivarium_runtime::Deployment;

use crate::{Isolate, reconcile::plan::Plan, records::machines::Placement};

pub(super) struct Status(RwLock<State>);

#[derive(Default)]
struct State {
    main: Option<Arc<Deployment>>,
    isolate: Isolate,
    placement: Placement,
    /// Why the last attempt to follow the plan failed.
    trouble: Option<String>,
}

impl Status {
    pub fn new(main: Option<Arc<Deployment>>) -> Self {
        Self(RwLock::new(State {
            main,
            ..State::default()
        }))
    }

    /// The site's own deployment.
    pub fn main(&self) -> Option<Arc<Deployment>> {
        self.0.read().main.clone()
    }

    /// The site's own deployment, if that is the one which all callers use.
    pub fn shared(&self) -> Option<Arc<Deployment>> {
        let state = self.0.read();
        match state.isolate {
            Isolate::Deployment => state.main.clone(),
            Isolate::Caller => None,
        }
    }

    pub fn isolate(&self) -> Isolate {
        self.0.read().isolate
    }

    pub fn placement(&self) -> Placement {
        self.0.read().placement.clone()
    }

    pub fn trouble(&self) -> Option<String> {
        self.0.read().trouble.clone()
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        self.0.write().trouble = trouble;
    }

    pub fn set_running(&self, main: Arc<Deployment>, plan: &Plan) {
        *self.0.write() = State {
            main: Some(main),
            isolate: plan.isolate,
            placement: plan.placement.clone(),
            trouble: None,
        };
    }

    /// Returns the deployment that ran. The trouble stays until the site runs again, so that none
    /// goes unreported between two attempts.
    pub fn set_stopped(&self) -> Option<Arc<Deployment>> {
        let mut state = self.0.write();
        let earlier = std::mem::take(&mut *state);
        state.trouble = earlier.trouble;
        earlier.main
    }
}

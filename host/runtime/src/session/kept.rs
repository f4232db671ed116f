//! Counts what an agent has told its session, and the session keeps, towards the tenant's `memory`.

use std::sync::Arc;

use parking_lot::Mutex;
use vivarium_policy::{Grant, LimitReached, Permit};
use vivarium_protocol::json::{self, Object};
use vivarium_sandbox::{Account, Held, Weigh as _, parsing_overhead};

/// Each counts the largest of its kind so far.
pub(super) struct Kept {
    grant: Mutex<Held>,
    permit: Mutex<Held>,
    model: Mutex<Held>,
}

impl Kept {
    pub fn new(account: &Arc<Account>) -> Self {
        Self {
            grant: account.hold().into(),
            permit: account.hold().into(),
            model: account.hold().into(),
        }
    }

    pub fn count_grant(&self, grant: &Grant) -> Result<(), LimitReached> {
        let text = json::to_string(grant);
        self.grant
            .lock()
            .cover(text.len() + parsing_overhead(&text))
    }

    /// A permit has its own copy of the policy's arguments and variables.
    pub fn count_permit(&self, permit: &Permit) -> Result<(), LimitReached> {
        self.permit.lock().cover(permit.environment().weight())
    }

    pub fn count_model(&self, model: &Object) -> Result<(), LimitReached> {
        self.model.lock().cover(model.weight())
    }
}

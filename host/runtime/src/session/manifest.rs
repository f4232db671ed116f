//! Telling an agent that the MCPL manifest has changed (MCPL §17).

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use vivarium_protocol::{Method, mcpl::manifest::changed_domains};

use super::outlet::OutletSlot;
use crate::deployment::Context;

/// Remembers the manifest as the agent last heard of it.
#[derive(Default)]
pub(crate) struct ManifestNotices(Mutex<Option<Arc<Value>>>);

impl ManifestNotices {
    /// Gives the current manifest, for the answer to `initialize`.
    pub(super) fn tell(&self, context: &Context) -> Arc<Value> {
        let mut told = self.0.lock();
        told.insert(context.release().advertisement.clone()).clone()
    }

    /// Compares with what the agent was last told, so changes in quick succession are announced as
    /// one.
    pub(super) fn announce(&self, context: &Context, slot: OutletSlot) {
        let mut told = self.0.lock();
        // An agent whose handshake is still unanswered will find the change there.
        let Some(told) = told.as_mut() else { return };
        let current = context.release().advertisement.clone();
        let domains = changed_domains(told, &current);
        if !domains.is_empty() {
            let params = json!({"revision": current["revision"], "domains": domains});
            slot.notify(Method::ManifestChanged, params);
            *told = current;
        }
    }
}

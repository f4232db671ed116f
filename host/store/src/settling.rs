//! Settlements that arrive together are written together.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::database::Urgency;
use crate::{Outcome, Scope, SubscriberId};

type Outcomes = Mutex<HashMap<SubscriberId, BTreeMap<i64, Outcome>>>;

/// The outcomes of a queued note that the writer has yet to start on.
#[derive(Default)]
pub(crate) struct PendingOutcomes(Mutex<Weak<Outcomes>>);

impl Scope {
    /// Queues the event's settlement, ahead of any later `subscribe` or `acquire`. Order and
    /// repeats do not matter.
    pub fn settle(&self, id: &SubscriberId, seq: u64, outcome: Outcome) {
        let Ok(seq) = i64::try_from(seq) else { return };
        let mut open = self.0.local.settling.0.lock();
        let outcomes = open.upgrade().unwrap_or_else(|| {
            let outcomes = Arc::default();
            *open = Arc::downgrade(&outcomes);
            self.queue_settlement(outcomes.clone());
            outcomes
        });
        let mut outcomes = outcomes.lock();
        match outcomes.get_mut(id) {
            Some(own) => {
                own.entry(seq).or_insert(outcome);
            }
            None => {
                outcomes.insert(id.clone(), [(seq, outcome)].into());
            }
        }
    }

    fn queue_settlement(&self, outcomes: Arc<Outcomes>) {
        let local = self.0.local.clone();
        // A settlement that a crash loses is only a repeated delivery, so it is not worth a sync of
        // its own.
        self.note_with(Urgency::Shortly, move |batch, scope| {
            let mut open = local.settling.0.lock();
            if open.as_ptr() == Arc::as_ptr(&outcomes) {
                *open = Weak::new();
            }
            drop(open);
            for (id, outcomes) in outcomes.lock().iter() {
                batch.settle(scope, id, outcomes)?;
            }
            Ok(())
        });
    }
}

//! What each deployment has used on this host.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Account;

#[derive(Default)]
pub struct Tally {
    calls: AtomicU64,
    errors: AtomicU64,
    refused: AtomicU64,
    pub(crate) cpu_nanos: AtomicU64,
    /// The store counts them as they commit.
    pub events: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub errors: u64,
    pub refused: u64,
    pub cpu_micros: u64,
    pub events: u64,
}

impl Tally {
    pub fn count_call(&self, has_failed: bool) {
        self.calls.fetch_add(1, Relaxed);
        if has_failed {
            self.errors.fetch_add(1, Relaxed);
        }
    }

    fn counts(&self) -> Counts {
        let [calls, errors, refused, cpu_nanos, events] = [
            &self.calls,
            &self.errors,
            &self.refused,
            &self.cpu_nanos,
            &*self.events,
        ]
        .map(|count| count.load(Relaxed));
        Counts {
            calls,
            errors,
            refused,
            cpu_micros: cpu_nanos / 1000,
            events,
        }
    }
}

impl Account {
    /// All of a deployment's callers share one.
    pub fn tally(&self, deployment: &str) -> Arc<Tally> {
        self.tallies
            .lock()
            .entry(deployment.into())
            .or_default()
            .clone()
    }

    pub(super) fn count_refusal(&self) {
        self.tally("").refused.fetch_add(1, Relaxed);
    }

    /// Since the host started, by deployment.
    pub fn counts(&self) -> Vec<(String, Counts)> {
        self.tallies
            .lock()
            .iter()
            .map(|(deployment, tally)| (deployment.clone(), tally.counts()))
            .collect()
    }

    /// Forgets a deployment that has stopped, once these, its last counts, are recorded. Returns
    /// whether it did.
    pub fn settle(&self, deployment: &str, recorded: Counts) -> bool {
        let mut tallies = self.tallies.lock();
        let is_over =
            |tally: &Arc<Tally>| Arc::strong_count(tally) == 1 && tally.counts() == recorded;
        !deployment.is_empty()
            && tallies.get(deployment).is_some_and(is_over)
            && tallies.remove(deployment).is_some()
    }
}

//! What each deployment has used on this host.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

/// What belongs to the tenant and to none of its deployments is counted under this name.
const TENANT: &str = "";

/// The running totals of one deployment.
#[derive(Default)]
pub struct Counters {
    calls: AtomicU64,
    errors: AtomicU64,
    refused: AtomicU64,
    cpu_nanos: AtomicU64,
    /// The store counts events here as they commit.
    pub events: Arc<AtomicU64>,
}

/// The values of [`Counters`] at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub errors: u64,
    pub refused: u64,
    pub cpu_micros: u64,
    pub events: u64,
}

impl Counters {
    pub fn count_call(&self, has_failed: bool) {
        self.calls.fetch_add(1, Relaxed);
        if has_failed {
            self.errors.fetch_add(1, Relaxed);
        }
    }

    pub fn count_cpu(&self, time: Duration) {
        self.cpu_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    fn counts(&self) -> Counts {
        Counts {
            calls: self.calls.load(Relaxed),
            errors: self.errors.load(Relaxed),
            refused: self.refused.load(Relaxed),
            cpu_micros: self.cpu_nanos.load(Relaxed) / 1000,
            events: self.events.load(Relaxed),
        }
    }
}

/// The counters of one tenant, by deployment.
#[derive(Default)]
pub(crate) struct CounterTable(Mutex<BTreeMap<String, Arc<Counters>>>);

impl CounterTable {
    pub fn get(&self, deployment: &str) -> Arc<Counters> {
        self.0.lock().entry(deployment.into()).or_default().clone()
    }

    pub fn count_refusal(&self) {
        self.get(TENANT).refused.fetch_add(1, Relaxed);
    }

    pub fn counts(&self) -> Vec<(String, Counts)> {
        let table = self.0.lock();
        table
            .iter()
            .map(|(deployment, counters)| (deployment.clone(), counters.counts()))
            .collect()
    }

    pub fn settle(&self, deployment: &str, recorded: Counts) -> bool {
        let mut table = self.0.lock();
        let Some(counters) = table.get(deployment) else {
            return false;
        };
        let is_running = Arc::strong_count(counters) > 1;
        if deployment == TENANT || is_running || counters.counts() != recorded {
            return false;
        }
        table.remove(deployment);
        true
    }
}

//! The values of a tenant's quotas, which an operator may change while they are in use.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use vivarium_policy::{LimitReached, Quota};

use crate::counters::CounterTable;

pub(crate) struct Quotas {
    is_shared: bool,
    values: [AtomicU64; Quota::ALL.len()],
    counters: Arc<CounterTable>,
}

impl Quotas {
    /// Every quota is unlimited until it is set.
    pub fn new(is_shared: bool, counters: Arc<CounterTable>) -> Self {
        Self {
            is_shared,
            values: std::array::from_fn(|_| u64::MAX.into()),
            counters,
        }
    }

    /// Whether the host has tenants. Where it has none, nothing is counted.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn get(&self, quota: Quota) -> u64 {
        self.values[quota as usize].load(Relaxed)
    }

    /// Returns whether the value has changed.
    pub fn set(&self, quota: Quota, value: u64) -> bool {
        self.values[quota as usize].swap(value, Relaxed) != value
    }

    /// Adds to `used`, unless that would pass the quota.
    pub fn try_add(&self, quota: Quota, used: &AtomicU64, more: u64) -> bool {
        let within = |used: u64| used.checked_add(more).filter(|sum| *sum <= self.get(quota));
        used.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    /// Counts a refusal, and returns the error that explains it.
    pub fn refuse(&self, quota: Quota) -> LimitReached {
        self.count_refusal();
        quota.reached(self.get(quota))
    }

    pub fn count_refusal(&self) {
        self.counters.count_refusal();
    }
}

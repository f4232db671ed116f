//! Tenants' quotas and their shares of one host.
//!
//! All of a tenant's deployments draw on one [`Account`], and all accounts on the host's
//! [`Commons`].

mod admin_answers;
mod backlog;
mod commons;
mod held;
mod places;
mod requests;
mod tally;
mod turns;
mod uploads;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vivarium_policy::{Allotment, LimitReached, Quota};
use vivarium_store::Allowance;

pub use self::{
    commons::Commons,
    held::Held,
    places::Shelved,
    requests::Seat,
    tally::{Counts, Tally},
    uploads::{SlowUpload, UploadTurn},
};
pub(crate) use places::Place;

pub struct Account {
    /// None where the host has no tenants, and so nothing is counted.
    commons: Option<Arc<Commons>>,
    quotas: [AtomicU64; Quota::ALL.len()],
    pub storage: Arc<Allowance>,
    cpu: turns::Cpu,
    instances: places::Instances,
    memory: AtomicU64,
    admin_answers: AtomicU64,
    traffic: requests::Traffic,
    compiling: Semaphore,
    uploading: Semaphore,
    /// By deployment. The tenant's own is under the empty name.
    tallies: Mutex<BTreeMap<String, Arc<Tally>>>,
}

/// What a tenant is using of this host.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub instances: u64,
    pub memory: u64,
    pub connections: u64,
    /// In percent of one core, of late.
    pub cpu: u64,
    pub request_rate: u64,
}

impl Account {
    fn new(commons: Option<Arc<Commons>>) -> Arc<Self> {
        Arc::new(Self {
            commons,
            quotas: std::array::from_fn(|_| u64::MAX.into()),
            storage: Arc::default(),
            cpu: turns::Cpu::new(),
            instances: Default::default(),
            memory: 0.into(),
            admin_answers: 0.into(),
            traffic: Default::default(),
            compiling: Semaphore::new(1),
            uploading: Semaphore::new(1),
            tallies: Mutex::default(),
        })
    }

    /// For a plugin that has the host to itself.
    pub fn alone() -> Arc<Self> {
        Self::new(None)
    }

    pub fn is_shared(&self) -> bool {
        self.commons.is_some()
    }

    fn allot(&self, allotment: &Allotment) {
        for &quota in Quota::ALL {
            let has_changed = self.quotas[quota as usize].swap(allotment.get(quota), Relaxed)
                != allotment.get(quota);
            // What was owed at the old rate says nothing at the new one.
            match quota {
                Quota::Cpu if has_changed => self.cpu.spent.forgive(),
                Quota::RequestRate if has_changed => self.traffic.requests.forgive(),
                _ => {}
            }
        }
        self.storage.set(allotment.get(Quota::Storage));
    }

    pub fn quota(&self, quota: Quota) -> u64 {
        self.quotas[quota as usize].load(Relaxed)
    }

    /// Counts a refusal, and gives its words.
    pub fn refuse(&self, quota: Quota) -> LimitReached {
        self.count_refusal();
        quota.reached(self.quota(quota))
    }

    /// Adds to `used`, unless that would pass the quota.
    fn take(&self, quota: Quota, used: &AtomicU64, more: u64) -> bool {
        let within = |used: u64| {
            used.checked_add(more)
                .filter(|used| *used <= self.quota(quota))
        };
        used.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    pub(crate) fn take_memory(&self, bytes: u64) -> Result<(), LimitReached> {
        if self.try_take_memory(bytes) {
            Ok(())
        } else {
            Err(self.refuse(Quota::Memory))
        }
    }

    /// Idle instances give way.
    fn try_take_memory(&self, bytes: u64) -> bool {
        while !self.take(Quota::Memory, &self.memory, bytes) {
            if bytes > self.quota(Quota::Memory) || !self.evict() {
                return false;
            }
        }
        true
    }

    pub(crate) fn free_memory(&self, bytes: u64) {
        self.memory.fetch_sub(bytes, Relaxed);
    }

    pub fn load(&self) -> Load {
        Load {
            instances: self.instances.held.load(Relaxed),
            memory: self.memory.load(Relaxed),
            connections: self.traffic.connections.load(Relaxed),
            cpu: self.cpu.micros.per_second() / 10_000,
            request_rate: self.traffic.count.per_second(),
        }
    }
}

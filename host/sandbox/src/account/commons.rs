//! What all of a host's tenants share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::Allotment;

use super::{Account, places::Occupancy};
use crate::cpu::cores;

/// The plugin files that may be on their way in at once.
const UPLOAD_MIB: u32 = 1024;

pub struct Commons {
    pub(super) accounts: RwLock<BTreeMap<String, Arc<Account>>>,
    pub(super) slots: u64,
    pub(super) occupancy: Mutex<Occupancy>,
    /// The tenants that have a guest on a CPU, or waiting for one.
    pub(super) contenders: AtomicUsize,
    pub(super) unverified: AtomicU64,
    compiling: Semaphore,
    uploading: Semaphore,
}

impl Commons {
    pub(crate) fn new(slots: u32) -> Arc<Self> {
        Arc::new(Self {
            accounts: RwLock::default(),
            slots: slots.into(),
            occupancy: Mutex::default(),
            contenders: 0.into(),
            unverified: 0.into(),
            // At least two, so that no one tenant's compile is in everybody's way.
            compiling: Semaphore::new((cores() / 2).max(2)),
            uploading: Semaphore::new(UPLOAD_MIB as usize),
        })
    }

    /// Opens a tenant's account, or changes its quotas.
    pub fn allot(self: &Arc<Self>, tenant: &str, allotment: &Allotment) {
        let mut accounts = self.accounts.write();
        accounts.entry(tenant.into()).or_insert_with(|| Account::new(Some(self.clone()))).allot(allotment);
    }

    pub fn close(&self, tenant: &str) {
        self.accounts.write().remove(tenant);
    }

    pub fn account(&self, tenant: &str) -> Option<Arc<Account>> {
        self.accounts.read().get(tenant).cloned()
    }

    pub fn accounts(&self) -> Vec<(String, Arc<Account>)> {
        self.accounts.read().clone().into_iter().collect()
    }
}

type Turn<'a> = Option<[SemaphorePermit<'a>; 2]>;

/// A tenant has at most one place in the host's queue, so tenants are served in turn.
async fn queue<'a>(own: &'a Semaphore, shared: &'a Semaphore, weight: u32) -> Turn<'a> {
    Some([own.acquire().await.ok()?, shared.acquire_many(weight).await.ok()?])
}

impl Account {
    pub(crate) async fn turn_to_compile(&self) -> Turn<'_> {
        queue(&self.compiling, &self.commons.as_ref()?.compiling, 1).await
    }

    /// Waits for room to hold a plugin file of up to this size in memory.
    pub async fn turn_to_upload(&self, bytes: u64) -> Turn<'_> {
        let mebibytes = bytes.div_ceil(1 << 20).min(UPLOAD_MIB.into()) as u32;
        queue(&self.uploading, &self.commons.as_ref()?.uploading, mebibytes).await
    }
}

//! What all of a host's tenants share.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::Allotment;

use super::{Account, places::Occupancy, uploads::UploadRoom};
use crate::cpu::cores;

pub struct Commons {
    pub(super) accounts: RwLock<BTreeMap<String, Arc<Account>>>,
    pub(super) slots: u64,
    pub(super) occupancy: Mutex<Occupancy>,
    /// The tenants that have a guest on a CPU, or waiting for one.
    pub(super) contenders: AtomicUsize,
    compiling: Semaphore,
    pub(super) uploads: UploadRoom,
}

impl Commons {
    pub(crate) fn new(slots: u32) -> Arc<Self> {
        Arc::new(Self {
            accounts: RwLock::default(),
            slots: slots.into(),
            occupancy: Mutex::default(),
            contenders: 0.into(),
            // At least two, so that no one tenant's compile is in everybody's way.
            compiling: Semaphore::new((cores() / 2).max(2)),
            uploads: UploadRoom::new(),
        })
    }

    /// Opens a tenant's account, or changes its quotas.
    pub fn allot(self: &Arc<Self>, tenant: &str, allotment: &Allotment) {
        let mut accounts = self.accounts.write();
        accounts
            .entry(tenant.into())
            .or_insert_with(|| Account::new(Some(self.clone())))
            .allot(allotment);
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

impl Account {
    /// A tenant has at most one place in the host's queue, so tenants are served in turn.
    pub(crate) async fn turn_to_compile(&self) -> Option<[SemaphorePermit<'_>; 2]> {
        let shared = &self.commons.as_ref()?.compiling;
        Some([
            self.compiling.acquire().await.ok()?,
            shared.acquire().await.ok()?,
        ])
    }
}

//! What all of a host's tenants share.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use parking_lot::RwLock;
use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::Allotment;

use crate::{Account, cores, instances::SlotPool, uploads::UploadRoom};

/// A host's instance slots, CPUs, compiler and room for uploads, with the accounts that use them.
pub struct HostCapacity {
    accounts: RwLock<BTreeMap<String, Arc<Account>>>,
    slots: SlotPool,
    /// The number of tenants that have a guest on a CPU, or waiting for one.
    cpu_contenders: Arc<AtomicUsize>,
    compiling: Semaphore,
    uploads: UploadRoom,
}

impl HostCapacity {
    /// `slots` is the number of instances that the host can hold at once.
    pub fn new(slots: u32) -> Arc<Self> {
        Arc::new(Self {
            accounts: RwLock::default(),
            slots: SlotPool::new(slots.into()),
            cpu_contenders: Arc::default(),
            // At least two compile at once, so that no one tenant is in everybody's way.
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

    pub(crate) fn tenant_count(&self) -> u64 {
        self.accounts.read().len() as u64
    }

    pub(crate) fn slots(&self) -> &SlotPool {
        &self.slots
    }

    pub(crate) fn cpu_contenders(&self) -> Arc<AtomicUsize> {
        self.cpu_contenders.clone()
    }

    pub(crate) fn uploads(&self) -> &UploadRoom {
        &self.uploads
    }

    pub(crate) async fn turn_to_compile(&self) -> Option<SemaphorePermit<'_>> {
        self.compiling.acquire().await.ok()
    }

    /// Drops an idle instance of the tenant that has the most. Returns whether there was one.
    pub(crate) fn evict(&self) -> bool {
        let mut tenants: Vec<_> = self
            .accounts
            .read()
            .values()
            .map(|account| account.instances())
            .filter(|instances| instances.idle() > 0)
            .cloned()
            .collect();
        tenants.sort_by_cached_key(|instances| Reverse(instances.idle()));
        tenants.iter().any(|instances| instances.evict())
    }
}

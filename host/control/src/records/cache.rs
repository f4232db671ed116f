//! This host's copy of the store's records, with what the operator's file declares over them.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, MutexGuard};
use vivarium_store::{RecordKey, Store};

use super::{RecordSet, tenants::ceiling_of};
use crate::{Ceiling, Declared, Result, Rules};

pub(crate) struct Records {
    store: Store,
    is_managed: bool,
    stored: RwLock<RecordSet>,
    declared: RwLock<Arc<Declared>>,
    writing: Mutex<()>,
}

impl Records {
    pub fn new(store: Store, is_managed: bool) -> Arc<Self> {
        Arc::new(Self {
            store,
            is_managed,
            stored: RwLock::default(),
            declared: RwLock::default(),
            writing: Mutex::default(),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Whether the host keeps records at all, as opposed to serving one fixed deployment.
    pub fn is_managed(&self) -> bool {
        self.is_managed
    }

    /// The stored records. No change arrives while the guard is held, so do not take a second one.
    pub fn read(&self) -> RwLockReadGuard<'_, RecordSet> {
        self.stored.read()
    }

    /// The stamp of the newest change that this host has read.
    pub fn stamp(&self) -> i64 {
        self.read().stamp()
    }

    pub fn declared(&self) -> Arc<Declared> {
        self.declared.read().clone()
    }

    pub fn set_declared(&self, declared: Declared) {
        *self.declared.write() = Arc::new(declared);
    }

    /// Reads what has changed in the store, and returns the keys of those records.
    pub async fn pull(&self) -> Result<Vec<RecordKey>> {
        let changes = self.store.records_since(self.stamp()).await?;
        let mut keys = Vec::new();
        if !changes.is_empty() {
            let mut stored = self.stored.write();
            for record in changes {
                keys.extend(stored.apply(record));
            }
        }
        Ok(keys)
    }

    /// Waits until this host has read what other machines have changed up to now.
    pub async fn wait_for_latest(&self) {
        if self.is_managed && self.store.is_shared() {
            let _ = self.store.freshness().renew().await;
        }
    }

    /// Lets this host's writers take turns, since each would otherwise make the others conflict.
    pub async fn lock_writes(&self) -> MutexGuard<'_, ()> {
        self.writing.lock().await
    }

    /// The ceiling of a tenant, or an error if there is no such tenant.
    pub fn ceiling(&self, tenant: &str) -> Result<Ceiling> {
        ceiling_of(&self.read(), &self.declared(), tenant)
    }

    /// The rules that are in force.
    pub fn rules(&self) -> Result<Rules> {
        Rules::in_force(&self.read(), &self.declared())
    }

    /// Everyone who has a stored record, the installation included.
    pub fn owners(&self) -> Vec<String> {
        self.read().owners().map(String::from).collect()
    }
}

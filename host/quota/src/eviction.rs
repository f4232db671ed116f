//! A tenant's idle instances, which give way when their slots or their memory are needed.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

/// Takes the least recently used instance out of one deployment's pool.
type GiveUp = Box<dyn Fn() -> Option<Box<dyn Send>> + Send>;

#[derive(Default)]
pub(crate) struct IdleInstances {
    pools: Mutex<BTreeMap<u64, GiveUp>>,
    next_id: AtomicU64,
}

/// Keeps a deployment's idle instances open to eviction until it is dropped.
pub struct Evictable {
    idle: Arc<IdleInstances>,
    id: u64,
}

impl IdleInstances {
    pub fn register<T: Send + 'static>(
        self: &Arc<Self>,
        give_up: impl Fn() -> Option<Box<T>> + Send + 'static,
    ) -> Evictable {
        let id = self.next_id.fetch_add(1, Relaxed);
        let give_up: GiveUp = Box::new(move || Some(give_up()? as Box<dyn Send>));
        self.pools.lock().insert(id, give_up);
        Evictable {
            idle: self.clone(),
            id,
        }
    }

    /// Drops one idle instance. Returns whether there was one.
    pub fn evict(&self) -> bool {
        // Dropping an instance takes other locks, so it happens after this one is released.
        let evicted = self.pools.lock().values().find_map(|give_up| give_up());
        evicted.is_some()
    }
}

impl Drop for Evictable {
    fn drop(&mut self) {
        // The pool may own instances, so it is dropped after the lock is released.
        let _pool = self.idle.pools.lock().remove(&self.id);
    }
}

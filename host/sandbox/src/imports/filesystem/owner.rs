//! What all the deployments whose writes count together share on one host.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    fs::File,
    os::unix::fs::MetadataExt as _,
    path::PathBuf,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, MutexGuard};
use vivarium_store::{FileId, FolderOwner, Store};

use super::{
    growth::{Count, Growth},
    ledger::{Inode, signed},
};

/// A host's one [`Owner`] for each tenant or plugin that it runs.
pub struct FolderOwners {
    store: Store,
    all: Arc<Registry>,
}

type Registry = Mutex<HashMap<FolderOwner, Weak<Owner>>>;

impl FolderOwners {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            all: Arc::default(),
        }
    }

    pub(crate) fn get(&self, name: FolderOwner) -> Arc<Owner> {
        let mut all = self.all.lock();
        if let Some(owner) = all.get(&name).and_then(Weak::upgrade) {
            return owner;
        }
        let owner = Arc::new(Owner {
            name: name.clone(),
            store: self.store.clone(),
            registry: self.all.clone(),
            changing: Mutex::new(()),
            held: Mutex::default(),
            growths: Mutex::default(),
        });
        all.insert(name, Arc::downgrade(&owner));
        owner
    }
}

/// Some writable folders, and the limit on their growth.
type GrowthKey = (Vec<PathBuf>, i64);

pub(crate) struct Owner {
    pub(super) name: FolderOwner,
    pub(super) store: Store,
    registry: Arc<Registry>,
    /// This is held from looking at a file to changing it, so that no two instances are refunded
    /// for the same bytes.
    changing: Mutex<()>,
    held: Mutex<HashMap<Inode, OpenCount>>,
    growths: Mutex<HashMap<GrowthKey, Weak<Growth>>>,
}

/// A file that some guest has open.
#[derive(Default)]
struct OpenCount {
    times: usize,
    /// A guest removed its last name, so the last close frees its bytes, which then go back to this
    /// count.
    orphan: Option<(Arc<Growth>, FileId)>,
}

impl Owner {
    pub(super) fn growth(self: &Arc<Self>, folders: Vec<PathBuf>, limit: i64) -> Arc<Growth> {
        let key = (folders, limit);
        let mut growths = self.growths.lock();
        if let Some(growth) = growths.get(&key).and_then(Weak::upgrade) {
            return growth;
        }
        growths.retain(|_, growth| growth.strong_count() > 0);
        let growth = Growth::new(self.clone(), Count::Given(key.0.clone()), limit);
        growths.insert(key, Arc::downgrade(&growth));
        growth
    }

    pub(super) fn turn(&self) -> MutexGuard<'_, ()> {
        self.changing.lock()
    }

    pub(super) fn hold(&self, inode: Inode) {
        self.held.lock().entry(inode).or_default().times += 1;
    }

    pub(super) fn release(&self, inode: Inode, file: &File) {
        let orphan = match self.held.lock().entry(inode) {
            Entry::Occupied(held) if held.get().times == 1 => held.remove().orphan,
            Entry::Occupied(mut held) => {
                held.get_mut().times -= 1;
                None
            }
            Entry::Vacant(_) => None,
        };
        if let Some((growth, id)) = orphan {
            let freed = file
                .metadata()
                .ok()
                .filter(|file| file.nlink() == 0)
                .map_or(0, |file| file.len());
            growth.record(Some(id), -signed(freed), 0);
        }
    }

    /// Puts off the refund for a file that has lost its last name. Returns false if no guest has it
    /// open.
    pub(super) fn refund_on_close(&self, inode: Inode, id: FileId, growth: &Arc<Growth>) -> bool {
        let mut all = self.held.lock();
        let Some(held) = all.get_mut(&inode) else {
            return false;
        };
        held.orphan = Some((growth.clone(), id));
        true
    }

    /// Returns the files that are in no folder, but still on the disk.
    pub(super) fn orphans(&self) -> HashSet<FileId> {
        self.held
            .lock()
            .values()
            .filter_map(|held| Some(held.orphan.as_ref()?.1))
            .collect()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let mut all = self.registry.lock();
        if all
            .get(&self.name)
            .is_some_and(|known| known.strong_count() == 0)
        {
            all.remove(&self.name);
        }
    }
}

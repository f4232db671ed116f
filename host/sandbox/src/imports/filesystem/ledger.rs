//! What one deployment takes of the disk and of the process's descriptors.

use std::{
    fs::File,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::UNIX_EPOCH,
};

use cap_primitives::fs::{Metadata, MetadataExt as _};
use parking_lot::MutexGuard;
use rustix::io::Errno;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vivarium_policy::{Access, Limit, Limits, Mount};
use vivarium_quota::Account;
use vivarium_store::{ENTRY_BYTES, FileId};

use super::{
    Problem, Writes,
    growth::{Count, Growth, Need},
    owner::Owner,
};

/// A device, and a file's number on it.
pub(super) type Inode = (u64, u64);

pub(super) fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

/// Names a file in the store. This leaves out the device, whose number can change at a reboot. The
/// time of birth tells apart two files that had the same number. On musl only some ways of asking
/// give that time.
pub(super) fn file_id(metadata: &Metadata) -> FileId {
    let born = metadata
        .created()
        .ok()
        .filter(|_| !cfg!(target_env = "musl"));
    let born = born
        .and_then(|born| born.into_std().duration_since(UNIX_EPOCH).ok())
        .unwrap_or_default();
    (metadata.ino() ^ (born.as_nanos() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)).cast_signed()
}

pub(super) fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

pub(crate) struct Ledger {
    limits: Limits,
    descriptors: Arc<Semaphore>,
    /// This is `None` for a guest that only describes itself, which can change no folder.
    owner: Option<Arc<Owner>>,
}

/// A file or folder that a descriptor or a stream keeps open.
pub(super) struct OpenFile {
    pub file: Arc<File>,
    inode: Inode,
    owner: Option<Arc<Owner>>,
    _descriptor: OwnedSemaphorePermit,
}

/// The right to change an instance's folders.
pub(super) struct Change<'a> {
    growth: &'a Arc<Growth>,
    writes: &'a Writes,
    _turn: MutexGuard<'a, ()>,
}

impl Ledger {
    pub fn new(limits: &Limits, owner: Option<Arc<Owner>>) -> Arc<Self> {
        let descriptors = Arc::new(Semaphore::new(limits.size(Limit::OpenFiles)));
        Arc::new(Self {
            limits: limits.clone(),
            descriptors,
            owner,
        })
    }

    /// Starts to follow the writes of an instance that has these folders.
    pub(super) fn writes(&self, mounts: &[Mount], account: &Account) -> Writes {
        let writable = mounts.iter().filter(|mount| mount.access == Access::Write);
        let folders: Vec<_> = writable.map(|mount| mount.host_path.clone()).collect();
        let owner = self.owner.as_ref().filter(|_| !folders.is_empty());
        let most = signed(self.limits.get(Limit::FolderBytes));
        let growth = owner.map(|owner| owner.growth(folders, most));
        Writes::new(growth, self.limits.reached(Limit::FolderBytes), account)
    }

    pub(super) fn private_growth(&self, count: Count) -> Option<Arc<Growth>> {
        let most = signed(self.limits.get(Limit::HomeBytes));
        Some(Growth::new(self.owner.clone()?, count, most))
    }

    pub(super) fn descriptor(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.descriptors
            .clone()
            .try_acquire_owned()
            .map_err(|_| Problem::Limit(self.limits.reached(Limit::OpenFiles)))
    }

    pub(super) fn hold(
        &self,
        file: Arc<File>,
        inode: Inode,
        descriptor: OwnedSemaphorePermit,
    ) -> Arc<OpenFile> {
        if let Some(owner) = &self.owner {
            owner.hold(inode);
        }
        Arc::new(OpenFile {
            file,
            inode,
            owner: self.owner.clone(),
            _descriptor: descriptor,
        })
    }
}

impl<'a> Change<'a> {
    pub fn begin(writes: &'a Writes) -> Result<Self, Problem> {
        let growth = writes.growth.as_ref().ok_or(Errno::ROFS)?;
        let turn = growth.owner().turn();
        if !growth.admit_change() {
            return Err(Problem::Unreserved(Need::THAW));
        }
        Ok(Self {
            growth,
            writes,
            _turn: turn,
        })
    }

    fn take(&self, bytes: i64, file: Option<FileId>) -> Result<(), Problem> {
        if self.growth.take(bytes) {
            Ok(())
        } else {
            Err(Problem::Unreserved(Need { bytes, file }))
        }
    }

    /// Does something that makes a name, if there is room for one. `named` finds the file that has
    /// it.
    pub fn add_name<T>(
        &self,
        act: impl FnOnce() -> io::Result<T>,
        named: impl FnOnce(&T) -> Option<Metadata>,
    ) -> Result<T, Problem> {
        let cost = signed(ENTRY_BYTES);
        self.take(cost, None)?;
        let done = act().inspect_err(|_| self.growth.record(None, 0, cost))?;
        self.writes.has_changed.store(true, Relaxed);
        self.growth
            .record(named(&done).as_ref().map(file_id), cost, cost);
        Ok(done)
    }

    /// Does something that moves or removes a name.
    pub fn rearrange(&self, act: impl FnOnce() -> io::Result<()>) -> Result<(), Problem> {
        act()?;
        self.writes.has_changed.store(true, Relaxed);
        self.growth.record(None, 0, 0);
        Ok(())
    }

    /// Does something that takes a file from one length to another. A hole costs as much as data,
    /// which may fill it.
    pub fn resize(
        &self,
        file: &File,
        length: impl FnOnce(u64) -> u64,
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Problem> {
        let found = Metadata::from_file(file)?;
        let (id, before) = (Some(file_id(&found)), signed(found.len()));
        let mut after = signed(length(found.len()));
        let taken = (after - before).max(0);
        self.take(taken, id)?;
        let done = act();
        self.writes.has_changed.store(true, Relaxed);
        if done.is_err() {
            // Part of it may have been written.
            after = file
                .metadata()
                .map_or(after.max(before), |now| signed(now.len()));
        }
        if after != before || taken > 0 {
            self.growth.record(id, after - before, taken);
        }
        Ok(done?)
    }

    /// Refunds a name that has gone, and its file if nothing else keeps that.
    pub fn removed(&self, entry: &Metadata) {
        let (id, mut freed) = (file_id(entry), ENTRY_BYTES);
        if entry.is_file()
            && entry.nlink() == 1
            && !self
                .growth
                .owner()
                .refund_on_close(inode(entry), id, self.growth)
        {
            freed = freed.saturating_add(entry.len());
        }
        self.growth.record(Some(id), -signed(freed), 0);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(owner) = &self.owner {
            owner.release(self.inode, &self.file);
        }
    }
}

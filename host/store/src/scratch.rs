//! Folders on this machine's disk that last only while a guest uses them, and the count of what
//! they hold.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::{Error, Reservation, Result, Scope, blocking, random_id};

/// The place of all the scratch folders of the hosts that share a data folder.
pub struct Scratch(PathBuf);

/// A folder that is removed when this is dropped. Its lock tells other hosts that it is in use.
pub struct ScratchFolder {
    holder: PathBuf,
    space: Arc<ScratchSpace>,
    _lock: File,
}

/// Counts a scratch folder's bytes. Those that the store has no copy of count towards the tenant's
/// `storage` from here.
pub struct ScratchSpace {
    scope: Scope,
    count: Mutex<Count>,
}

#[derive(Default)]
struct Count {
    on_disk: i64,
    in_store: i64,
    /// What has been added to the tenant's uncommitted bytes.
    claimed: u64,
}

impl Scratch {
    /// Begins to remove what hosts that were killed have left.
    pub fn open(data: &Path) -> Arc<Self> {
        let scratch = Arc::new(Self(data.join("scratch")));
        if scratch.0.read_dir().is_ok_and(|mut it| it.next().is_some()) {
            let root = scratch.0.clone();
            std::thread::spawn(move || {
                if let Err(error) = sweep(&root) {
                    tracing::warn!("Cannot clear {}: {error}", root.display());
                }
            });
        }
        scratch
    }

    pub async fn folder(&self, scope: &Scope) -> Result<ScratchFolder> {
        let space = Arc::new(ScratchSpace {
            scope: scope.clone(),
            count: Mutex::default(),
        });
        let root = self.0.clone();
        blocking(move || ScratchFolder::make(&root, space).map_err(|it| Error::io(&root, it))).await
    }
}

fn sweep(root: &Path) -> io::Result<()> {
    let mut abandoned = Vec::new();
    {
        // No folder is between being made and being locked while this is held.
        let all = File::open(root)?;
        all.lock()?;
        for entry in root.read_dir()? {
            let holder = entry?.path();
            if let Ok(lock) = File::open(&holder)
                && lock.try_lock().is_ok()
            {
                abandoned.push((holder, lock));
            }
        }
    }
    for (holder, _lock) in abandoned {
        remove_tree(&holder)?;
    }
    Ok(())
}

impl ScratchFolder {
    fn make(root: &Path, space: Arc<ScratchSpace>) -> io::Result<Self> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(root)?;
        let all = File::open(root)?;
        all.lock_shared()?;
        let holder = root.join(random_id());
        private.create(holder.join("files"))?;
        let lock = File::open(&holder)?;
        lock.lock()?;
        Ok(Self {
            holder,
            space,
            _lock: lock,
        })
    }

    /// The folder to give to a guest.
    pub fn path(&self) -> PathBuf {
        self.holder.join("files")
    }

    /// A name on the same disk that the guest cannot reach.
    pub(crate) fn beside(&self) -> PathBuf {
        self.holder.join("arriving")
    }

    pub fn space(&self) -> &Arc<ScratchSpace> {
        &self.space
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.holder) {
            tracing::warn!("Cannot remove {}: {error}", self.holder.display());
        }
    }
}

/// A guest can nest folders deeper than any stack or path allows, so each is moved to the top
/// before it is emptied.
pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let moved = top.join(random_id());
                fs::rename(entry.path(), &moved)?;
                folders.push(moved);
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        if folder != top {
            fs::remove_dir(folder)?;
        }
    }
    fs::remove_dir(top)
}

impl ScratchSpace {
    /// Counts bytes that have been added to the folder or, if negative, freed.
    pub fn add(&self, bytes: i64) {
        self.change(|count| count.on_disk = count.on_disk.saturating_add(bytes));
    }

    /// Returns the bytes that it has counted, which are none at the limit. It fails with `Limit` if
    /// the tenant's `storage` has no room.
    pub async fn reserve(&self, wanted: Reservation) -> Result<i64> {
        self.scope.0.store.database.host.disk.admit_file()?;
        let room = wanted.limit.saturating_sub(self.count.lock().on_disk);
        if room < wanted.least {
            return Ok(0);
        }
        match self.take(wanted.most.min(room)).await {
            Err(Error::Limit(_)) => self.take(wanted.least).await,
            taken => taken,
        }
    }

    async fn take(&self, bytes: i64) -> Result<i64> {
        self.add(bytes);
        let Some(meter) = &self.scope.0.meter else {
            return Ok(bytes);
        };
        let allowance = meter.allowance.clone();
        let checked = self.scope.read(move |db, id| allowance.check_room(db, id));
        checked.await.inspect_err(|_| self.add(-bytes))?;
        Ok(bytes)
    }

    /// Says how many of the folder's bytes the store counts by itself.
    pub(crate) fn set_stored(&self, bytes: i64) {
        self.change(|count| count.in_store = bytes);
    }

    fn change(&self, change: impl FnOnce(&mut Count)) {
        let mut count = self.count.lock();
        change(&mut count);
        let claimed = u64::try_from(count.on_disk.saturating_sub(count.in_store)).unwrap_or(0);
        if let Some(meter) = &self.scope.0.meter {
            // Adding a wrapped difference subtracts when the claim shrinks.
            let growth = claimed.wrapping_sub(count.claimed);
            meter.allowance.uncommitted.fetch_add(growth, SeqCst);
        }
        count.claimed = claimed;
    }
}

impl Drop for ScratchSpace {
    fn drop(&mut self) {
        self.change(|count| count.on_disk = 0);
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Mode, OFlags, mkdirat, openat};

    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let top = root.path().join("top");
        fs::create_dir(&top).unwrap();
        let mut folder = std::os::fd::OwnedFd::from(File::open(&top).unwrap());
        for _ in 0..3000 {
            mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            openat(&folder, "file", OFlags::CREATE, Mode::RUSR).unwrap();
            folder = openat(&folder, "deeper", OFlags::RDONLY, Mode::empty()).unwrap();
        }
        remove_tree(&top).unwrap();
        assert!(!top.exists());
    }
}

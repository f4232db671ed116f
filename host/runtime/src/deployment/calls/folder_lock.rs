//! WASI has no file locks, so the host takes them for a plugin that runs one call at a time.
//! That keeps `concurrency = 1` true of its folders when several hosts share them.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    time::Duration,
};

use vivarium_policy::{Access, Limit, LimitReached, Permit};

use crate::backoff::jitter;

const POLL: Duration = Duration::from_millis(4);

/// Locks the permit's writable folders until the files are dropped. Where the file system has no
/// locks, or the folder has gone, the call goes ahead and meets that itself.
pub(super) async fn lock(permit: &Permit) -> Result<Vec<File>, LimitReached> {
    let writable = permit
        .environment()
        .mounts
        .iter()
        .filter(|mount| mount.access == Access::Write);
    // Every host locks in the same order, so that two cannot each wait for the other.
    let paths: BTreeSet<_> = writable.map(|mount| &mount.host_path).collect();
    // The dot refuses a FIFO that has taken the folder's place, which would block.
    let folders: Vec<_> = paths
        .into_iter()
        .filter_map(|path| File::open(path.join(".")).ok())
        .collect();
    let locking = async {
        for folder in &folders {
            while let Err(TryLockError::WouldBlock) = folder.try_lock() {
                tokio::time::sleep(jitter(POLL)).await;
            }
        }
    };
    let limits = permit.limits();
    tokio::time::timeout(limits.time(Limit::WallTime), locking)
        .await
        .map_err(|_| limits.reached(Limit::WallTime))?;
    Ok(folders)
}

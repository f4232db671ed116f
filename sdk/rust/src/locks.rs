//! Locks on ranges of bytes in files, for taking turns with other programs.
//!
//! They conflict with other processes' `fcntl` locks and with those of every other [`File`]. They take effect at
//! once, never wait, and stop no read or write. All of them end with the call.

use std::{
    ops::{Bound, RangeBounds},
    path::Path,
};

pub use crate::host::locks::Mode;
use crate::{Error, Result, host::locks};

/// A file that can be locked. Dropping it releases its locks.
#[derive(Debug)]
pub struct File(locks::File);

/// Opens a file for locks up to the `strongest` mode. [`Mode::Exclusive`] needs a writable folder.
pub fn open(path: impl AsRef<Path>, strongest: Mode) -> Result<File> {
    Ok(File(locks::open(
        &path.as_ref().to_string_lossy(),
        strongest,
    )?))
}

impl File {
    /// Locks these bytes, in place of whatever this file held there. False if another's lock is in the way.
    pub fn try_lock(&self, bytes: impl RangeBounds<u64>, mode: Mode) -> Result<bool> {
        let (start, length) = start_and_length(bytes)?;
        Ok(self.0.try_lock(start, length, mode)?)
    }

    pub fn unlock(&self, bytes: impl RangeBounds<u64>) -> Result<()> {
        let (start, length) = start_and_length(bytes)?;
        Ok(self.0.unlock(start, length)?)
    }

    /// Whether a lock of this mode would meet no conflict now.
    pub fn is_free(&self, bytes: impl RangeBounds<u64>, mode: Mode) -> Result<bool> {
        let (start, length) = start_and_length(bytes)?;
        Ok(self.0.is_free(start, length, mode)?)
    }

    /// Whether the path still leads to this file. Locks stay with a file that is moved or replaced.
    pub fn is_in_place(&self) -> Result<bool> {
        Ok(self.0.is_in_place()?)
    }
}

/// To the host, a length of zero means a range with no end.
fn start_and_length(bytes: impl RangeBounds<u64>) -> Result<(u64, u64)> {
    let start = match bytes.start_bound() {
        Bound::Included(first) => *first,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match bytes.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => return Ok((start, 0)),
    };
    if end <= start {
        return Err(Error::invalid(format!(
            "the range {start}..{end} has no bytes to lock"
        )));
    }
    Ok((start, end - start))
}

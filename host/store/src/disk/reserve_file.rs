//! The reserve beside SQLite: a file that holds nothing but its blocks. The hosts on one data
//! folder share it.
//!
//! Whoever spends it holds its lock, so that nobody takes the space back meanwhile. While it is
//! short, no commit may make the database grow.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::Space;
use crate::sqlite::{self, Connection};
use crate::{Error, Result};

const FILE: &str = "store.reserve";
/// It is given back in parts, since another program may take one before SQLite does.
const PIECES: u64 = 4;

pub(crate) struct ReserveFile {
    dir: PathBuf,
    size: u64,
}

impl ReserveFile {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            size: Space::of(dir).margin,
        }
    }

    /// Opening SQLite makes files, so a host that starts on a full disk needs a piece for that.
    pub fn make_room_to_open(dir: &Path) {
        let reserve = Self::new(dir);
        if Space::of(dir).available < reserve.headroom()
            && let Ok(file) = File::options().write(true).open(dir.join(FILE))
        {
            reserve.release(&file);
        }
    }

    /// What taking the reserve leaves free, for the write-ahead log.
    fn headroom(&self) -> u64 {
        self.size / 8
    }

    fn length_of(&self, name: &str) -> u64 {
        fs::metadata(self.dir.join(name)).map_or(0, |metadata| metadata.len())
    }

    fn open(&self) -> io::Result<File> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.dir.join(FILE))
    }

    /// Fails with `Full` unless a commit may leave the database this long.
    pub fn admit(&self, database_bytes: u64) -> Result<()> {
        // The file grows only when the log is moved into it, and until that is done the log cannot
        // start again.
        let owed = database_bytes.saturating_sub(self.length_of(sqlite::FILE));
        if owed == 0 {
            return Ok(());
        }
        // More than the reserve could pay for must fit twice: in the log, and then in the file.
        if !self.replenish() || owed > self.size / 2 && Space::of(&self.dir).available < 2 * owed {
            return Err(Error::Full);
        }
        Ok(())
    }

    /// Takes back as much as there is room for, and returns false if that leaves it short.
    pub fn replenish(&self) -> bool {
        if self.length_of(FILE) >= self.size {
            return true;
        }
        // A file system that cannot set blocks aside must not stop every write.
        self.grow().unwrap_or_else(|cause| {
            !matches!(
                cause.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        })
    }

    fn grow(&self) -> io::Result<bool> {
        let file = self.open()?;
        if matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)) {
            return Ok(false);
        }
        let held = file.metadata()?.len();
        let spare = Space::of(&self.dir)
            .available
            .saturating_sub(self.headroom());
        let more = self.size.saturating_sub(held).min(spare);
        if more > 0 {
            fallocate(&file, FallocateFlags::empty(), held, more)?;
        }
        Ok(held + more >= self.size)
    }

    /// Returns false if nothing was left to give back.
    fn release(&self, file: &File) -> bool {
        let held = file.metadata().map_or(0, |metadata| metadata.len());
        held > 0
            && file
                .set_len(held.saturating_sub(self.size.div_ceil(PIECES)))
                .is_ok()
    }

    /// Runs `work`, again with one more piece each time that it finds no room. It blocks.
    pub fn spend<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let Ok(file) = self.open() else { return work() };
        let _ = file.lock();
        let outcome = loop {
            // This has the first claim on each piece, since it makes the whole log free to be
            // written again.
            let _ = Connection::open(&self.dir).and_then(Connection::restart_log);
            match work() {
                Err(error) if error.is_lack_of_room() && self.release(&file) => {}
                outcome => break outcome,
            }
        };
        // A child process that is being started may still share the descriptor, and with it the
        // lock.
        let _ = file.unlock();
        self.replenish();
        outcome
    }
}

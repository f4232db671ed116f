//! SQLite's locks, on the bytes where its Unix builds take them: <https://www.sqlite.org/lockingv3.html>.

use std::{ops::Range, path::Path};

use vivarium_sdk::{
    Error, ErrorKind, Result,
    locks::{self, Mode},
};

use crate::database::beside;

const FIRST: u64 = 1 << 30;
const PENDING: Range<u64> = FIRST..FIRST + 1;
const RESERVED: Range<u64> = FIRST + 1..FIRST + 2;
const SHARED: Range<u64> = FIRST + 2..FIRST + 512;
/// The first two read locks in a `-shm` file (<https://www.sqlite.org/walformat.html#wal_locks>). A checkpoint needs
/// the first, and starting the log again needs the second.
const LOG_READERS: Range<u64> = 123..125;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Unlocked,
    /// Reading.
    Shared,
    /// Preparing the one write that there may be, while others read.
    Reserved,
    /// Waiting for the readers to finish, and letting no new one in.
    Pending,
    Exclusive,
}

/// One connection's lock on a database. Dropping it releases it.
pub struct DatabaseLock {
    file: locks::File,
    level: Level,
}

impl DatabaseLock {
    pub fn open(path: &Path, strongest: Mode) -> Result<Self> {
        Ok(Self {
            file: locks::open(path, strongest)?,
            level: Level::Unlocked,
        })
    }

    /// False if another connection is in the way. Every level but `Shared` needs that one first.
    pub fn raise(&mut self, wanted: Level) -> Result<bool> {
        if self.level >= wanted {
            return Ok(true);
        }
        let is_granted = match wanted {
            Level::Unlocked | Level::Shared => self.share()?,
            Level::Reserved => self.file.try_lock(RESERVED, Mode::Exclusive)?,
            Level::Pending | Level::Exclusive => self.exclude()?,
        };
        if is_granted {
            self.level = wanted;
        }
        Ok(is_granted)
    }

    fn share(&self) -> Result<bool> {
        if !self.file.try_lock(PENDING, Mode::Shared)? {
            return Ok(false);
        }
        let is_granted = self.file.try_lock(SHARED, Mode::Shared);
        self.file.unlock(PENDING)?;
        is_granted
    }

    fn exclude(&mut self) -> Result<bool> {
        // Recovery comes straight from `Shared`. With `Pending`, other readers would wait and never recover it either.
        if self.level == Level::Reserved {
            if !self.file.try_lock(PENDING, Mode::Exclusive)? {
                return Ok(false);
            }
            self.level = Level::Pending;
        }
        self.require_in_place()?;
        self.file.try_lock(SHARED, Mode::Exclusive)
    }

    /// Goes back to `Shared` or `Unlocked`.
    pub fn lower(&mut self, wanted: Level) -> Result<()> {
        if self.level <= wanted {
            return Ok(());
        }
        if wanted == Level::Shared {
            // It holds these bytes already, so nothing can be in the way.
            self.file.try_lock(SHARED, Mode::Shared)?;
            self.file.unlock(PENDING.start..RESERVED.end)?;
        } else {
            self.file.unlock(..)?;
        }
        self.level = wanted;
        Ok(())
    }

    /// Whether a writer is alive, which tells its journal from one that a crash left.
    pub fn is_reserved(&self) -> Result<bool> {
        Ok(self.level > Level::Shared || !self.file.is_free(RESERVED, Mode::Exclusive)?)
    }

    /// A write to a file that has been replaced would be lost.
    pub fn require_in_place(&self) -> Result<()> {
        if !self.file.is_in_place()? {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "Another program moved or replaced the database. Try again",
            ));
        }
        Ok(())
    }
}

/// A reader's locks on a database in WAL mode. Other programs go on committing, but overwrite nothing that it reads.
pub struct LogLock {
    _database: DatabaseLock,
    _index: Option<locks::File>,
}

impl LogLock {
    /// None if another connection is in the way.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        let mut database = DatabaseLock::open(path, Mode::Shared)?;
        if !database.raise(Level::Shared)? {
            return Ok(None);
        }
        let index = match locks::open(beside(path, "-shm"), Mode::Shared) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        if let Some(index) = &index
            && !index.try_lock(LOG_READERS, Mode::Shared)?
        {
            return Ok(None);
        }
        Ok(Some(Self {
            _database: database,
            _index: index,
        }))
    }
}

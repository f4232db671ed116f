//! What a database's files show of its mode, and of other programs' work on it.
//! The layouts are those of <https://www.sqlite.org/fileformat2.html>.

use std::{
    fs::File,
    io::{self, Read as _},
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use crate::database::beside;

/// Two writes this close together may leave the same modification time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Equal stamps mean that whatever was read between them is still as it was.
#[derive(PartialEq)]
pub struct Stamp {
    /// Has the counter of transactions. Empty if there is no such file.
    header: Vec<u8>,
    size_and_time: Option<(u64, SystemTime)>,
    /// A log only grows until it starts again with a new header, so appending to it spoils no read.
    wal_header: Vec<u8>,
}

impl Stamp {
    /// Waits, if need be, until any further write would change the stamp.
    pub fn before(path: &Path) -> io::Result<Self> {
        let stamp = Self::of(path)?;
        if let Some(age) = stamp
            .size_and_time
            .and_then(|(_, time)| time.elapsed().ok())
        {
            thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
        Ok(stamp)
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        let size_and_time = path
            .metadata()
            .and_then(|file| Ok((file.len(), file.modified()?)))
            .ok();
        Ok(Self {
            header: head(path, 100)?,
            size_and_time,
            wal_header: head(&beside(path, "-wal"), 32)?,
        })
    }

    pub fn has_log(&self) -> bool {
        !self.wal_header.is_empty()
    }

    pub fn is_in_wal_mode(&self) -> bool {
        self.has_log() || self.header.get(18..20) == Some(&[2, 2])
    }
}

fn head(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => _ = file?.take(length).read_to_end(&mut bytes)?,
    }
    Ok(bytes)
}

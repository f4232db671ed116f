//! Looking at and changing the working copy of a home. Every function here blocks, and no guest may
//! write meanwhile. A guest can make only files and folders, so no path leads through a link.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read as _, Seek as _, SeekFrom};
use std::os::unix::fs::{FileExt as _, MetadataExt as _, PermissionsExt as _};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use vivarium_protocol::Digest;

use crate::scratch::remove_tree;

/// A file is compared and stored in pieces of this size.
pub(super) const PIECE: u64 = 1 << 20;
/// What a name costs, so that empty files and folders are not free.
pub const ENTRY_BYTES: u64 = 4096;
/// A longer path from the home might not fit in a path of the machine, which on macOS has 1,024 bytes.
pub const MAX_HOME_PATH_BYTES: usize = 768;
/// A file system may give the same time to changes that are this far apart.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// What a name holds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub is_folder: bool,
    pub mode: u32,
    pub length: u64,
    pub pieces: Vec<[u8; 32]>,
}

/// A file whose stamp is the same has not changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    inode: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// Gives None for a file that is so new that its next change could leave the same stamp.
    pub fn of(found: &Metadata) -> Option<Self> {
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime().try_into().ok()?);
        (changed.elapsed().ok()? > TIME_GRAIN).then_some(Self {
            inode: found.ino(),
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}

impl Version {
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        match path.symlink_metadata() {
            Ok(found) => Self::of_start(path, &found, found.len()).map(Some),
            Err(error) if is_absence(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The version that a file would be if it ended after `length` bytes.
    fn of_start(path: &Path, found: &Metadata, length: u64) -> io::Result<Self> {
        let mut version = Self {
            is_folder: found.is_dir(),
            mode: found.mode() & 0o777,
            length: 0,
            pieces: Vec::new(),
        };
        while !version.is_folder && version.length < length {
            let piece = read_range(path, version.length, PIECE.min(length - version.length))?;
            version.length += piece.len() as u64;
            version.pieces.push(*Digest::of(&piece).as_bytes());
        }
        Ok(version)
    }

    /// Whether the file is this version with more at its end.
    pub fn is_start_of(&self, path: &Path) -> io::Result<bool> {
        let found = path.symlink_metadata()?;
        Ok((1..found.len()).contains(&self.length)
            && *self == Self::of_start(path, &found, self.length)?)
    }

    pub fn piece_length(&self, index: usize) -> u64 {
        PIECE.min(self.length.saturating_sub(index as u64 * PIECE))
    }

    /// What it counts towards `home-bytes`.
    pub fn cost(&self) -> i64 {
        ENTRY_BYTES.saturating_add(self.length).cast_signed()
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

pub(super) fn read_range(path: &Path, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    File::open(path)?.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

pub(super) fn write_range(path: &Path, start: u64, bytes: &[u8]) -> io::Result<()> {
    open_to_write(path)?.write_all_at(bytes, start)
}

fn open_to_write(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).open(path)
}

/// Everything under a folder, by its path from there, except what is inside a path that is too long.
pub(super) fn list(root: &Path) -> io::Result<BTreeMap<String, Metadata>> {
    let (mut all, mut folders) = (BTreeMap::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for entry in root.join(&folder).read_dir()? {
            let entry = entry?;
            let path = format!("{folder}{}", entry.file_name().to_string_lossy());
            let found = entry.metadata()?;
            if found.is_dir() && path.len() <= MAX_HOME_PATH_BYTES {
                folders.push(format!("{path}/"));
            }
            all.insert(path, found);
        }
    }
    Ok(all)
}

/// Removes a file or a whole folder, and returns what that cost.
pub(super) fn remove(path: &Path) -> io::Result<i64> {
    let cost = |found: &Metadata| ENTRY_BYTES + if found.is_dir() { 0 } else { found.len() };
    let found = path.symlink_metadata()?;
    let mut freed = cost(&found);
    if found.is_dir() {
        freed += list(path)?.values().map(cost).sum::<u64>();
        remove_tree(path)?;
    } else {
        fs::remove_file(path)?;
    }
    Ok(freed.cast_signed())
}

/// Makes the folders that lead to a name, in the place of any file, and returns the growth.
pub(super) fn make_way_to(root: &Path, name: &str) -> io::Result<i64> {
    let mut growth = 0;
    for (end, _) in name.match_indices('/') {
        let folder = root.join(&name[..end]);
        if !folder.is_dir() {
            if folder.exists() {
                growth -= remove(&folder)?;
            }
            fs::create_dir(folder)?;
            growth += ENTRY_BYTES.cast_signed();
        }
    }
    Ok(growth)
}

/// Turns a file into `version` in place, so that a guest which has it open sees the change.
/// `arrived` has the `pieces` that differ, each at its offset. What the file has from `tail` on is
/// put back at its new end.
pub(super) fn rewrite(
    path: &Path,
    version: &Version,
    arrived: &Path,
    pieces: &[usize],
    tail: Option<u64>,
) -> io::Result<File> {
    let mut staged = File::options().read(true).write(true).open(arrived)?;
    let mut length = version.length;
    if let Some(start) = tail {
        let mut old = File::open(path)?;
        old.seek(SeekFrom::Start(start))?;
        staged.seek(SeekFrom::Start(length))?;
        length += io::copy(&mut old, &mut staged)?;
    }
    if path.exists() {
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
    }
    let mut file = open_to_write(path)?;
    let ranges = pieces
        .iter()
        .map(|&index| (index as u64 * PIECE, version.piece_length(index)));
    for (start, length) in ranges.chain([(version.length, length - version.length)]) {
        staged.seek(SeekFrom::Start(start))?;
        file.seek(SeekFrom::Start(start))?;
        io::copy(&mut (&staged).take(length), &mut file)?;
    }
    file.set_len(length)?;
    Ok(file)
}

/// Gives a file another host's time, unless it has been changed or removed here.
pub(super) fn follow_time(path: &Path, old: SystemTime, new: SystemTime) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.modified()? == old => File::open(path)?.set_modified(new),
        _ => Ok(()),
    }
}

/// The host must be able to read and remove whatever a home holds.
pub(super) fn set_mode(path: &Path, version: &Version) -> io::Result<()> {
    let least = if version.is_folder { 0o700 } else { 0o400 };
    fs::set_permissions(path, Permissions::from_mode(version.mode & 0o777 | least))
}

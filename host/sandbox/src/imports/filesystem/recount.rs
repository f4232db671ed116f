//! Finding out how much of what plugins wrote is still in their folders.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::Path,
};

use cap_primitives::fs::Metadata;
use vivarium_store::{ENTRY_BYTES, FileId, FolderCount};

use super::ledger::{file_id, signed};

/// Each level holds a descriptor.
const MAX_DEPTH: usize = 128;

/// Returns what is left of each file in the count, if that is known to come to less than the count.
/// This blocks on the disk.
pub(super) fn left(count: &FolderCount, orphans: &HashSet<FileId>) -> Option<HashMap<FileId, i64>> {
    let mut left: HashMap<FileId, i64> = count.files.keys().map(|file| (*file, 0)).collect();
    let is_inner = |folder: &Path| {
        count
            .folders
            .iter()
            .any(|outer| outer != folder && folder.starts_with(outer))
    };
    for folder in count
        .folders
        .iter()
        .filter(|folder| !count.files.is_empty() && !is_inner(folder))
    {
        measure(folder, 0, &mut left).ok()?;
    }
    for (file, bytes) in &mut left {
        // The rest of a file is its user's.
        let added = count.files[file];
        *bytes = if orphans.contains(file) {
            added
        } else {
            added.min(*bytes)
        };
    }
    let sum = left
        .values()
        .fold(0, |sum: i64, bytes| sum.saturating_add(*bytes));
    (sum < count.bytes).then_some(left)
}

/// Adds the cost of each name under `folder` to its file, if that is among `files`.
fn measure(folder: &Path, depth: usize, files: &mut HashMap<FileId, i64>) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other("too deep"));
    }
    let Some(entries) = if_reachable(fs::read_dir(folder))? else {
        return Ok(());
    };
    for entry in entries {
        let entry = entry?;
        let Some(found) = if_reachable(entry.metadata())?.map(Metadata::from_just_metadata) else {
            continue;
        };
        if let Some(bytes) = files.get_mut(&file_id(&found)) {
            let length = if found.is_file() { found.len() } else { 0 };
            *bytes = bytes.saturating_add(signed(ENTRY_BYTES.saturating_add(length)));
        }
        if found.is_dir() {
            measure(&entry.path(), depth + 1, files)?;
        }
    }
    Ok(())
}

/// Only the user can make a folder that the host may not read, since guests cannot set permissions.
fn if_reachable<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
            ) =>
        {
            Ok(None)
        }
        found => found.map(Some),
    }
}

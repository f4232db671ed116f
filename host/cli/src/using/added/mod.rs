//! Plugins that have been added to the user's MCP clients: `vivarium add`, `list` and `remove`.

pub mod add;
mod client;
mod consent;
mod entries;
mod events;
pub mod list;
mod record;
pub mod remove;
mod removed;
mod review;
mod secrets;
pub mod state;
mod unset;

use std::{
    fs::{self, DirBuilder},
    io::{self, Write as _},
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _, fchown},
    path::{Path, PathBuf},
};

/// The files in which clients keep the servers that they have in every project.
fn client_files() -> impl Iterator<Item = PathBuf> {
    <client::Client as clap::ValueEnum>::value_variants()
        .iter()
        .filter_map(|client| client.file().ok())
}

/// Replaces a file whole or not at all. It keeps its mode and owner; a new one, and its folders,
/// are private.
fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    make_private(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    if let Ok(old) = fs::metadata(path) {
        // Only root may change an owner, and only root writes other users' files.
        let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

//! Keeps the operator's own files out of plugins' reach: by refusing a folder, or by reserving a
//! file in it.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use vivarium_policy::{Access, Folder};
use vivarium_sandbox::Sandbox;

/// The files in a project's folder that say which servers to start, and with which flags.
const PROJECT_SETTINGS: [&str; 4] = [
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    "vivarium.toml",
];

/// Stops every plugin from changing a file, even one in a writable folder.
pub(crate) fn reserve(file: &Path) {
    Sandbox::reserve(file);
}

/// Reserves this program, under the name that it was started by too, and the ways to the host's own
/// folders.
pub(crate) fn reserve_host<'a>(folders: impl Iterator<Item = &'a Path>) {
    for folder in folders {
        reserve(folder);
    }
    for program in env::current_exe().into_iter().chain(started_as()) {
        reserve(&program);
    }
}

fn started_as() -> Option<PathBuf> {
    let name = PathBuf::from(env::args_os().next()?);
    if name.components().count() > 1 {
        return Some(name);
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(&name))
        .find(|file| file.is_file())
}

/// Reserves the clients' settings, whether or not they exist, with which a plugin could give itself
/// more at its next start.
pub(crate) fn reserve_settings(folders: &[Folder], client_files: &[PathBuf]) {
    let writable: Vec<_> = folders
        .iter()
        .filter(|folder| folder.access == Access::Write)
        .collect();
    if writable.is_empty() {
        return;
    }
    let projects = writable
        .iter()
        .map(|folder| folder.path.clone())
        .chain(env::current_dir());
    let of_projects = projects.flat_map(|project| PROJECT_SETTINGS.map(|file| project.join(file)));
    for file in of_projects.chain(client_files.iter().cloned()) {
        reserve(&file);
    }
}

/// Refuses a secret, a token or a key that is in one of `folders`, and reserves any other.
pub fn from_reading(file: &Path, folders: &[Folder]) -> Result<()> {
    match folders.iter().find(|folder| holds(folder, file)) {
        Some(folder) => bail!(
            "{} is in the folder {}, where a plugin could read it\n  Move the file, or give a narrower folder.",
            file.display(),
            folder.path.display()
        ),
        None => from_writing(file, folders),
    }
}

/// Refuses a file that decides what runs if it, or the link that names it, is in a writable folder.
pub fn from_writing(file: &Path, folders: &[Folder]) -> Result<()> {
    // Reserving covers what no look at its path shows: a hard link, or a link that a link leads to.
    reserve(file);
    let parent = Path::new(".")
        .join(file)
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default();
    let mut writable = folders
        .iter()
        .filter(|folder| folder.access == Access::Write);
    match writable.find(|folder| holds(folder, file) || holds(folder, &parent)) {
        Some(folder) => bail!(
            "{} is in the writable folder {}, where a plugin could replace it\n  \
             Move the file, or give a narrower folder or a read-only one.",
            file.display(),
            folder.path.display()
        ),
        None => Ok(()),
    }
}

fn holds(folder: &Folder, path: &Path) -> bool {
    path.canonicalize()
        .is_ok_and(|real| real.starts_with(&folder.path))
}

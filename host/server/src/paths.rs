//! Where the paths that an operator writes lead.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

/// The key file's name in the data folder.
pub const KEY_FILE: &str = "key";

/// The base for paths from the command line, which leaves a relative path relative.
pub fn working_folder() -> &'static Path {
    Path::new("")
}

/// The folder that was named, or else the user's default one.
pub fn data_folder(named: Option<PathBuf>) -> Result<PathBuf> {
    named
        .or_else(|| Some(dirs::data_dir()?.join("vivarium")))
        .context("there is no home folder for state; name one with --data")
}

/// Joins a path to `base`. It expands a leading `~`, since no shell does that after `NAME=` or in
/// a client's configuration.
pub fn locate(path: &str, base: &Path) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

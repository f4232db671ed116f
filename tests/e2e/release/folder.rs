//! Copying into and out of a release's folder.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::Release;
use crate::harness::files_under;

/// In JSON files, each text on the left becomes the one on the right.
pub type Swaps<'a> = &'a [(&'a str, &'a str)];

fn copy(from: &Path, to: &Path, swaps: Swaps) -> Vec<PathBuf> {
    let copy_file = |file: PathBuf| {
        let (copy, mut bytes) = (
            to.join(file.strip_prefix(from).unwrap()),
            fs::read(&file).unwrap(),
        );
        if file
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            let text = String::from_utf8(bytes).unwrap();
            bytes = swaps
                .iter()
                .fold(text, |text, (old, new)| text.replace(old, new))
                .into();
        }
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(&copy, bytes).unwrap();
        copy
    };
    files_under(from).into_iter().map(copy_file).collect()
}

impl Release {
    /// Makes a copy that a host may change.
    pub fn lend(&self, name: &str, to: &Path, swaps: Swaps) {
        copy(&self.join(name), to, swaps);
    }

    /// Takes a folder in. Each copy of the plugin becomes a link, to save room.
    pub fn keep(&self, from: &Path, name: &str, swaps: Swaps) {
        let plugin = fs::read(self.join("heirloom.wasm")).unwrap();
        for file in copy(from, &self.join(name), swaps)
            .iter()
            .filter(|file| fs::read(file).unwrap() == plugin)
        {
            let depth = file.strip_prefix(&self.0).unwrap().components().count() - 1;
            fs::remove_file(file).unwrap();
            symlink("../".repeat(depth) + "heirloom.wasm", file).unwrap();
        }
    }
}

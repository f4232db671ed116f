use std::path::Path;

use ignore::{DirEntry, Walk, WalkBuilder};

use crate::write::TEMPORARY_PREFIX;

/// Walks `start` in name order, following no links. Unless `include_ignored`, it skips `.git`, `node_modules`
/// and whatever `.gitignore` and `.ignore` files name, whether or not the folder is a repository.
pub fn walk(start: &Path, include_ignored: bool) -> Walk {
    WalkBuilder::new(start)
        .standard_filters(!include_ignored)
        .hidden(false)
        .git_global(false)
        .git_exclude(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| include_ignored || !is_clutter(entry))
        .build()
}

fn is_clutter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    matches!(&*name, ".git" | "node_modules") || name.starts_with(TEMPORARY_PREFIX)
}

pub fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

pub fn relative(entry: &DirEntry, root: &Path) -> String {
    entry
        .path()
        .strip_prefix(root)
        .unwrap_or(entry.path())
        .to_string_lossy()
        .into_owned()
}

use std::{
    fs::{self, File},
    hash::{BuildHasher as _, RandomState},
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use vivarium_sdk::{Error, Result, tool};

use crate::{ROOT, place::Place};

/// Starts the name of a file that is still being written.
pub const TEMPORARY_PREFIX: &str = ".vivarium-write-";

/// Create a file, or replace all of its content. Missing folders are created, and no reader sees half a file.
#[tool(
    feature = "files.write",
    title = "Write a file",
    class = "files",
    destructive,
    idempotent,
    open_world = false
)]
fn write_file(
    /// Relative to the folder, such as "docs/notes.md".
    path: String,
    /// The whole text of the file.
    content: String,
) -> Result<String> {
    let place = Place::new(ROOT, &path)?;
    write(&place, content.as_bytes())?;
    Ok(format!("Wrote {} bytes to {place}", content.len()))
}

fn write(place: &Place, content: &[u8]) -> Result<()> {
    replace(&target(place)?, content).map_err(|error| place.explain(error))
}

/// The file to replace. A rename would replace a symbolic link itself, so links are followed first.
fn target(place: &Place) -> Result<PathBuf> {
    match fs::metadata(&place.full) {
        Ok(metadata) if metadata.is_dir() => Err(Error::invalid(format!("{place} is a folder"))),
        Ok(metadata) if !metadata.is_file() => {
            Err(Error::invalid(format!("{place} is not a regular file")))
        }
        Ok(_) if place.full.is_symlink() => {
            fs::canonicalize(&place.full).map_err(|error| place.explain(error))
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(place.explain(error)),
        Err(_) if place.full.is_symlink() => Err(Error::invalid(format!(
            "{place} is a symbolic link to a file that does not exist"
        ))),
        _ => Ok(place.full.clone()),
    }
}

fn replace(target: &Path, content: &[u8]) -> io::Result<()> {
    match File::options().write(true).open(target) {
        // A rename would go through even if the file's owner made it read-only.
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) => target.parent().map_or(Ok(()), fs::create_dir_all)?,
        Ok(_) => {}
    }
    let temporary = target.with_file_name(format!(
        "{TEMPORARY_PREFIX}{:016x}",
        RandomState::new().hash_one(target)
    ));
    let mut file = File::create_new(&temporary)?;
    file.write_all(content)
        .and_then(|()| file.sync_data())
        .and_then(|()| fs::rename(&temporary, target))
        .inspect_err(|_| _ = fs::remove_file(&temporary))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    #[test]
    fn writing_creates_folders_and_leaves_only_the_file() {
        let tree = Tree::with(&[]);
        write(&tree.place("a/b/c"), b"first, and longer").unwrap();
        write(&tree.place("a/b/c"), b"second").unwrap();
        assert_eq!(fs::read(tree.root().join("a/b/c")).unwrap(), b"second");
        assert_eq!(fs::read_dir(tree.root().join("a/b")).unwrap().count(), 1);
    }

    #[test]
    #[cfg(unix)]
    fn writing_to_a_link_changes_its_target() {
        let tree = Tree::with(&[("real", "old")]);
        std::os::unix::fs::symlink("real", tree.root().join("link")).unwrap();
        write(&tree.place("link"), b"new").unwrap();
        assert_eq!(fs::read(tree.root().join("real")).unwrap(), b"new");
        assert!(tree.root().join("link").is_symlink());
    }

    #[test]
    fn what_is_in_the_way_is_named_and_kept() {
        let tree = Tree::with(&[("folder/file", "kept")]);
        for (path, expected) in [
            (".", "is a folder"),
            ("folder", "is a folder"),
            ("folder/file/x", "in the way"),
        ] {
            assert!(
                write(&tree.place(path), b"")
                    .unwrap_err()
                    .to_string()
                    .contains(expected),
                "{path}"
            );
        }
        assert_eq!(fs::read(tree.root().join("folder/file")).unwrap(), b"kept");
    }
}

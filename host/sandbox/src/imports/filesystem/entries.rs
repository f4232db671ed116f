//! Adding, removing and moving names.
//!
//! The sandbox follows no link out of a folder, but the user's other programs do. So a guest may
//! not make a symbolic link, nor put one that exists in a place where it would mean something else.

use std::{
    collections::HashSet,
    fs::File,
    path::{Component, Path},
};

use cap_primitives::fs::{
    self, FollowSymlinks, Metadata, MetadataExt as _, Permissions, PermissionsExt as _,
};
use rustix::io::Errno;
use wasmtime_wasi::filesystem::Dir;

use super::{
    Problem,
    ledger::{Change, Inode, inode},
    open::{look, require_ordinary},
};

pub(super) const NO_LINKS: Problem =
    Problem::Forbidden("A plugin may not make, copy or move a symbolic link");
const MAX_MOVED_ENTRIES: usize = 50_000;
const MAX_MOVED_DEPTH: usize = 64;

/// A path, and the folder that it starts from.
#[derive(Clone, Copy)]
pub(super) struct Location<'a>(pub &'a Dir, pub &'a str);

impl Location<'_> {
    fn path(&self) -> &Path {
        Path::new(self.1)
    }

    /// A final slash would make the lookup follow a link that the change does not.
    fn find(self) -> Result<Option<Metadata>, Problem> {
        Ok(look(
            self.0,
            self.1.trim_end_matches('/'),
            FollowSymlinks::No,
        )?)
    }

    fn entry(self) -> Result<Metadata, Problem> {
        Ok(self.find()?.ok_or(Errno::NOENT)?)
    }

    fn movable_entry(self) -> Result<Metadata, Problem> {
        let entry = self.entry()?;
        require_ordinary(&entry)?;
        if entry.is_symlink() {
            Err(NO_LINKS)
        } else {
            Ok(entry)
        }
    }

    fn parent(self) -> Result<Inode, Problem> {
        let parent = Path::new(".").join(self.path().parent().ok_or(Errno::INVAL)?);
        Ok(inode(&fs::stat(&self.0.dir, &parent, FollowSymlinks::Yes)?))
    }
}

impl Change<'_> {
    pub fn create_folder(&self, name: Location<'_>) -> Result<(), Problem> {
        // `mkdir -p` must get its usual answer even when there is no room.
        if name.find()?.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.add_name(
            || fs::create_dir(&name.0.dir, name.path(), &fs::DirOptions::new()),
            |()| name.entry().ok(),
        )
    }

    pub fn remove(
        &self,
        name: Location<'_>,
        remove: fn(&File, &Path) -> std::io::Result<()>,
    ) -> Result<(), Problem> {
        let entry = name.entry()?;
        self.rearrange(|| remove(&name.0.dir, name.path()))?;
        self.removed(&entry);
        Ok(())
    }

    pub fn link(&self, from: Location<'_>, to: Location<'_>) -> Result<(), Problem> {
        let linked = from.movable_entry()?;
        self.add_name(
            || fs::hard_link(&from.0.dir, from.path(), &to.0.dir, to.path()),
            |()| Some(linked),
        )
    }

    /// WASI has no `chmod`, so a file that the guest `made`, and chose no permissions for, takes
    /// those of the one that it replaces.
    pub fn rename(
        &self,
        from: Location<'_>,
        to: Location<'_>,
        made: &HashSet<Inode>,
    ) -> Result<(), Problem> {
        let moved = from.movable_entry()?;
        let replaced = to
            .find()?
            .filter(|replaced| inode(replaced) != inode(&moved));
        if moved.is_dir() && from.parent()? != to.parent()? {
            let mut allowance = MAX_MOVED_ENTRIES;
            require_self_contained(&fs::open_dir(&from.0.dir, from.path())?, 0, &mut allowance)?;
        }
        if let Some(old) = replaced
            .as_ref()
            .filter(|old| old.is_file() && moved.is_file())
            && made.contains(&inode(&moved))
            && old.mode() & 0o777 != moved.mode() & 0o777
        {
            fs::set_permissions(
                &from.0.dir,
                from.path(),
                Permissions::from_mode(old.mode() & 0o777),
            )?;
        }
        self.rearrange(|| fs::rename(&from.0.dir, from.path(), &to.0.dir, to.path()))?;
        if let Some(replaced) = &replaced {
            self.removed(replaced);
        }
        Ok(())
    }
}

/// Checks that no link in a folder, which is `depth` below the one being moved, leads out of that
/// one.
fn require_self_contained(
    folder: &File,
    depth: usize,
    allowance: &mut usize,
) -> Result<(), Problem> {
    for entry in fs::read_dir(folder, Path::new("."))? {
        if *allowance == 0 || depth > MAX_MOVED_DEPTH {
            return Err(Problem::Forbidden(
                "It holds too much to check for symbolic links. Move it in parts",
            ));
        }
        *allowance -= 1;
        let entry = entry?;
        let kind = entry.metadata()?.file_type();
        if kind.is_dir() {
            require_self_contained(&entry.open_dir()?, depth + 1, allowance)?;
        } else if kind.is_symlink() {
            let target = fs::read_link_contents(folder, entry.file_name().as_ref())?;
            let climbs = target
                .components()
                .take_while(|part| *part == Component::ParentDir)
                .count();
            // After a name, which may itself be a link, nobody can tell where `..` goes.
            let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if climbs > depth || !target.components().skip(climbs).all(descends) {
                return Err(Problem::Forbidden(
                    "It holds a symbolic link that leads out of it",
                ));
            }
        }
    }
    Ok(())
}

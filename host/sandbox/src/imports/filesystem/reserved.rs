//! Files that decide what the host runs, which no guest may change even in a folder that it may
//! write.
//!
//! A path can be made to lead elsewhere at any step, so each folder and link on the way to such a
//! file is reserved too. They are told apart by their inodes, which holds for every spelling of a
//! path and for hard links.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    io,
    os::unix::fs::MetadataExt as _,
    path::{Component, Path, PathBuf},
};

use cap_primitives::fs::{self, FollowSymlinks, Metadata, MetadataExt as _};
use parking_lot::RwLock;
use vivarium_policy::Access;
use wasmtime_wasi::filesystem::Dir;

use super::{
    Files, Problem,
    entries::Location,
    ledger::{Inode, inode},
    open::look,
};
use crate::Sandbox;

const REFUSAL: Problem = Problem::Forbidden(
    "It decides what the host runs, or leads to a file that does, so no plugin may change it",
);
/// Linux follows this many links in one path.
const MAX_LINKS: usize = 40;

/// The reserved files belong to the process, and so hold for the guests of every deployment.
static RESERVED: RwLock<Reserved> = RwLock::new(Reserved {
    files: BTreeSet::new(),
    by_step: BTreeMap::new(),
});

struct Reserved {
    files: BTreeSet<PathBuf>,
    /// The files that each folder, link or file was on the way to, when they were reserved.
    by_step: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Sandbox {
    /// Keeps every guest of this process from changing, moving, removing or making this file, from
    /// now on.
    pub fn reserve(file: &Path) {
        let Ok(file) = std::path::absolute(file) else {
            return;
        };
        let mut reserved = RESERVED.write();
        // Where case is ignored, only the real path is spelled as the folders are.
        for file in file.canonicalize().into_iter().chain([file]) {
            for step in steps_to(&file) {
                reserved
                    .by_step
                    .entry(step)
                    .or_default()
                    .insert(file.clone());
            }
            reserved.files.insert(file);
        }
    }
}

impl Files {
    /// Checks names that are about to be removed, moved, linked or replaced.
    pub(super) fn require_unreserved(&self, names: &[Location<'_>]) -> Result<(), Problem> {
        let steps = self.reserved_steps();
        if steps.is_empty() {
            return Ok(());
        }
        for &Location(folder, path) in names {
            match look(folder, path.trim_end_matches('/'), FollowSymlinks::No)? {
                Some(found) => require_other_entry(&steps, &found)?,
                None => require_other_name(&steps, folder, path)?,
            }
        }
        Ok(())
    }

    /// Checks a folder that is about to be made. `mkdir -p` must get its usual answer for one that
    /// exists.
    pub(super) fn require_unreserved_if_absent(
        &self,
        Location(folder, path): Location<'_>,
    ) -> Result<(), Problem> {
        // A folder on the way to a reserved name may be made, since that name stays reserved in it.
        let absent = self.absent_steps();
        let is_last = |step: &&PathBuf| absent.iter().all(|other| other.parent() != Some(step));
        let last: Vec<_> = absent.iter().filter(is_last).cloned().collect();
        require_other_name(&last, folder, path)
    }

    /// Checks a file that is about to be made.
    pub(super) fn require_unreserved_new_file(
        &self,
        folder: &Dir,
        path: &str,
    ) -> Result<(), Problem> {
        let absent = self.absent_steps();
        // A link that leads nowhere yet would make the file under another name.
        if !absent.is_empty() && look(folder, path, FollowSymlinks::No)?.is_some() {
            return Err(REFUSAL);
        }
        require_other_name(&absent, folder, path)
    }

    /// Checks a file that has been opened for writing. Looking only now leaves no time to swap it
    /// for another.
    pub(super) fn require_unreserved_file(&self, opened: &Metadata) -> Result<(), Problem> {
        // Its reserved name may be outside every folder.
        if opened.nlink() > 1 {
            let files = RESERVED.read().files.clone();
            if files
                .iter()
                .any(|file| identity(file.metadata()) == Some(inode(opened)))
            {
                return Err(REFUSAL);
            }
        }
        require_other_entry(&self.reserved_steps(), opened)
    }

    fn absent_steps(&self) -> Vec<PathBuf> {
        self.reserved_steps()
            .into_iter()
            .filter(|step| step.symlink_metadata().is_err())
            .collect()
    }

    /// Returns the reserved names in the writable folders. The ways are walked afresh, since the
    /// operator may change them.
    fn reserved_steps(&self) -> Vec<PathBuf> {
        let writable = self
            .mounts
            .iter()
            .map(|(mount, _)| mount)
            .filter(|mount| mount.access == Access::Write);
        let mut steps = Vec::new();
        for folder in writable.map(|mount| &mount.host_path) {
            let files: BTreeSet<PathBuf> = {
                let reserved = RESERVED.read();
                let within = reserved
                    .by_step
                    .range(folder.clone()..)
                    .take_while(|(step, _)| step.starts_with(folder));
                within.flat_map(|(_, files)| files).cloned().collect()
            };
            steps.extend(
                files
                    .iter()
                    .flat_map(|file| steps_to(file))
                    .filter(|step| step.starts_with(folder)),
            );
        }
        steps
    }
}

/// What exists is compared by its inode.
fn require_other_entry(steps: &[PathBuf], found: &Metadata) -> Result<(), Problem> {
    let is_reserved = steps
        .iter()
        .any(|step| identity(step.symlink_metadata()) == Some(inode(found)));
    if is_reserved { Err(REFUSAL) } else { Ok(()) }
}

/// What does not exist is compared by its folder and its name, whose case some file systems ignore.
fn require_other_name(steps: &[PathBuf], folder: &Dir, path: &str) -> Result<(), Problem> {
    let path = Path::new(path);
    for step in steps {
        if step
            .file_name()
            .zip(path.file_name())
            .is_some_and(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
        {
            let parent = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
            let parent = inode(&fs::stat(&folder.dir, &parent, FollowSymlinks::Yes)?);
            if step
                .parent()
                .is_some_and(|ours| identity(ours.metadata()) == Some(parent))
            {
                return Err(REFUSAL);
            }
        }
    }
    Ok(())
}

fn identity(metadata: io::Result<std::fs::Metadata>) -> Option<Inode> {
    metadata.ok().map(|found| (found.dev(), found.ino()))
}

/// Returns each folder, link and file that opening an absolute path goes through, in its real
/// folder. They need not exist.
fn steps_to(file: &Path) -> Vec<PathBuf> {
    let mut ahead: Vec<OsString> = file.iter().rev().map(Into::into).collect();
    let (mut steps, mut here, mut links) = (Vec::new(), PathBuf::new(), 0);
    while let Some(part) = ahead.pop() {
        match Path::new(&part).components().next() {
            Some(Component::RootDir) => here = "/".into(),
            Some(Component::ParentDir) => {
                here.pop();
            }
            Some(Component::Normal(name)) => {
                let step = here.join(name);
                match step.read_link() {
                    Ok(target) if links < MAX_LINKS => {
                        links += 1;
                        ahead.extend(target.iter().rev().map(Into::into));
                    }
                    _ => here.clone_from(&step),
                }
                steps.push(step);
            }
            _ => {}
        }
    }
    steps
}

//! A locked file for each host. The kernel unlocks it when the process dies, so that the others
//! need not wait for its heartbeat to lapse. It is only a shortcut: where there is no file, or no
//! locking, the heartbeat decides.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::store::create_private_dir;

const FOLDER: &str = "hosts";

pub(crate) struct LivenessLock {
    path: PathBuf,
    file: File,
}

impl LivenessLock {
    pub fn hold(dir: &Path, host: &str) -> Option<Self> {
        create_private_dir(&dir.join(FOLDER)).ok()?;
        let path = dir.join(FOLDER).join(host);
        let lifeline = Self {
            file: File::create_new(&path).ok()?,
            path,
        };
        lifeline.file.try_lock().is_ok().then_some(lifeline)
    }
}

impl Drop for LivenessLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(crate) fn is_cut(dir: &Path, host: &str) -> bool {
    File::open(dir.join(FOLDER).join(host)).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// Whether a host has the folder open.
pub(crate) fn is_held(dir: &Path, host: &str) -> bool {
    dir.join(FOLDER).join(host).exists() && !is_cut(dir, host)
}

/// Removes the files that dead hosts left, unless `is_wanted`.
pub(crate) fn remove_cut(dir: &Path, is_wanted: impl Fn(&str) -> bool) {
    for file in fs::read_dir(dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten()
    {
        if file
            .file_name()
            .to_str()
            .is_some_and(|host| is_cut(dir, host) && !is_wanted(host))
        {
            let _ = fs::remove_file(file.path());
        }
    }
}

/// Whether any other host has the folder open.
pub(crate) fn has_others(dir: &Path, host: &str) -> bool {
    let mut files = fs::read_dir(dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    files.any(|file| {
        file.file_name()
            .to_str()
            .is_some_and(|other| other != host && !is_cut(dir, other))
    })
}

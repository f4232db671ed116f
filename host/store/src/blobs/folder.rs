use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::clock::timestamp;
use crate::store::create_private_dir;
use crate::{Error, Millis, Result};

/// How long a file may lie untouched without a row, which must outlast a call that has yet to
/// commit it.
const ORPHAN_GRACE: Millis = 60 * 60 * 1000;

/// The folder of blob files, each named by its id. It is made when the first blob is.
#[derive(Clone)]
pub(crate) struct Folder(Arc<Path>);

impl Folder {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir.into())
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    /// `id` must be one that the store made.
    pub fn path(&self, id: &str) -> PathBuf {
        self.0.join(id)
    }

    pub fn create(&self, path: &Path) -> Result<File> {
        if !self.0.is_dir() {
            create_private_dir(&self.0)?;
            if let Some(parent) = self.0.parent() {
                sync_dir(parent)?;
            }
        }
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .map_err(|cause| Error::io(path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        sync_dir(&self.0)
    }

    /// A file that cannot be removed now is an orphan for a later sweep. A forged backup may have a
    /// path for an id.
    pub fn remove(&self, ids: &[String]) {
        for id in ids.iter().filter(|id| super::is_id(id)) {
            let _ = fs::remove_file(self.path(id));
        }
    }

    /// The files that have lain untouched for longer than the grace period.
    pub fn stale(&self, now: Millis) -> Result<impl Iterator<Item = String>> {
        let files = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            files => Some(files.map_err(|cause| Error::io(&self.0, cause))?),
        };
        Ok(files
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(move |file| {
                let modified = file
                    .metadata()
                    .and_then(|metadata| metadata.modified())
                    .ok()?;
                file.file_name()
                    .into_string()
                    .ok()
                    .filter(|_| now - timestamp(modified) > ORPHAN_GRACE)
            }))
    }
}

pub(crate) fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir)
        .and_then(|dir| dir.sync_all())
        .map_err(|cause| Error::io(dir, cause))
}

//! Adding a file to one folder of the cache.

use std::{fs, io, os::unix::fs::DirBuilderExt as _, path::PathBuf};

use tempfile::NamedTempFile;
use vivarium_policy::Quota;
use vivarium_quota::Account;

use super::{
    CompileError,
    retention::{Budget, Retention},
};

/// The folder that one tenant's files go into.
pub(super) struct Folder<'a> {
    pub dir: PathBuf,
    pub budget: Budget,
    pub tenant: &'a str,
    pub account: &'a Account,
    pub retention: &'a Retention,
}

impl Folder<'_> {
    pub fn unusable(&self, cause: io::Error) -> CompileError {
        tracing::error!("Cannot compile into {}: {cause}", self.dir.display());
        CompileError::Cache(cause.kind())
    }

    /// Makes a file that no host reads until it is [added](Self::add).
    pub fn begin_file(&self) -> Result<NamedTempFile, CompileError> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)
            .and_then(|()| NamedTempFile::with_suffix_in(".compiling", &self.dir))
            .map_err(|cause| self.unusable(cause))
    }

    /// Gives a finished file its name, if it fits, and removes unused files to make room.
    pub fn add(&self, file: NamedTempFile, name: &str) -> Result<(), CompileError> {
        let Self {
            dir,
            tenant,
            retention,
            ..
        } = self;
        let unusable = |cause| self.unusable(cause);
        let size = file.as_file().metadata().map_err(unusable)?.len();
        if !retention.fits(tenant, dir, size, self.budget) {
            return Err(CompileError::NoRoom(self.account.refuse(Quota::Storage)));
        }
        file.as_file().sync_all().map_err(unusable)?;
        let persisted = file.persist(dir.join(name));
        persisted.map_err(|error| unusable(error.error))?;
        retention.prune(tenant, dir, name, self.budget);
        Ok(())
    }
}

//! Backups. Whatever the store is kept in, its backup is a data folder in one file.

mod archive;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::blobs::sync_dir;
use crate::sqlite::FILE;
use crate::store::{BLOBS, create_private_dir};
use crate::{Copied, Error, Location, Result, Store, blocking};

/// A backup that has been verified, and waits in a hidden folder of the data folder. Dropping it
/// leaves nothing.
pub struct Unpacked {
    pub store: Store,
    stage: TempDir,
}

impl Store {
    /// Writes one consistent state of this store, which may be in use. The file is replaced whole,
    /// or not at all.
    pub async fn back_up(&self, file: &Path) -> Result<Copied> {
        let file = std::path::absolute(file).map_err(|cause| Error::io(file, cause))?;
        let folder = file.parent().unwrap_or(&file).to_owned();
        let stage = stage_in(&folder)?;
        let (dir, copy) = (stage.path().to_owned(), Store::open(stage.path())?);
        let copied = self.copy_to(&copy).await;
        copy.settle().await?;
        let copied = copied?;
        if copied.rows == 0 {
            return Err(Error::Invalid(
                "no host has used this store, so there is nothing to back up".into(),
            ));
        }
        create_private_dir(&dir.join(BLOBS))?;
        let seconds = self.now().unsigned_abs() / 1000;
        blocking(move || {
            let packed = tempfile::NamedTempFile::new_in(&dir).and_then(|new| {
                archive::pack(&dir, new.as_file(), seconds)?;
                Ok(new.persist(&file)?)
            });
            packed.map_err(|cause| Error::io(&file, cause))?;
            sync_dir(&folder)
        })
        .await?;
        Ok(copied)
    }

    /// Closes a store that nobody else has open, leaving all of its rows in the one file.
    async fn settle(&self) -> Result<()> {
        self.close().await;
        let dir = self.0.database.host.dir().map(PathBuf::from);
        blocking(move || match dir {
            Some(dir) => crate::sqlite::Connection::open(&dir)?.empty_log(),
            None => Ok(()),
        })
        .await
    }
}

impl Unpacked {
    /// `data` is the data folder that it is meant for.
    pub async fn open(file: &Path, data: &Path) -> Result<Self> {
        create_private_dir(data)?;
        let stage = stage_in(data)?;
        let (file, dir) = (file.to_owned(), stage.path().to_owned());
        blocking(move || archive::unpack(&file, &dir)).await?;
        Ok(Self {
            store: Store::open(stage.path())?,
            stage,
        })
    }

    /// Makes it the store at `target`, which must be empty.
    pub async fn install(self, target: &Location) -> Result<()> {
        self.store
            .0
            .database
            .write(|batch| batch.begin_era())
            .await?;
        if target.database.is_some() || target.blobs.is_some() {
            let target = Store::connect(target).await?;
            let copied = self.store.copy_to(&target).await;
            target.close().await;
            copied?;
            return Ok(());
        }
        self.store.settle().await?;
        sync_dir(&self.stage.path().join(BLOBS))?;
        // The database comes last, so that there is never a store which lacks its blobs.
        for name in [BLOBS, FILE] {
            let to = target.dir.join(name);
            if to.exists() {
                return Err(Error::Invalid(format!(
                    "{} has appeared meanwhile; stop the host first",
                    to.display()
                )));
            }
            fs::rename(self.stage.path().join(name), &to).map_err(|cause| Error::io(&to, cause))?;
            sync_dir(&target.dir)?;
        }
        Ok(())
    }
}

fn stage_in(folder: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    let builder = builder
        .prefix(".vivarium-unfinished-")
        .permissions(fs::Permissions::from_mode(0o700));
    builder
        .tempdir_in(folder)
        .map_err(|cause| Error::io(folder, cause.kind().into()))
}

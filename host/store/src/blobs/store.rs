//! Where an installation's blobs are.
//!
//! Outside the data folder they lie under a random name that the database records, beside a marker.
//! So installations can share a bucket without seeing each other's blobs, and a place without the
//! marker is the wrong one.

use std::path::Path;

use super::bucket::Bucket;
use super::folder::Folder;
use super::url::BlobLocation;
use super::{BlobsUrl, Upload};
use crate::database::Database;
use crate::{Error, Millis, Result, random_id};

const MARKER: &str = "vivarium-installation";
/// The blobs that one query looks for.
const STEP: usize = 1000;

#[derive(Clone)]
pub(crate) enum BlobStore {
    Folder(Folder),
    Bucket(Bucket),
}

impl BlobStore {
    pub fn in_data_folder(dir: &Path, database: &Database) -> Result<Self> {
        match database.read_blocking(|db| db.installation())? {
            None => Ok(Self::Folder(Folder::new(dir.join(crate::store::BLOBS)))),
            Some(name) => Err(Error::Invalid(format!(
                "the blobs of {} are kept elsewhere\n  Give --blobs the bucket or folder that holds {name}/.",
                dir.display()
            ))),
        }
    }

    pub async fn elsewhere(url: &BlobsUrl, database: &Database) -> Result<Self> {
        let name = match database.read(|db| db.installation()).await? {
            Some(name) => name,
            None => Self::claim(url, database).await?,
        };
        let store = Self::under(url, &name)?;
        let is_marked = match &store {
            Self::Folder(folder) => folder
                .path(MARKER)
                .try_exists()
                .map_err(|cause| Error::io(folder.dir(), cause))?,
            Self::Bucket(bucket) => bucket.has(MARKER).await?,
        };
        is_marked.then_some(store).ok_or_else(|| {
            Error::Invalid(format!(
                "{url} does not hold this installation's blobs\n  \
                 Give --blobs the bucket or folder that holds {name}/{MARKER}, as its other hosts have."
            ))
        })
    }

    /// The marker comes first, so that the database never names a place without one.
    async fn claim(url: &BlobsUrl, database: &Database) -> Result<String> {
        let fresh = random_id();
        let (store, proposed) = (Self::under(url, &fresh)?, fresh.clone());
        let (_, marker) = Upload::start(&store, MARKER, 0)
            .await?
            .write(fresh.as_bytes())
            .await?
            .finish()
            .await?;
        marker.keep();
        let name = database
            .write(move |batch| batch.name_installation(&proposed))
            .await?;
        if name.as_ref() != Some(&fresh) {
            store.remove_now(&[MARKER.into()]).await?;
            store.folder().map(std::fs::remove_dir);
        }
        name.ok_or_else(|| {
            let way = "Leave --blobs out, or copy the installation with `vivarium move`.";
            Error::Invalid(format!(
                "this installation keeps its blobs in its data folder, not in {url}\n  {way}"
            ))
        })
    }

    fn under(url: &BlobsUrl, installation: &str) -> Result<Self> {
        Ok(match &url.0 {
            BlobLocation::Folder(dir) => Self::Folder(Folder::new(dir.join(installation))),
            BlobLocation::Bucket {
                name,
                prefix,
                options,
            } => Self::Bucket(Bucket::open(
                name,
                &format!("{prefix}/{installation}"),
                options,
            )?),
        })
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(folder) => Some(folder.dir()),
            Self::Bucket(_) => None,
        }
    }

    /// Waits for no network. What cannot be removed is an orphan for a later sweep.
    pub fn remove(&self, ids: &[String]) {
        match self {
            Self::Folder(folder) => folder.remove(ids),
            Self::Bucket(bucket) => bucket.remove(ids),
        }
    }

    pub async fn remove_now(&self, ids: &[String]) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.remove(ids),
            Self::Bucket(bucket) => bucket.remove_now(ids).await?,
        }
        Ok(())
    }

    /// Deletes old files or objects that have no row. This blocks.
    pub fn remove_orphans(
        &self,
        now: Millis,
        without_rows: impl Fn(Vec<String>) -> Result<Vec<String>>,
    ) -> Result<()> {
        let stale: Box<dyn Iterator<Item = Result<String>>> = match self {
            Self::Folder(folder) => Box::new(folder.stale(now)?.map(Ok)),
            Self::Bucket(bucket) => Box::new(bucket.stale(now)),
        };
        let mut ours = stale
            .filter(|name| name.as_deref().ok().is_none_or(super::is_id))
            .peekable();
        while ours.peek().is_some() {
            self.remove(&without_rows(
                ours.by_ref().take(STEP).collect::<Result<_>>()?,
            )?);
        }
        Ok(())
    }

    pub async fn close(&self) {
        if let Self::Bucket(bucket) = self {
            bucket.close().await;
        }
    }
}

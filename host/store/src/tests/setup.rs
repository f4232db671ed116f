use std::fs;

use vivarium_backends::{Postgres, S3};

use super::*;
use crate::clock::Clock;

/// An installation with one host on it, and a clock that all its hosts share. `SHARED` puts it on
/// PostgreSQL and S3.
pub struct Setup<const SHARED: bool> {
    pub store: Store,
    pub scope: Scope,
    pub clock: Clock,
    pub dir: TempDir,
    pub database: Option<String>,
    pub bucket: Option<String>,
}

pub fn location(dir: &TempDir, database: Option<&str>, blobs: Option<&str>) -> Location {
    let (database, blobs) = (
        database.map(|url| url.parse().unwrap()),
        blobs.map(|url| url.parse().unwrap()),
    );
    Location {
        dir: dir.path().into(),
        database,
        blobs,
    }
}

impl<const SHARED: bool> Setup<SHARED> {
    pub async fn new(quotas: Quotas) -> Self {
        let (database, bucket) = SHARED
            .then(|| (Postgres::shared().database(), S3::shared().place()))
            .unzip();
        Self::at(database, bucket, quotas).await
    }

    pub async fn at(database: Option<String>, bucket: Option<String>, quotas: Quotas) -> Self {
        let (dir, clock) = (TempDir::new().unwrap(), Clock::default());
        let location = location(&dir, database.as_deref(), bucket.as_deref());
        let store = Store::connect_with(location, clock.clone()).await.unwrap();
        Self {
            scope: store.scope("local", "test", quotas).await.unwrap(),
            store,
            clock,
            dir,
            database,
            bucket,
        }
    }

    pub fn location(&self) -> Location {
        location(&self.dir, self.database.as_deref(), self.bucket.as_deref())
    }

    pub async fn another_host(&self) -> (Store, Scope) {
        let store = Store::connect_with(self.location(), self.clock.clone())
            .await
            .unwrap();
        let scope = store
            .scope("local", "test", self.scope.0.quotas)
            .await
            .unwrap();
        (store, scope)
    }

    pub async fn flush(&self) {
        self.scope.write(|_, _| Ok(())).await.unwrap();
    }

    pub async fn sweep(&self) {
        self.flush().await;
        let store = self.store.0.clone();
        blocking(move || upkeep::remove_orphans(&store).and_then(|()| upkeep::sweep(&store)))
            .await
            .unwrap();
    }

    /// The number of files or objects.
    pub fn blobs(&self) -> usize {
        match &self.bucket {
            Some(bucket) => S3::shared().blobs(bucket).len(),
            None => fs::read_dir(self.dir.path().join("blobs")).unwrap().count(),
        }
    }

    pub async fn overwrite_blob(&self, id: &str, bytes: &[u8]) {
        let blobs = &self.store.0.blobs;
        blobs.remove_now(&[id.into()]).await.unwrap();
        let upload = crate::blobs::Upload::start(blobs, id, 0)
            .await
            .unwrap()
            .write(bytes)
            .await
            .unwrap();
        upload.finish().await.unwrap().1.keep();
    }
}

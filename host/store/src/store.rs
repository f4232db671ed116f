use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::blobs::BlobStore;
use crate::changes::Scopes;
use crate::clock::Clock;
use crate::database::{Backend, Database};
use crate::upkeep::Upkeep;
use crate::{BlobsUrl, DatabaseUrl, Error, Millis, Quotas, Result, Scope, blocking, postgres};

/// The folder for blobs, in the data folder.
pub(crate) const BLOBS: &str = "blobs";

/// Where a store is. What is not named is in the data folder.
#[derive(Clone)]
pub struct Location {
    pub dir: PathBuf,
    pub database: Option<DatabaseUrl>,
    pub blobs: Option<BlobsUrl>,
}

/// One host's handle on a store.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// The data folder.
    pub dir: PathBuf,
    pub database: Database,
    pub blobs: BlobStore,
    pub scopes: Arc<Scopes>,
    pub clock: Clock,
    pub upkeep: Upkeep,
    pub freshness: crate::Freshness,
    /// Where this host listens.
    pub listeners: parking_lot::Mutex<Vec<crate::Listener>>,
}

impl Store {
    /// Opens a store that is all in a data folder, creating or migrating it if need be.
    pub fn open(dir: &Path) -> Result<Store> {
        Self::open_with(dir, Clock::default())
    }

    /// Opens any store, creating or migrating it if need be.
    pub async fn connect(location: &Location) -> Result<Store> {
        Self::connect_with(location.clone(), Clock::default()).await
    }

    pub(crate) fn open_with(dir: &Path, clock: Clock) -> Result<Store> {
        let dir = std::path::absolute(dir).map_err(|cause| Error::io(dir, cause))?;
        let database = open_database(&dir, None, clock)?;
        let blobs = BlobStore::in_data_folder(&dir, &database)?;
        Ok(Self::of(dir, database, blobs))
    }

    pub(crate) async fn connect_with(
        Location {
            dir,
            database,
            blobs,
        }: Location,
        clock: Clock,
    ) -> Result<Store> {
        let Some(blobs) = blobs else {
            let needs_blobs = "--database needs --blobs, since every host must see the same blobs\n  \
                               Give it s3://BUCKET/PREFIX, or file:///PATH of a folder that all hosts share.";
            return database.map_or_else(
                || Self::open_with(&dir, clock),
                |_| Err(Error::Invalid(needs_blobs.into())),
            );
        };
        let dir = std::path::absolute(&dir).map_err(|cause| Error::io(&dir, cause))?;
        let folder = dir.clone();
        let database = blocking(move || open_database(&folder, database, clock)).await?;
        let blobs = BlobStore::elsewhere(&blobs, &database).await?;
        Ok(Self::of(dir, database, blobs))
    }

    fn of(dir: PathBuf, database: Database, blobs: BlobStore) -> Self {
        let (scopes, clock) = (database.host.scopes.clone(), database.host.clock.clone());
        let freshness = crate::Freshness::new(database.is_shared());
        Store(Arc::new(Shared {
            dir,
            freshness,
            database,
            blobs,
            scopes,
            clock,
            upkeep: Upkeep::default(),
            listeners: Default::default(),
        }))
    }

    /// Whether a data folder has a database, which opening it would otherwise make.
    pub fn exists_in(dir: &Path) -> bool {
        dir.join(crate::sqlite::FILE).is_file()
    }

    /// Whether hosts on other machines may use it too.
    pub fn is_shared(&self) -> bool {
        self.0.database.is_shared()
    }

    /// Whether another host has it open.
    pub async fn is_in_use(&self) -> Result<bool> {
        self.0.database.read(|db| db.has_other_hosts()).await
    }

    /// Whether this host is to do a chore that one host should do in each `period`. With SQLite,
    /// each does.
    pub async fn claim_chore(
        &self,
        name: &'static str,
        period: std::time::Duration,
    ) -> Result<bool> {
        Ok(!self.is_shared()
            || self
                .0
                .database
                .write(move |batch| batch.claim_chore(name, period))
                .await?)
    }

    /// The folder that the blobs are in, unless they are in a bucket.
    pub fn blob_folder(&self) -> Option<&Path> {
        self.0.blobs.folder()
    }

    pub fn freshness(&self) -> &crate::Freshness {
        &self.0.freshness
    }

    pub fn now(&self) -> Millis {
        self.0.clock.now()
    }

    /// The state of a deployment, which starts empty.
    pub async fn scope(&self, tenant: &str, deployment: &str, quotas: Quotas) -> Result<Scope> {
        self.caller_scope(tenant, deployment, "", quotas).await
    }

    /// The callers that have state of their own in a deployment.
    pub async fn callers(&self, tenant: &str, deployment: &str) -> Result<Vec<String>> {
        let [tenant, deployment] = [tenant, deployment].map(String::from);
        self.0
            .database
            .read(move |db| db.callers(&tenant, &deployment))
            .await
    }

    /// The state that a deployment keeps apart for one caller.
    pub async fn caller_scope(
        &self,
        tenant: &str,
        deployment: &str,
        caller: &str,
        quotas: Quotas,
    ) -> Result<Scope> {
        let database = &self.0.database;
        let names = [tenant, deployment, caller].map(String::from);
        let (id, stamp, era) = match database
            .read(move |db| db.find_scope(&names[0], &names[1], &names[2]))
            .await?
        {
            Some(found) => found,
            None => {
                let [tenant, deployment, caller] = [tenant, deployment, caller].map(String::from);
                database
                    .write(move |batch| batch.create_scope(&tenant, &deployment, &caller))
                    .await?
            }
        };
        Upkeep::start(&self.0)?;
        Ok(Scope::new(
            self.0.clone(),
            id,
            era,
            quotas,
            self.0.scopes.local(id, stamp),
        ))
    }

    /// Finishes the queued writes and gives up this host's leases and transient subscribers. Later
    /// writes fail.
    pub async fn close(&self) {
        self.0.upkeep.stop();
        self.0.database.close().await;
        self.0.blobs.close().await;
    }
}

fn open_database(dir: &Path, url: Option<DatabaseUrl>, clock: Clock) -> Result<Database> {
    create_private_dir(dir)?;
    let backend = match url {
        Some(url) => Backend::Postgres(Box::new(postgres::Server::new(url)?)),
        None => Backend::Sqlite(dir.to_owned()),
    };
    Database::open(backend, clock, Arc::default())
}

pub(crate) fn create_private_dir(dir: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .map_err(|cause| {
            if dir.is_file() {
                Error::io(dir, std::io::ErrorKind::NotADirectory.into())
            } else {
                Error::io(dir, cause)
            }
        })
}

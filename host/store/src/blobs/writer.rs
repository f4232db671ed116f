use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::bucket::PART;
use super::upload::{FILE_BUFFER, UncommittedFile};
use super::{BlobInfo, BlobOptions, Upload};
use crate::changes::Local;
use crate::clock::after;
use crate::database::{Batch, Lane};
use crate::{Allowance, Error, Result, Scope};

/// Each holds a part in memory, so this bounds what one scope can take of it.
const MAX_UPLOADS: usize = 16;

/// Streams a blob to the blob store. Dropping it deletes what was written.
pub struct BlobWriter {
    scope: Scope,
    id: String,
    options: BlobOptions,
    /// This is `None` after a write that failed or was dropped part-way.
    open: Option<(Upload, Claim)>,
    /// This counts the blob among its scope's large uploads.
    place: Option<Arc<()>>,
}

/// An uncommitted blob's share of its scope's quota, and of its tenant's.
struct Claim {
    local: Arc<Local>,
    allowance: Option<Arc<Allowance>>,
    bytes: u64,
}

/// A durable blob that waits for its commit.
pub(crate) struct NewBlob {
    pub info: BlobInfo,
    pub file: UncommittedFile,
    _claim: Claim,
}

impl BlobWriter {
    /// `finished` is the number of blobs that the transaction already holds.
    pub(super) async fn create(scope: Scope, options: BlobOptions, finished: u64) -> Result<Self> {
        scope.0.store.database.host.disk.admit_file()?;
        make_room(&scope, finished + 1).await?;
        let id = super::id::fresh(scope.0.id);
        let upload = Upload::start(&scope.0.store.blobs, &id, scope.now()).await?;
        let allowance = scope.0.meter.as_ref().map(|meter| meter.allowance.clone());
        let claim = Claim {
            local: scope.0.local.clone(),
            allowance,
            bytes: 0,
        };
        Ok(Self {
            scope,
            id,
            options,
            open: Some((upload, claim)),
            place: None,
        })
    }

    /// Appends the bytes. Past `blob-bytes`, it appends none and fails with `Limit`.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (upload, mut claim) = self.open.take().ok_or_else(broken)?;
        let before = claim.bytes;
        claim.resize(before + bytes.len() as u64);
        if let Err(error) = make_room(&self.scope, 0)
            .await
            .and_then(|()| self.take_place(claim.bytes))
        {
            claim.resize(before);
            self.open = Some((upload, claim));
            return Err(error);
        }
        self.open = Some((upload.write(bytes).await?, claim));
        Ok(())
    }

    /// The most memory that it keeps, once it has been given this many bytes more.
    pub fn buffer_after(&self, more: usize) -> usize {
        let most = if self.scope.0.store.blobs.folder().is_some() {
            FILE_BUFFER
        } else {
            PART
        };
        let written = self.open.as_ref().map_or(0, |(_, claim)| claim.bytes);
        (written + more as u64).min(most as u64) as usize
    }

    fn take_place(&mut self, bytes: u64) -> Result<()> {
        let handle = &self.scope.0;
        if self.place.is_none()
            && bytes > FILE_BUFFER as u64
            && handle.store.blobs.folder().is_none()
        {
            let place = handle.local.uploads.clone();
            // The scope's own is one more.
            if Arc::strong_count(&place) > MAX_UPLOADS + 1 {
                return Err(Error::limit(
                    "blob-uploads",
                    MAX_UPLOADS,
                    "unfinished blobs of over 512 KiB at once",
                ));
            }
            self.place = Some(place);
        }
        Ok(())
    }

    pub(super) async fn finish(self, scope: &Scope) -> Result<NewBlob> {
        if !Arc::ptr_eq(&self.scope.0.local, &scope.0.local) {
            return Err(Error::Invalid(
                "the blob was started in another scope".into(),
            ));
        }
        let (upload, claim) = self.open.ok_or_else(broken)?;
        let (digest, file) = upload.finish().await?;
        let BlobOptions {
            name,
            mime_type,
            keep,
        } = self.options;
        let info = BlobInfo {
            id: self.id,
            name,
            mime_type,
            size: claim.bytes,
            digest,
            expires: after(scope.now(), keep),
        };
        Ok(NewBlob {
            info,
            file,
            _claim: claim,
        })
    }
}

/// Checks that the quota has room for every uncommitted byte and `blobs` more blobs, without
/// waiting for a sweep to clear the expired ones.
async fn make_room(scope: &Scope, blobs: u64) -> Result<()> {
    let handle = &scope.0;
    if let Some(meter) = &handle.meter {
        let uncommitted = meter.allowance.uncommitted.load(Ordering::SeqCst);
        // A blob that has no bytes yet needs room too.
        scope.shed_backlogs(uncommitted.max(1), 0).await?;
    }
    loop {
        let (reserved, quotas) = (handle.local.reserved.load(Ordering::SeqCst), handle.quotas);
        let allowance = handle.meter.as_ref().map(|meter| meter.allowance.clone());
        let checked = scope.read(move |db, id| {
            db.check_blob_room(id, &quotas, blobs, reserved)?;
            if let Some(allowance) = allowance {
                allowance.check_room(db, id)?;
            }
            Ok(())
        });
        let checked = checked.await;
        if !matches!(checked, Err(Error::Limit(_)))
            || scope
                .read(|db, id| db.reclaimable_blob(id))
                .await?
                .is_none()
        {
            return checked;
        }
        let (id, store) = (handle.id, handle.store.blobs.clone());
        let expire = move |batch: &Batch| batch.reclaim_blobs(id);
        let remove =
            move |ids: Vec<String>, committed: Result<()>| committed.map(|()| store.remove(&ids));
        handle
            .store
            .database
            .write_then(Lane::Scope(id), expire, remove)
            .await?;
    }
}

fn broken() -> Error {
    Error::Invalid("an earlier write to this blob failed; start a new blob".into())
}

impl Claim {
    fn resize(&mut self, bytes: u64) {
        // Adding a wrapped difference subtracts when the claim shrinks.
        let growth = bytes.wrapping_sub(self.bytes);
        self.local.reserved.fetch_add(growth, Ordering::SeqCst);
        if let Some(allowance) = &self.allowance {
            allowance.uncommitted.fetch_add(growth, Ordering::SeqCst);
        }
        self.bytes = bytes;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0);
    }
}

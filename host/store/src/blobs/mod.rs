//! Blobs: a file or an object each, which exists for others once a commit adds its row.

mod bucket;
mod folder;
mod id;
mod mapped;
mod reader;
mod store;
mod upload;
mod url;
mod writer;

use std::time::Duration;

use vivarium_protocol::Digest;

pub(crate) use folder::sync_dir;
pub(crate) use id::{is_id, scope_of};
pub use mapped::MappedRange;
pub use reader::BlobReader;
pub(crate) use store::BlobStore;
pub(crate) use upload::Upload;
pub use url::BlobsUrl;
pub use writer::BlobWriter;
pub(crate) use writer::NewBlob;

use crate::error::check_length;
use crate::{Millis, Result, Scope, Transaction};

#[derive(Clone, Debug)]
pub struct BlobOptions {
    pub name: Option<String>,
    pub mime_type: String,
    /// Counts from when the blob is finished.
    pub keep: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobInfo {
    /// 128 random bits, in hex.
    pub id: String,
    pub name: Option<String>,
    pub mime_type: String,
    pub size: u64,
    pub digest: Digest,
    /// May be past, while an undelivered event holds the blob.
    pub expires: Millis,
}

impl Scope {
    /// A committed blob that is unexpired or held by an undelivered event.
    pub async fn blob(&self, id: &str) -> Result<Option<BlobReader>> {
        self.open_file(self.blob_row(id).await?)
    }

    async fn blob_row(&self, id: &str) -> Result<Option<BlobInfo>> {
        let id = id.to_owned();
        self.read(move |db, scope| db.blob(scope, &id)).await
    }

    fn open_file(&self, info: Option<BlobInfo>) -> Result<Option<BlobReader>> {
        info.map_or(Ok(None), |info| BlobReader::open(&self.0.store.blobs, info))
    }
}

impl Transaction {
    pub async fn create_blob(&mut self, options: BlobOptions) -> Result<BlobWriter> {
        check_length(
            "a blob's name",
            options.name.as_deref().unwrap_or_default(),
            1024,
        )?;
        check_length("a blob's MIME type", &options.mime_type, 255)?;
        BlobWriter::create(self.scope.clone(), options, self.writes.blobs.len() as u64).await
    }

    /// Syncs the blob, which then exists if the transaction commits.
    pub async fn finish_blob(&mut self, writer: BlobWriter) -> Result<BlobInfo> {
        let blob = writer.finish(&self.scope).await?;
        let info = blob.info.clone();
        self.writes.charge(
            info.id.len() + info.mime_type.len() + info.name.as_ref().map_or(0, String::len),
            None,
        )?;
        self.writes.blobs.insert(info.id.clone(), blob);
        Ok(info)
    }

    /// Sees the transaction's own new and deleted blobs.
    pub async fn blob_info(&mut self, id: &str) -> Result<Option<BlobInfo>> {
        match self.writes.blobs.get(id) {
            _ if self.writes.deleted_blobs.contains(id) => Ok(None),
            Some(blob) => Ok(Some(blob.info.clone())),
            None => self.scope.blob_row(id).await,
        }
    }

    pub async fn open_blob(&mut self, id: &str) -> Result<Option<BlobReader>> {
        let info = self.blob_info(id).await?;
        self.scope.open_file(info)
    }

    /// Deletes the blob, if there is one, at the commit or once no undelivered event needs it.
    pub fn delete_blob(&mut self, id: &str) -> Result<()> {
        self.writes
            .charge(id.len(), self.writes.deleted_blobs.get(id).map(String::len))?;
        self.writes.deleted_blobs.insert(id.to_owned());
        Ok(())
    }
}

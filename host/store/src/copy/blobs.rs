//! Copies the blobs that a snapshot has rows for.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use sha2::{Digest as _, Sha256};
use tokio::runtime::Handle;
use vivarium_protocol::Digest;

use super::Copied;
use crate::blobs::{BlobStore, Upload};
use crate::database::Db;
use crate::{BlobInfo, BlobReader, Error, Result, Store};

const AT_ONCE: usize = 8;

pub(super) struct Copier<'a> {
    pub source: &'a Store,
    pub target: &'a Store,
    pub runtime: Handle,
    /// What this and earlier snapshots have copied.
    pub done: HashSet<String>,
}

impl Copier<'_> {
    /// Copies a snapshot's blobs. Returns `None` if the source has since deleted one, so that this
    /// snapshot cannot be had whole. This blocks.
    pub fn copy_all(&mut self, snapshot: &Db) -> Result<Option<Copied>> {
        let (mut copied, mut is_whole, mut after) = (Copied::default(), true, String::new());
        let mut unwanted = self.done.clone();
        loop {
            let mut page = snapshot.blobs_after(&after)?;
            let Some(last) = page.last() else { break };
            after = last.id.clone();
            copied.blobs += page.len() as u64;
            copied.blob_bytes += page.iter().map(|blob| blob.size).sum::<u64>();
            page.retain(|blob| !unwanted.remove(&blob.id));
            let mut copies = stream::iter(page)
                .map(|blob| copy(self.source, self.target, blob))
                .buffered(AT_ONCE);
            while let Some(copy) = self.runtime.block_on(copies.next()) {
                match copy? {
                    Some(id) => {
                        self.done.insert(id);
                    }
                    None => is_whole = false,
                }
            }
        }
        self.done.retain(|id| !unwanted.contains(id));
        self.runtime
            .block_on(self.target.0.blobs.remove_now(&Vec::from_iter(unwanted)))?;
        Ok(is_whole.then_some(copied))
    }
}

/// Returns the blob's id, or None if the source no longer has its row.
async fn copy(source: &Store, target: &Store, blob: BlobInfo) -> Result<Option<String>> {
    let Err(error) = transfer(&source.0.blobs, &target.0.blobs, &blob).await else {
        return Ok(Some(blob.id));
    };
    let gone = source
        .0
        .database
        .read(move |db| db.without_blob_rows(vec![blob.id]))
        .await?;
    if gone.is_empty() {
        Err(error)
    } else {
        Ok(None)
    }
}

async fn transfer(from: &BlobStore, to: &BlobStore, blob: &BlobInfo) -> Result<()> {
    let damaged = |side| {
        Error::Blobs(format!(
            "the {side}'s blob {} is missing or damaged",
            blob.id
        ))
    };
    let mut reader = BlobReader::open(from, blob.clone())?.ok_or_else(|| damaged("source"))?;
    if to.folder().is_some() {
        // What a failed copy left. A bucket overwrites.
        to.remove(std::slice::from_ref(&blob.id));
    }
    let mut upload = Upload::start(to, &blob.id, 0).await?;
    while let bytes @ [_, ..] = &*reader.read(usize::MAX).await? {
        upload = upload.write(bytes).await?;
    }
    let (digest, file) = upload.finish().await?;
    file.keep();
    if digest != blob.digest {
        return Err(damaged("source"));
    }
    let (mut reader, mut hash) = (
        BlobReader::open(to, blob.clone())?.ok_or_else(|| damaged("target"))?,
        Sha256::new(),
    );
    while let bytes @ [_, ..] = &*reader.read(usize::MAX).await? {
        hash.update(bytes);
    }
    if Digest::from(<[u8; 32]>::from(hash.finalize())) == blob.digest {
        Ok(())
    } else {
        Err(damaged("target"))
    }
}

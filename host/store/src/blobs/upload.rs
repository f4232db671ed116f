//! A blob's bytes on their way to a file or an object.

use std::fs::{self, File};
use std::io::Write;
use std::mem;

use sha2::{Digest as _, Sha256};
use vivarium_protocol::Digest;

use super::BlobStore;
use super::bucket::{ORPHAN_GRACE, PART, Parts};
use super::folder::Folder;
use crate::{Error, Millis, Result, blocking};

pub(super) const FILE_BUFFER: usize = 512 << 10;

/// A blob on its way to the store. Its methods consume it, so that one which failed or was dropped
/// part-way leaves no blob with a gap.
pub(crate) struct Upload {
    target: Target,
    hash: Sha256,
    buffer: Vec<u8>,
    loose: UncommittedFile,
}

enum Target {
    File(File, Folder),
    Object(Parts),
}

/// A file or object that has no row. Dropping this deletes it.
pub(crate) struct UncommittedFile {
    store: BlobStore,
    id: String,
    started: Millis,
    is_kept: bool,
}

impl Upload {
    pub async fn start(store: &BlobStore, id: &str, now: Millis) -> Result<Self> {
        let loose = UncommittedFile {
            store: store.clone(),
            id: id.to_owned(),
            started: now,
            is_kept: false,
        };
        let with = |target, loose| Self {
            target,
            hash: Sha256::new(),
            buffer: Vec::new(),
            loose,
        };
        match store.clone() {
            BlobStore::Bucket(bucket) => Ok(with(Target::Object(Parts::new(&bucket, id)), loose)),
            BlobStore::Folder(folder) => {
                blocking(move || {
                    Ok(with(
                        Target::File(folder.create(&folder.path(&loose.id))?, folder),
                        loose,
                    ))
                })
                .await
            }
        }
    }

    pub async fn write(mut self, mut bytes: &[u8]) -> Result<Self> {
        let size = if matches!(self.target, Target::File(..)) {
            FILE_BUFFER
        } else {
            PART
        };
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(size - self.buffer.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
            if self.buffer.len() == size {
                self = blocking(move || self.digest_buffer()).await?;
                if let Target::Object(parts) = &mut self.target {
                    parts.add(mem::take(&mut self.buffer)).await?;
                }
            }
        }
        Ok(self)
    }

    /// Returns once the bytes are durable.
    pub async fn finish(self) -> Result<(Digest, UncommittedFile)> {
        let Self {
            target,
            hash,
            buffer,
            loose,
        } = blocking(move || {
            let upload = self.digest_buffer()?;
            if let Target::File(file, folder) = &upload.target {
                file.sync_all()
                    .map_err(|cause| Error::io(&folder.path(&upload.loose.id), cause))?;
                folder.sync()?;
            }
            Ok(upload)
        })
        .await?;
        if let Target::Object(parts) = target {
            parts.finish(buffer).await?;
        }
        Ok((Digest::from(<[u8; 32]>::from(hash.finalize())), loose))
    }

    /// Hashes the buffer, and empties it if it goes to a file. It blocks.
    fn digest_buffer(mut self) -> Result<Self> {
        self.hash.update(&self.buffer);
        if let Target::File(file, folder) = &mut self.target {
            file.write_all(&self.buffer)
                .map_err(|cause| Error::io(&folder.path(&self.loose.id), cause))?;
            self.buffer.clear();
        }
        Ok(self)
    }
}

impl UncommittedFile {
    /// Fails if it lay uncommitted for so long that a sweep may have taken it for an orphan.
    pub fn check_present(&self, now: Millis) -> Result<()> {
        match &self.store {
            BlobStore::Folder(folder) => {
                let path = folder.path(&self.id);
                fs::metadata(&path).map_err(|cause| Error::io(&path, cause))?;
                Ok(())
            }
            BlobStore::Bucket(_) if now - self.started < ORPHAN_GRACE / 2 => Ok(()),
            BlobStore::Bucket(_) => Err(Error::Blobs(format!(
                "the blob {} waited too long for its commit",
                self.id
            ))),
        }
    }

    pub fn keep(mut self) {
        self.is_kept = true;
    }
}

impl Drop for UncommittedFile {
    fn drop(&mut self) {
        if !self.is_kept {
            self.store.remove(&[mem::take(&mut self.id)]);
        }
    }
}

//! Writes a payload to a file that gets its name only once it is whole and verified (MCPL §19.7.1).

use std::{
    io,
    path::{Path, PathBuf},
};

use sha2::{Digest as _, Sha256};
use tempfile::TempPath;
use tokio::{
    fs::File,
    io::{AsyncWriteExt as _, BufWriter},
};
use vivarium_protocol::Digest;

use super::FetchError;

const SNIFFED_BYTES: usize = 8192;

/// What is true of a saved payload, whatever was claimed.
#[derive(Clone, Debug, PartialEq)]
pub struct Saved {
    pub path: PathBuf,
    pub size: u64,
    pub digest: Digest,
    /// Whether the server stated a digest. If it did, it matched.
    pub verified: bool,
    /// Sniffed from the bytes.
    pub mime_type: &'static str,
}

/// Dropping it removes the partial file.
pub(super) struct Download<'a> {
    folder: &'a Path,
    max_bytes: u64,
    file: BufWriter<File>,
    partial: TempPath,
    size: u64,
    hash: Sha256,
    head: Vec<u8>,
}

impl<'a> Download<'a> {
    pub fn start(folder: &'a Path, max_bytes: u64) -> Result<Self, FetchError> {
        let create = || {
            tempfile::Builder::new()
                .prefix(".partial-")
                .tempfile_in(folder)
        };
        let (file, partial) = std::fs::create_dir_all(folder)
            .and_then(|()| create())
            .map_err(storage(folder))?
            .into_parts();
        let file = BufWriter::with_capacity(256 << 10, file.into());
        Ok(Self {
            folder,
            max_bytes,
            file,
            partial,
            size: 0,
            hash: Sha256::new(),
            head: Vec::new(),
        })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), FetchError> {
        self.size += bytes.len() as u64;
        if self.size > self.max_bytes {
            return Err(FetchError::TooLarge {
                max_bytes: self.max_bytes,
            });
        }
        self.hash.update(bytes);
        self.head
            .extend(bytes.iter().take(SNIFFED_BYTES - self.head.len()));
        self.file
            .write_all(bytes)
            .await
            .map_err(storage(self.folder))
    }

    pub async fn finish(
        mut self,
        id: &str,
        claimed_digest: Option<&str>,
    ) -> Result<Saved, FetchError> {
        let digest = Digest::from(<[u8; 32]>::from(self.hash.finalize()));
        if claimed_digest.is_some_and(|claimed| claimed != digest.to_string()) {
            return Err(FetchError::DigestMismatch);
        }
        self.file.flush().await.map_err(storage(self.folder))?;
        self.file
            .get_ref()
            .sync_all()
            .await
            .map_err(storage(self.folder))?;
        let (mime_type, extension) = sniff(&self.head);
        let path = self.folder.join(format!("{id}.{extension}"));
        self.partial
            .persist(&path)
            .map_err(|failure| storage(self.folder)(failure.error))?;
        Ok(Saved {
            path,
            size: self.size,
            digest,
            verified: claimed_digest.is_some(),
            mime_type,
        })
    }
}

fn storage(folder: &Path) -> impl Fn(io::Error) -> FetchError {
    |cause| FetchError::Storage {
        folder: folder.into(),
        cause,
    }
}

/// A media type and its file extension.
fn sniff(head: &[u8]) -> (&'static str, &'static str) {
    // The head may end in the middle of a character.
    let is_text = !head.contains(&0)
        && str::from_utf8(head)
            .err()
            .is_none_or(|error| error.error_len().is_none());
    match infer::get(head) {
        Some(kind) if kind.extension() == "wav" => ("audio/wav", "wav"),
        Some(kind) => (kind.mime_type(), kind.extension()),
        None if is_text => ("text/plain", "txt"),
        None => ("application/octet-stream", "bin"),
    }
}

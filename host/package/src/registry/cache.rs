//! What has been pulled. Content is checked against its digest, and signatures against the keys, at
//! every read.

use std::{
    fs::DirBuilder,
    io::{self, Write as _},
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
};

use vivarium_protocol::Digest;

use super::{
    Reference,
    artifact::{MAX_DOCUMENT_BYTES, digest_of, hex_of},
    signature::Signature,
};
use crate::file;

/// What has been pulled before. With no folder, it holds nothing and keeps nothing.
pub(super) struct Cache(Option<PathBuf>);

impl Cache {
    pub fn within(folder: Option<&Path>) -> Self {
        Self(folder.map(|folder| folder.join("oci")))
    }

    pub fn content(&self, digest: &str, limit: u64) -> Option<Vec<u8>> {
        self.read("blobs", hex_of(digest)?, limit)
            .filter(|bytes| digest_of(bytes) == digest)
    }

    pub fn keep_content(&self, digest: &str, bytes: &[u8]) {
        if let Some(hex) = hex_of(digest) {
            self.write("blobs", hex, bytes);
        }
    }

    /// The digest that a tag had when it was last pulled.
    pub fn tagged(&self, reference: &Reference) -> Option<String> {
        String::from_utf8(self.read("tags", &file_name(reference), 128)?).ok()
    }

    pub fn keep_tag(&self, reference: &Reference, digest: &str) {
        self.write("tags", &file_name(reference), digest.as_bytes());
    }

    /// The signatures of an artifact that some key has been trusted for.
    pub fn signatures(&self, digest: &str) -> Vec<Signature> {
        let kept =
            hex_of(digest).and_then(|hex| self.read("signatures", hex, 4 * MAX_DOCUMENT_BYTES));
        kept.and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub fn keep_signatures(&self, digest: &str, signatures: &[Signature]) {
        if let (Some(hex), Ok(json)) = (hex_of(digest), serde_json::to_vec(signatures)) {
            self.write("signatures", hex, &json);
        }
    }

    fn read(&self, folder: &str, name: &str, limit: u64) -> Option<Vec<u8>> {
        file::read(&self.0.as_ref()?.join(folder).join(name), limit).ok()
    }

    /// Writes a file by rename, since several hosts may pull at once. A pull succeeds even if this
    /// fails.
    fn write(&self, folder: &str, name: &str, bytes: &[u8]) {
        let Some(folder) = self.0.as_ref().map(|root| root.join(folder)) else {
            return;
        };
        let write = || -> io::Result<()> {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.persist(folder.join(name))?;
            Ok(())
        };
        if let Err(error) = write() {
            tracing::warn!(
                "Cannot keep a copy for offline use in {}: {error}",
                folder.display()
            );
        }
    }
}

fn file_name(reference: &Reference) -> String {
    Digest::of(reference.to_string().as_bytes()).to_hex()
}

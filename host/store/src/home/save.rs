//! From a working copy to the store.

use std::time::{Duration, SystemTime};

use vivarium_protocol::Digest;

use super::disk::{self, MAX_HOME_PATH_BYTES, PIECE, Stamp, Version};
use super::{CONTENTS, EDITION, HomeCopy, Known, RECORDS, Record, key_of, read_edition};
use crate::{BlobOptions, Error, Result, Transaction, random_id};

/// A larger file is kept in blobs.
const SMALL: u64 = 256 << 10;
/// A save is one commit, unless it has more than this much of small files.
const COMMIT_BYTES: usize = 8 << 20;

/// A commit in the making, and what each of its names will hold.
struct Changes {
    transaction: Transaction,
    names: Vec<(String, Option<Known>)>,
}

impl HomeCopy {
    /// Fails with `Conflict` if the copy is behind.
    pub(super) async fn save(&mut self) -> Result<()> {
        let mut found = self.on_disk("", |root| disk::list(&root)).await?;
        let earlier = std::mem::take(&mut self.overlong);
        for (name, _) in found.extract_if(.., |name, _| name.len() > MAX_HOME_PATH_BYTES) {
            let digest = Digest::of(name.as_bytes());
            self.overlong.insert(digest);
            if !earlier.contains(&digest) {
                self.new_overlong = Some(name);
            }
        }
        let mut changes = Changes {
            transaction: self.scope.begin(),
            names: Vec::new(),
        };
        let gone = self.known.keys().filter(|name| !found.contains_key(*name));
        let gone: Vec<_> = gone.cloned().collect();
        for (name, found) in found {
            let stamp = Stamp::of(&found);
            if stamp.is_some() && self.known.get(&name).is_some_and(|it| it.stamp == stamp) {
                continue;
            }
            let Some(version) = self.on_disk(&name, |path| Version::read(&path)).await? else {
                continue;
            };
            let modified = found.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            let modified = modified.max(SystemTime::UNIX_EPOCH);
            let is_same = |record: &Record| {
                record.version == version && (version.is_folder || record.modified == modified)
            };
            match self.known.get_mut(&name) {
                Some(known) if is_same(&known.record) => known.stamp = stamp,
                _ => {
                    let record = Record {
                        name,
                        version,
                        modified,
                        blobs: Vec::new(),
                    };
                    self.put(&mut changes, record, stamp).await?;
                }
            }
            if changes.transaction.buffered() > COMMIT_BYTES {
                self.commit(&mut changes).await?;
            }
        }
        // Removals come last, so that a file which has moved is never missing from the store.
        for name in gone {
            changes.transaction.delete(RECORDS, &key_of(&name))?;
            self.discard(&mut changes.transaction, &name, &[])?;
            changes.names.push((name, None));
            if changes.transaction.buffered() > COMMIT_BYTES {
                self.commit(&mut changes).await?;
            }
        }
        self.commit(&mut changes).await
    }

    async fn put(
        &self,
        changes: &mut Changes,
        mut record: Record,
        stamp: Option<Stamp>,
    ) -> Result<()> {
        let (transaction, key) = (&mut changes.transaction, key_of(&record.name));
        let old = self.known.get(&record.name).map(|known| &known.record);
        let mut content = None;
        for (index, digest) in record.version.pieces.iter().enumerate() {
            let is_large = record.version.length > SMALL;
            let same = old.filter(|old| is_large && old.version.pieces.get(index) == Some(digest));
            if let Some(blob) = same.and_then(|old| old.blobs.get(index)) {
                record.blobs.push(blob.clone());
                continue;
            }
            let (start, length) = (index as u64 * PIECE, record.version.piece_length(index));
            let read = self.on_disk(&record.name, move |it| disk::read_range(&it, start, length));
            let bytes = read.await?;
            if is_large {
                record.blobs.push(put_blob(transaction, &bytes).await?);
            } else {
                content = Some(bytes);
            }
        }
        self.discard(transaction, &record.name, &record.blobs)?;
        if let Some(content) = content {
            transaction.set(CONTENTS, &key, content)?;
        }
        let encoded = postcard::to_allocvec(&record);
        let encoded = encoded.map_err(|cause| Error::Invalid(cause.to_string()))?;
        transaction.set(RECORDS, &key, encoded)?;
        let name = record.name.clone();
        changes.names.push((name, Some(Known { record, stamp })));
        Ok(())
    }

    /// Deletes the stored bytes of a name, but for the blobs that stay in the same place.
    fn discard(&self, transaction: &mut Transaction, name: &str, staying: &[String]) -> Result<()> {
        let Some(Known { record, .. }) = self.known.get(name) else {
            return Ok(());
        };
        for (index, blob) in record.blobs.iter().enumerate() {
            if staying.get(index) != Some(blob) {
                transaction.delete_blob(blob)?;
            }
        }
        transaction.delete(CONTENTS, &key_of(name))
    }

    async fn commit(&mut self, changes: &mut Changes) -> Result<()> {
        let transaction = &mut changes.transaction;
        if changes.names.is_empty() {
            return Ok(());
        }
        if read_edition(transaction).await? != self.edition {
            return Err(Error::Conflict);
        }
        let edition = random_id().into_bytes();
        transaction.set(EDITION.0, EDITION.1, edition.clone())?;
        transaction.commit().await?;
        self.edition = Some(edition);
        for (name, known) in changes.names.drain(..) {
            match known {
                Some(known) => self.known.insert(name, known),
                None => self.known.remove(&name),
            };
        }
        Ok(())
    }
}

async fn put_blob(transaction: &mut Transaction, bytes: &[u8]) -> Result<String> {
    let options = BlobOptions {
        name: None,
        mime_type: "application/octet-stream".into(),
        keep: Duration::MAX,
    };
    let mut writer = transaction.create_blob(options).await?;
    writer.write(bytes).await?;
    Ok(transaction.finish_blob(writer).await?.id)
}

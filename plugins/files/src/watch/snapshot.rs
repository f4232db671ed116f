use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Metadata,
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};
use vivarium_sdk::{Result, store::Bucket};

const SHARDS: Bucket = Bucket::new("snapshot");

/// A file's size, and when it was last modified in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, u64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata
            .modified()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self(
            metadata.len(),
            modified.unwrap_or_default().as_nanos() as u64,
        )
    }
}

/// The files as the agent last heard of them. They are spread over 256 values, so that each is far below the
/// store's limit and a change rewrites little.
#[derive(Default)]
pub struct Snapshot {
    shards: BTreeMap<u8, BTreeMap<String, Stamp>>,
    changed: BTreeSet<u8>,
}

impl Snapshot {
    pub fn load() -> Result<Self> {
        let mut snapshot = Self::default();
        for entry in SHARDS.scan("") {
            let entry = entry?;
            snapshot.shards.insert(entry.key.parse()?, entry.json()?);
        }
        Ok(snapshot)
    }

    pub fn save(self) -> Result<()> {
        for index in self.changed {
            match self.shards.get(&index).filter(|shard| !shard.is_empty()) {
                Some(shard) => SHARDS.set(&index.to_string(), shard)?,
                None => SHARDS.delete(&index.to_string())?,
            }
        }
        Ok(())
    }

    pub fn get(&self, path: &str) -> Option<Stamp> {
        self.shards.get(&shard_of(path))?.get(path).copied()
    }

    /// None forgets the file.
    pub fn set(&mut self, path: String, stamp: Option<Stamp>) {
        let index = shard_of(&path);
        self.changed.insert(index);
        let shard = self.shards.entry(index).or_default();
        match stamp {
            Some(stamp) => shard.insert(path, stamp),
            None => shard.remove(&path),
        };
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.shards.values().flat_map(BTreeMap::keys)
    }
}

/// FNV-1a, folded to a byte. The result is stored, and the standard hasher may change between releases.
fn shard_of(path: &str) -> u8 {
    let hash = path.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    (hash ^ (hash >> 8)) as u8
}

//! Checkpoints of a bucket (MCPL §8), kept as a log of what each commit overwrote.
//!
//! A rollback is a commit like any other and joins the log, so undoing the log back to a number
//! gives that number's state whichever branch it is on. That holds only while the log has every
//! commit, so one that writes the bucket and makes no checkpoint ends the log.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::entries::Key;
use crate::transaction::{MAX_BUFFERED, Writes};
use crate::{Error, HOST_BUCKETS, Result, Transaction};

const MAX_CHECKPOINTS: usize = 256;
/// Starts the names of the logs' buckets. They are outside `store-bytes`, so that a full store can
/// still be emptied.
pub(crate) const LOGS: &str = "vivarium/checkpoints/";
const INDEX: &str = "index";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub id: String,
    pub parent: String,
}

/// Stored with postcard, so its fields and their order never change.
#[derive(Serialize, Deserialize)]
struct Index {
    /// Keeps ids from another bucket, or from a store that was wiped, from meaning anything here.
    lineage: String,
    /// The checkpoint that the bucket equals now.
    head: u64,
    last: u64,
    /// The sizes of the records that are kept, ending with that of `last`.
    sizes: VecDeque<usize>,
}

/// Each key's earlier value, or `None` if it was absent.
type Undo = BTreeMap<String, Option<Vec<u8>>>;

impl Index {
    fn id(&self, number: u64) -> String {
        format!("chk_{}_{number}", self.lineage)
    }

    /// The number of the oldest state that can be restored.
    fn oldest(&self) -> u64 {
        self.last - self.sizes.len() as u64
    }
}

impl Writes {
    /// The logs that these writes go around, if they exist. No feature set can own the default
    /// bucket or the host's.
    pub fn bypassed_logs(&self) -> impl Iterator<Item = String> {
        let buckets = self.entries.keys().map(|(bucket, _)| bucket);
        let ownable =
            buckets.filter(|bucket| !bucket.is_empty() && !bucket.starts_with(HOST_BUCKETS));
        let bypassed: BTreeSet<_> = ownable
            .filter(|bucket| !self.logged.contains(*bucket))
            .collect();
        bypassed.into_iter().map(|bucket| log_bucket(bucket))
    }
}

impl Transaction {
    /// Makes this transaction's writes to a bucket its next checkpoint. Call it after the last of
    /// them. Returns `None` if they change nothing, or are already part of one.
    pub async fn checkpoint(&mut self, bucket: &str) -> Result<Option<Checkpoint>> {
        self.log(bucket, None).await
    }

    /// Writes the bucket back to how it was at a checkpoint. Returns false if that is unknown or
    /// pruned.
    pub async fn roll_back(&mut self, bucket: &str, checkpoint: &str) -> Result<bool> {
        let log = log_bucket(bucket);
        let Some(index) = self.record::<Index>(&log, INDEX).await? else {
            return Ok(false);
        };
        let Some(target) =
            (index.oldest()..=index.last).find(|number| index.id(*number) == checkpoint)
        else {
            return Ok(false);
        };
        for number in (target + 1..=index.last).rev() {
            // It can be missing only if another commit has pruned it since the index was read.
            for (key, value) in self
                .record::<Undo>(&log, &number.to_string())
                .await?
                .ok_or(Error::Conflict)?
            {
                match value {
                    Some(value) => self.set(bucket, &key, value)?,
                    None => self.delete(bucket, &key)?,
                }
            }
        }
        self.log(bucket, Some(target)).await?;
        Ok(true)
    }

    async fn log(&mut self, bucket: &str, restored: Option<u64>) -> Result<Option<Checkpoint>> {
        let log = log_bucket(bucket);
        if self
            .writes
            .entries
            .contains_key(&(log.clone(), INDEX.into()))
        {
            return Ok(None);
        }
        if restored.is_none() && self.written(bucket).next().is_none() {
            return Ok(None);
        }
        self.writes.logged.insert(bucket.into());
        // Every change to the bucket rewrites its index. Read first, its recheck covers the reads
        // of old values.
        let fresh = || Index {
            lineage: crate::random_id()[..8].into(),
            head: 0,
            last: 0,
            sizes: VecDeque::new(),
        };
        let mut index = self.record(&log, INDEX).await?.unwrap_or_else(fresh);
        let budget = usize::try_from(self.scope.0.quotas.store_bytes / 4).unwrap_or(usize::MAX);
        let undo = self.undo(bucket, budget.min(MAX_BUFFERED)).await?;
        if undo.as_ref().is_some_and(Undo::is_empty) && restored.is_none() {
            return Ok(None);
        }
        let parent = index.id(index.head);
        index.last += 1;
        index.head = restored.unwrap_or(index.last);

        let record = undo.as_ref().map(encode).transpose()?;
        // A commit too large to undo cuts off everything before it.
        index
            .sizes
            .push_back(record.as_ref().map_or(budget + 1, Vec::len));
        self.put_record(&log, index.last.to_string(), record);
        while index.sizes.len() > MAX_CHECKPOINTS || index.sizes.iter().sum::<usize>() > budget {
            index.sizes.pop_front();
            self.put_record(&log, index.oldest().to_string(), None);
        }
        self.put_record(&log, INDEX.into(), Some(encode(&index)?));
        Ok(Some(Checkpoint {
            id: index.id(index.head),
            parent,
        }))
    }

    /// Returns what the buffered writes to a bucket would overwrite, or `None` if that passes
    /// `most` bytes.
    async fn undo(&self, bucket: &str, most: usize) -> Result<Option<Undo>> {
        let (mut undo, mut bytes) = (Undo::new(), 0);
        for (key, new) in self.written(bucket) {
            let asked = key.clone();
            let old = self
                .scope
                .read(move |db, scope| db.entry(scope, &asked))
                .await?
                .map(|(_, value)| value);
            if old != *new {
                bytes += key.1.len() + old.as_ref().map_or(0, Vec::len);
                undo.insert(String::from_utf8_lossy(&key.1).into_owned(), old);
            }
            if bytes > most {
                return Ok(None);
            }
        }
        Ok(Some(undo))
    }

    fn written(&self, bucket: &str) -> btree_map::Range<'_, Key, Option<Vec<u8>>> {
        self.writes
            .entries
            .range((bucket.to_owned(), Vec::new())..(format!("{bucket}\0"), Vec::new()))
    }

    async fn record<T: DeserializeOwned>(&mut self, log: &str, key: &str) -> Result<Option<T>> {
        let decode = |bytes: Vec<u8>| {
            postcard::from_bytes(&bytes).map_err(|error| Error::Database(error.to_string()))
        };
        self.get(log, key).await?.map(decode).transpose()
    }

    /// The log has bounds of its own, so its records are not held to those of a guest's values.
    fn put_record(&mut self, log: &str, key: String, value: Option<Vec<u8>>) {
        let key: Key = (log.into(), key.into());
        self.writes.entries.insert(key, value);
    }
}

fn log_bucket(bucket: &str) -> String {
    format!("{LOGS}{bucket}")
}

fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(record).map_err(|error| Error::Database(error.to_string()))
}

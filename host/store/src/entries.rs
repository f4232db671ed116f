//! Keys and values as a transaction sees them, and the record of reads that its commit rechecks.

use std::collections::{BTreeMap, btree_map};
use std::iter::Peekable;
use std::ops::ControlFlow;

use crate::error::check_length;
use crate::transaction::MAX_BUFFERED;
use crate::{Error, Result, Transaction};

const MAX_BUCKET: usize = 128;
const MAX_KEY: usize = 1024;
const MAX_VALUE: usize = 1 << 20;
const PAGE_ENTRIES: usize = 1000;
/// A page of entries, events or jobs ends with the item that takes it to this size.
pub(crate) const PAGE_BYTES: usize = 4 << 20;
const READ_OVERHEAD: usize = 128;

/// A bucket and a key in it.
pub(crate) type Key = (String, Vec<u8>);
/// The number of the commit that last wrote an entry. It only rises, even across a deletion.
pub(crate) type Version = i64;
/// A key, its version and its value.
pub(crate) type Entry = (Vec<u8>, Version, Vec<u8>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Seen {
    pub version: Version,
    pub length: usize,
}

#[derive(Default)]
pub(crate) struct Reads {
    /// Each key that was read, with `None` for one that was absent.
    pub keys: BTreeMap<Key, Option<Seen>>,
    pub ranges: Vec<Range>,
    /// Two reads of one key disagreed, so no single state explains them.
    pub torn: bool,
    pub count: usize,
    pub bytes: usize,
}

/// The stored entries from `start` up to but excluding `end`. A write among them raises `newest`,
/// and deletions alone lower `entries`, so the pair shows any change.
pub(crate) struct Range {
    pub bucket: String,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub entries: i64,
    pub newest: Version,
}

impl Reads {
    fn charge(&mut self, bytes: usize) -> Result<()> {
        if self.bytes + bytes + READ_OVERHEAD > MAX_BUFFERED {
            return Err(Error::limit(
                "commit-reads",
                MAX_BUFFERED,
                "bytes of keys read between commits",
            ));
        }
        self.bytes += bytes + READ_OVERHEAD;
        Ok(())
    }
}

impl Transaction {
    pub async fn get(&mut self, bucket: &str, key: &str) -> Result<Option<Vec<u8>>> {
        let key = checked_key(bucket, key)?;
        if let Some(written) = self.writes.entries.get(&key) {
            return Ok(written.clone());
        }
        let (entry, key) = self
            .scope
            .read(move |db, scope| Ok((db.entry(scope, &key)?, key)))
            .await?;
        let (seen, value) = entry
            .map(|(version, value)| {
                (
                    Seen {
                        version,
                        length: value.len(),
                    },
                    value,
                )
            })
            .unzip();
        match self.reads.keys.get(&key) {
            Some(earlier) => self.reads.torn |= *earlier != seen,
            None => {
                self.reads.charge(key.0.len() + key.1.len())?;
                self.reads.keys.insert(key, seen);
            }
        }
        self.reads.count += 1;
        Ok(value)
    }

    pub fn set(&mut self, bucket: &str, key: &str, value: Vec<u8>) -> Result<()> {
        if value.len() > MAX_VALUE && !bucket.starts_with(crate::HOST_BUCKETS) {
            return Err(Error::limit(
                "value-bytes",
                MAX_VALUE,
                "bytes in a value; use a blob for more",
            ));
        }
        self.write_entry(checked_key(bucket, key)?, Some(value))
    }

    pub fn delete(&mut self, bucket: &str, key: &str) -> Result<()> {
        self.write_entry(checked_key(bucket, key)?, None)
    }

    fn write_entry(&mut self, key: Key, value: Option<Vec<u8>>) -> Result<()> {
        let size = |value: &Option<Vec<u8>>| {
            key.0.len() + key.1.len() + value.as_ref().map_or(0, Vec::len)
        };
        self.writes
            .charge(size(&value), self.writes.entries.get(&key).map(size))?;
        self.writes.entries.insert(key, value);
        Ok(())
    }

    /// The entries whose keys start with `prefix` and sort after `after`, in byte order.
    /// A page may hold fewer than `limit`; only an empty one means that there are no more.
    pub async fn scan(
        &mut self,
        bucket: &str,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let (bucket, prefix) = checked_key(bucket, prefix)?;
        check_length("a key", after.unwrap_or_default(), MAX_KEY)?;
        // No UTF-8 text holds this byte.
        let end = [&prefix[..], &[0xff]].concat();
        let start = after
            .map(|key| successor(key.as_bytes()))
            .unwrap_or_default()
            .max(prefix);
        if limit == 0 || start >= end {
            return Ok(Vec::new());
        }

        let written = self
            .writes
            .entries
            .range((bucket.clone(), start.clone())..(bucket.clone(), end.clone()));
        let mut page = Page {
            written: written.peekable(),
            entries: Vec::new(),
            bytes: 0,
            limit: limit.min(PAGE_ENTRIES),
        };
        let (mut start, mut wanted) = (start, page.limit);
        loop {
            let asked = (bucket.clone(), start.clone(), end.clone());
            let stored = self
                .scope
                .read(move |db, scope| db.entries(scope, &asked.0, &asked.1, &asked.2, wanted))
                .await?;
            let may_be_more = stored.len() == wanted
                || stored
                    .iter()
                    .map(|(_, _, value)| value.len())
                    .sum::<usize>()
                    >= PAGE_BYTES;
            let known = stored
                .last()
                .filter(|_| may_be_more)
                .map_or_else(|| end.clone(), |(key, ..)| successor(key));

            let (mut entries, mut newest) = (0, 0);
            for (key, version, value) in stored {
                if page.add_written_before(&key).is_break() {
                    break;
                }
                entries += 1;
                newest = version.max(newest);
                let own = page.written.next_if(|((_, written), _)| *written == key);
                let value = own.map_or(Some(value), |(_, value)| value.clone());
                if page.add(&key, value).is_break() {
                    break;
                }
            }
            let (is_full, reached) = match (page.add_written_before(&known), page.entries.last()) {
                (ControlFlow::Break(()), Some((last, _))) => (true, successor(last.as_bytes())),
                _ => (false, known),
            };
            self.reads
                .charge(bucket.len() + start.len() + reached.len())?;
            self.reads.ranges.push(Range {
                bucket: bucket.clone(),
                start,
                end: reached.clone(),
                entries,
                newest,
            });
            self.reads.count += 1;
            if is_full || !may_be_more {
                return Ok(page.entries);
            }
            // The transaction has deleted some of what is stored.
            (start, wanted) = (reached, (wanted * 2).min(PAGE_ENTRIES));
        }
    }
}

/// Merges stored entries with the transaction's own writes. Its methods break once it is full.
struct Page<'a> {
    written: Peekable<btree_map::Range<'a, Key, Option<Vec<u8>>>>,
    entries: Vec<(String, Vec<u8>)>,
    bytes: usize,
    limit: usize,
}

impl Page<'_> {
    fn add(&mut self, key: &[u8], value: Option<Vec<u8>>) -> ControlFlow<()> {
        if let Some(value) = value {
            self.bytes += key.len() + value.len();
            self.entries
                .push((String::from_utf8_lossy(key).into_owned(), value));
        }
        self.while_room()
    }

    fn add_written_before(&mut self, end: &[u8]) -> ControlFlow<()> {
        self.while_room()?;
        while let Some(((_, key), value)) = self.written.next_if(|((_, key), _)| key[..] < *end) {
            self.add(key, value.clone())?;
        }
        ControlFlow::Continue(())
    }

    fn while_room(&self) -> ControlFlow<()> {
        if self.entries.len() < self.limit && self.bytes < PAGE_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}

fn checked_key(bucket: &str, key: &str) -> Result<Key> {
    check_length("a bucket's name", bucket, MAX_BUCKET)?;
    check_length("a key", key, MAX_KEY)?;
    Ok((bucket.to_owned(), key.into()))
}

/// The first key that sorts after this one.
fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

use std::collections::BTreeMap;

use super::columns::signed;
use super::commit::ROW_OVERHEAD;
use crate::database::{Batch, Db};
use crate::entries::{Entry, Key, Range, Reads, Version};
use crate::scope::ScopeId;
use crate::{Error, Result};

impl Db {
    pub fn entry(&self, scope: ScopeId, (bucket, key): &Key) -> Result<Option<(Version, Vec<u8>)>> {
        let sql = "SELECT version, value FROM entries WHERE scope = ? AND bucket = ? AND key = ?";
        self.first(sql, (scope, bucket, key), |row| row.try_into())
    }

    /// A page of the keys, versions and values from `start` up to but excluding `end`.
    pub fn entries(
        &self,
        scope: ScopeId,
        bucket: &str,
        start: &[u8],
        end: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let sql = "SELECT key, version, value FROM entries WHERE scope = ? AND bucket = ? AND key >= ? AND key < ? ORDER BY key";
        self.page(sql, (scope, bucket, start, end), limit, "value", |row| {
            row.try_into()
        })
    }

    /// Fails with `Conflict` unless every read would give the same answer now.
    pub fn recheck(&self, scope: ScopeId, reads: &Reads) -> Result<()> {
        if reads.torn {
            return Err(Error::Conflict);
        }
        let sql = "SELECT version FROM entries WHERE scope = ? AND bucket = ? AND key = ?";
        let keys = reads.keys.keys().map(|(bucket, key)| (scope, bucket, key));
        let versions = reads
            .keys
            .values()
            .map(|seen| seen.map(|seen| seen.version));
        if !self
            .first_of_each(sql, keys, |row| row.get(0))?
            .into_iter()
            .eq(versions)
        {
            return Err(Error::Conflict);
        }
        let sql = "SELECT count(*), coalesce(max(version), 0) FROM entries
                   WHERE scope = ? AND bucket = ? AND key >= ? AND key < ?";
        let ranges = reads.ranges.iter().map(
            |Range {
                 bucket, start, end, ..
             }| (scope, bucket, start, end),
        );
        let contents = reads
            .ranges
            .iter()
            .map(|range| Some((range.entries, range.newest)));
        if !self
            .first_of_each(sql, ranges, |row| row.try_into())?
            .into_iter()
            .eq(contents)
        {
            return Err(Error::Conflict);
        }
        Ok(())
    }
}

impl Batch {
    /// Returns the growth in bytes. `reads` must have been rechecked.
    pub(super) fn write_entries(
        &self,
        scope: ScopeId,
        version: Version,
        reads: &Reads,
        entries: &BTreeMap<Key, Option<Vec<u8>>>,
    ) -> Result<i64> {
        let sql = "SELECT length(value) FROM entries WHERE scope = ? AND bucket = ? AND key = ?";
        let unread = entries
            .keys()
            .filter(|key| !reads.keys.contains_key(key))
            .map(|(bucket, key)| (scope, bucket, key));
        let mut lengths = self
            .first_of_each(sql, unread, |row| row.get(0))?
            .into_iter();
        let mut growth = 0;
        for (place @ (bucket, key), value) in entries {
            let is_charged = !bucket.starts_with(crate::checkpoints::LOGS);
            let size = |value: i64| {
                if is_charged {
                    value + signed(bucket.len() + key.len()) + ROW_OVERHEAD
                } else {
                    0
                }
            };
            let old = match reads.keys.get(place) {
                Some(seen) => seen.map(|seen| signed(seen.length)),
                None => lengths.next().flatten(),
            };
            growth -= old.map_or(0, size);
            if let Some(value) = value {
                growth += size(signed(value.len()));
                let sql = "INSERT INTO entries (scope, bucket, key, version, value) VALUES (?, ?, ?, ?, ?)
                           ON CONFLICT (scope, bucket, key)
                           DO UPDATE SET version = excluded.version, value = excluded.value";
                self.send(sql, (scope, bucket, key, version, value))?;
            } else {
                self.send(
                    "DELETE FROM entries WHERE scope = ? AND bucket = ? AND key = ?",
                    (scope, bucket, key),
                )?;
            }
        }
        Ok(growth)
    }
}

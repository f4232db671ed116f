//! A set of records in memory, by tenant, kind and name.

use std::collections::{BTreeMap, HashMap};

use serde::{Serialize, de::DeserializeOwned};
use vivarium_store::{Record, RecordKey};

use crate::{Error, Result};

/// This takes the place of a tenant's name in the records of the whole installation.
pub(crate) const INSTALLATION: &str = "";

/// A type that is kept as a record, in JSON.
pub(crate) trait RecordKind: Serialize + DeserializeOwned {
    const KIND: &str;

    fn key(tenant: &str, name: &str) -> RecordKey {
        RecordKey {
            tenant: tenant.into(),
            kind: Self::KIND.into(),
            name: name.into(),
        }
    }
}

#[derive(Default)]
pub(crate) struct RecordSet {
    stamp: i64,
    /// Each record's id and value.
    values: BTreeMap<RecordKey, (i64, String)>,
    keys: HashMap<i64, RecordKey>,
    bytes: HashMap<String, usize>,
}

impl RecordSet {
    /// The stamp of the newest change that it has.
    pub fn stamp(&self) -> i64 {
        self.stamp
    }

    /// Takes a change from the store. Returns the keys that changed: the record's own, and that of
    /// a deleted one whose id it has.
    pub fn apply(&mut self, Record { id, stamp, content }: Record) -> Vec<RecordKey> {
        self.stamp = self.stamp.max(stamp);
        let mut changed = Vec::new();
        // The earlier record may have been made again since, under another id.
        if let Some(earlier) = self.keys.remove(&id)
            && content.as_ref().is_none_or(|(key, _)| *key != earlier)
            && let Some((_, value)) = self.values.get(&earlier).filter(|(owner, _)| *owner == id)
        {
            self.resize(&earlier.tenant, value.len(), 0);
            self.values.remove(&earlier);
            changed.push(earlier);
        }
        if let Some((key, value)) = content {
            self.resize(&key.tenant, self.size_of(&key).unwrap_or(0), value.len());
            self.keys.insert(id, key.clone());
            self.values.insert(key.clone(), (id, value));
            changed.push(key);
        }
        changed
    }

    fn resize(&mut self, tenant: &str, from: usize, to: usize) {
        match self.bytes(tenant) + to - from {
            0 => self.bytes.remove(tenant),
            bytes => self.bytes.insert(tenant.into(), bytes),
        };
    }

    /// The size of a record's value, if it exists.
    pub fn size_of(&self, key: &RecordKey) -> Option<usize> {
        self.values.get(key).map(|(_, value)| value.len())
    }

    /// The size of a tenant's records.
    pub fn bytes(&self, tenant: &str) -> usize {
        self.bytes.get(tenant).copied().unwrap_or_default()
    }

    /// Everyone who has a record, the installation included.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.bytes.keys().map(String::as_str)
    }

    pub fn get<T: RecordKind>(&self, tenant: &str, name: &str) -> Result<Option<T>> {
        self.values
            .get_key_value(&T::key(tenant, name))
            .map(|(key, (_, value))| parse(key, value))
            .transpose()
    }

    /// A tenant's records of one kind whose names start with `prefix`, in order.
    pub fn list<T: RecordKind>(&self, tenant: &str, prefix: &str) -> Result<Vec<(String, T)>> {
        let listed = self.under::<T>(tenant, prefix);
        listed
            .map(|(key, value)| Ok((key.name.clone(), parse(key, value)?)))
            .collect()
    }

    pub fn names<T: RecordKind>(&self, tenant: &str, prefix: &str) -> Vec<String> {
        self.under::<T>(tenant, prefix)
            .map(|(key, _)| key.name.clone())
            .collect()
    }

    fn under<T: RecordKind>(
        &self,
        tenant: &str,
        prefix: &str,
    ) -> impl Iterator<Item = (&RecordKey, &String)> {
        let onwards = self
            .values
            .range(T::key(tenant, prefix)..)
            .map(|(key, (_, value))| (key, value));
        onwards.take_while(move |(key, _)| {
            key.tenant == tenant && key.kind == T::KIND && key.name.starts_with(prefix)
        })
    }

    pub fn keys_of(&self, tenant: &str) -> Vec<RecordKey> {
        let first = RecordKey {
            tenant: tenant.into(),
            kind: String::new(),
            name: String::new(),
        };
        self.values
            .range(first..)
            .map(|(key, _)| key)
            .take_while(|key| key.tenant == tenant)
            .cloned()
            .collect()
    }
}

fn parse<T: RecordKind>(key: &RecordKey, value: &str) -> Result<T> {
    serde_json::from_str(value)
        .map_err(|cause| Error::Host(format!("the record {key:?} cannot be read: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_missed_a_deletion_learns_of_it_from_the_record_that_took_the_row() {
        let key = |name: &str| RecordKey {
            tenant: "acme".into(),
            kind: "token".into(),
            name: name.into(),
        };
        let record = |id, stamp, name| Record {
            id,
            stamp,
            content: Some((key(name), "value".into())),
        };
        let mut set = RecordSet::default();
        set.apply(record(1, 1, "revoked"));
        set.apply(record(2, 2, "remade"));
        set.apply(record(3, 5, "remade"));
        assert_eq!(
            set.apply(record(1, 200, "new")),
            [key("revoked"), key("new")]
        );
        assert_eq!(set.apply(record(2, 201, "newer")), [key("newer")]);
        assert_eq!(
            (set.size_of(&key("revoked")), set.bytes("acme")),
            (None, 15)
        );
    }
}

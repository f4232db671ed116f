//! How far a subscriber's windows have come through the outbox.
//!
//! Each window has a lane for the events that its own calls caused. All other events are in the
//! common lane, as are those of a window whose lane has been removed.

use std::collections::BTreeMap;

use vivarium_store::{Result, Scope, SubscriberId};

use crate::delivery::plain::key_of;

const BUCKET: &str = "vivarium/windows";
pub(super) const COMMON: &str = "";

/// The last event that has been dealt with in each lane.
pub(super) type Cursors = BTreeMap<String, u64>;

/// Each lane has a key of its own and one writer at a time, so no write can conflict.
pub(super) struct Lanes {
    scope: Scope,
    prefix: String,
}

impl Lanes {
    pub fn new(scope: &Scope, subscriber: &SubscriberId) -> Self {
        Self {
            scope: scope.clone(),
            prefix: format!("{}/", key_of(subscriber)),
        }
    }

    /// The name of the lease that a lane's window holds while it is open.
    pub fn lease_of(&self, lane: &str) -> String {
        format!("window/{}{lane}", self.prefix)
    }

    pub async fn read(&self) -> Result<Cursors> {
        let mut transaction = self.scope.begin();
        let stored = transaction.scan(BUCKET, &self.prefix, None, usize::MAX);
        let read = |(key, value): (String, Vec<u8>)| {
            let lane = key.strip_prefix(&self.prefix)?.to_owned();
            Some((lane, u64::from_le_bytes(value.try_into().ok()?)))
        };
        Ok(stored.await?.into_iter().filter_map(read).collect())
    }

    /// Moves each of these lanes to its cursor, or removes it if it has none.
    pub async fn write(&self, changes: Vec<(String, Option<u64>)>) -> Result<()> {
        let mut transaction = self.scope.begin();
        for (lane, cursor) in changes {
            let key = format!("{}{lane}", self.prefix);
            match cursor {
                Some(cursor) => transaction.set(BUCKET, &key, cursor.to_le_bytes().into())?,
                None => transaction.delete(BUCKET, &key)?,
            }
        }
        transaction.commit().await
    }
}

//! Internal to Vivarium, with no stable API: durable state, the outbox, timers and blobs.
//!
//! A [`Store`] is a database and a place for blobs, which several hosts may share: SQLite and files
//! in a data folder, or PostgreSQL and S3. A [`Scope`] is one deployment's part of it: keys,
//! [`Event`]s and their subscribers, [`Job`]s, blobs and [`Lease`]s. A call changes a scope through
//! a [`Transaction`], which buffers its writes and commits them whole, provided that what it read
//! still holds.
//!
//! ```no_run
//! # async fn example(quotas: vivarium_store::Quotas) -> vivarium_store::Result<()> {
//! let store = vivarium_store::Store::open("data".as_ref())?;
//! let scope = store.scope("local", "notes", quotas).await?;
//! let mut transaction = scope.begin();
//! transaction.set("", "greeting", b"hello".to_vec())?;
//! transaction.commit().await
//! # }
//! ```

mod allowance;
mod audit;
mod audit_writers;
mod backup;
mod blobs;
mod callbacks;
mod changes;
mod checkpoints;
mod clock;
mod copy;
mod database;
mod disk;
mod endpoints;
mod entries;
mod error;
mod folders;
mod freshness;
mod home;
mod jobs;
mod leases;
mod outbox;
mod postgres;
mod purge;
mod records;
mod room;
mod scope;
mod scratch;
mod sessions;
mod settling;
mod sql;
mod sqlite;
mod staged_audit;
mod stand_in;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod transaction;
mod turns;
mod upkeep;
mod usage;
mod windows;

pub use allowance::{Allowance, LogBounds, Meter};
pub use audit::{
    AUDIT_GAP, AUDIT_TRIMMED, AuditEntry, AuditFilter, AuditRange, AuditRow, HOST_ACTOR,
};
pub use backup::Unpacked;
pub use blobs::{BlobInfo, BlobOptions, BlobReader, BlobWriter, BlobsUrl, MappedRange};
pub use callbacks::{Callback, NewCallback, Resume, Resumed};
pub use changes::ChangeTopic;
pub use checkpoints::Checkpoint;
pub use clock::Millis;
pub use copy::Copied;
pub use endpoints::{Endpoint, Listener};
pub use error::{Error, Result};
pub use folders::{FileId, FolderChanges, FolderCount, FolderOwner, FolderReport, Reservation};
pub use freshness::{Freshness, Moment, Stale};
pub use home::{ENTRY_BYTES, HomeCopy, MAX_HOME_PATH_BYTES};
pub use jobs::{Due, Job, JobKind, Jobs, NewJob};
pub use leases::{Lease, Take};
pub use outbox::{
    Event, EventKind, NewEvent, Outcome, Presence, Subscriber, SubscriberId, Subscribers,
};
pub use postgres::DatabaseUrl;
pub use records::{Record, RecordKey};
pub use scope::{Quotas, Scope};
pub use scratch::{Scratch, ScratchFolder, ScratchSpace};
pub use sessions::{SessionKey, StoredSession};
pub use sql::{Progress, ROW_BYTES};
pub use staged_audit::{CallEntry, StagedEntry};
pub use stand_in::{StandIn, Unclaimed};
pub use store::{Location, Store};
pub use survey::Surveyed;
pub use transaction::{Fence, Transaction};
pub use turns::Turn;
pub use usage::{Grain, UsageFilter, UsageKey, Used};

/// Starts the names of the buckets that the host keeps for itself.
pub const HOST_BUCKETS: &str = "vivarium/";

/// 128 random bits, in hex.
pub fn random_id() -> String {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).expect("the operating system provides random bytes");
    hex::encode(bits)
}

/// Runs work that blocks off the threads that serve connections.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Closed)?
}

//! The store's queries, for both databases, as methods of `Db` (reads) and `Batch` (writes).
//!
//! They are written in the SQL that SQLite and PostgreSQL share, with SQLite's parameters (`?`,
//! `?2`) and its two-argument `min` and `max`. To stay within that:
//! - name the columns in `ON CONFLICT (…)`, and the table before an old value in its `DO UPDATE`;
//! - write `CAST(sum(x) AS BIGINT)`, and give a subquery in `FROM` a name;
//! - use no integer as a truth value.
//!
//! Each statement but `send` costs PostgreSQL a round trip. A `Batch` may change only what its lane
//! covers.

mod appends;
mod audit;
mod blobs;
mod callbacks;
mod columns;
mod commit;
mod entries;
mod events;
mod folders;
mod holdings;
mod jobs;
mod leases;
mod listeners;
mod progress;
mod purge;
mod records;
mod scopes;
mod sessions;
mod staged_audit;
mod stand_in;
mod subscribers;
mod sweep;
mod turns;
mod usage;

use std::fmt::Display;

pub(crate) use appends::Appending;
pub(crate) use events::Backlog;
pub use holdings::ROW_BYTES;
pub(crate) use holdings::{BLOB_BYTES, JOB_BYTES};
pub(crate) use leases::Heartbeat;
pub use progress::Progress;
pub(crate) use sweep::RETENTION;

use crate::{Error, Result};

/// A released one never changes.
pub(crate) struct Migration {
    /// The migration is written in SQLite's types, which are translated for PostgreSQL. What only
    /// one database needs runs after it.
    pub both: &'static str,
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

pub(crate) const MIGRATIONS: &[Migration] = &[
    Migration {
        both: include_str!("migrations/001_initial.sql"),
        sqlite: include_str!("migrations/001_initial.sqlite.sql"),
        postgres: include_str!("migrations/001_initial.postgres.sql"),
    },
    Migration {
        both: include_str!("migrations/002_disk_bounds.sql"),
        sqlite: "",
        postgres: "",
    },
    Migration {
        both: include_str!("migrations/003_folders.sql"),
        sqlite: "",
        postgres: "",
    },
    Migration {
        both: include_str!("migrations/004_stand_in.sql"),
        sqlite: "",
        postgres: "",
    },
    Migration {
        both: include_str!("migrations/005_callbacks.sql"),
        sqlite: "",
        postgres: "",
    },
    Migration {
        both: include_str!("migrations/006_eras.sql"),
        sqlite: "UPDATE scopes SET era = random() & 4294967295",
        postgres: "UPDATE scopes SET era = floor(random() * 4294967296)",
    },
    Migration {
        both: include_str!("migrations/007_listeners.sql"),
        sqlite: "",
        postgres: "",
    },
];

/// Fails if the migrations that have run include one that this version does not know.
pub(crate) fn known_version(found: i64, place: impl Display) -> Result<usize> {
    usize::try_from(found)
        .ok()
        .filter(|found| *found <= MIGRATIONS.len())
        .ok_or_else(|| Error::NewerVersion {
            place: place.to_string(),
            found,
            supported: MIGRATIONS.len() as i64,
        })
}

//! The audit log of calls, grants and denials. Internal to Vivarium, with no stable API.
//!
//! What is [`Noted`] in a [`Trail`] waits in memory, packed, until the [`Auditor`] writes it, many
//! entries to a row. A call that commits stages its entry in that commit instead, and the auditor
//! packs those in the same way. [`search`] unpacks those rows, and merges them with the ones that
//! changes of records write for themselves.

mod auditor;
mod marks;
mod pack;
mod search;
#[cfg(test)]
mod tests;
mod trail;

pub use auditor::Auditor;
pub use marks::{recover, search_with_marks};
pub use search::{AuditPlace, Audited, search};
pub use trail::{Noted, Trail};
pub use vivarium_store::HOST_ACTOR;

/// Microseconds since 1970, UTC.
pub type Micros = i64;

pub fn now() -> Micros {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as Micros
}

//! The records that say what a host should be: reading them, changing them, and each kind of them.

mod cache;
pub mod ceiling;
mod change;
pub mod declared;
pub mod deliveries;
pub mod deployments;
pub mod machines;
mod pairs;
pub mod plugins;
pub mod precondition;
pub mod rules;
pub mod secrets;
mod set;
pub mod tenants;
mod writer;
pub mod written_policy;

pub(crate) use cache::Records;
pub(crate) use change::Change;
pub(crate) use set::{INSTALLATION, RecordKind, RecordSet};
pub(crate) use writer::Writer;

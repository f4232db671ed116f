//! Tenants' quotas, and their shares of one host.
//!
//! All of a tenant's deployments draw on one [`Account`], and all accounts on the host's
//! [`HostCapacity`]. What a tenant takes is a value that gives it back when it is dropped: [`Held`]
//! for memory, [`InstanceSlot`] for an instance and [`ConnectionSlot`] for a connection.
//!
//! Internal to Vivarium: this API changes without notice.

mod account;
mod admin;
mod capacity;
mod counters;
mod cpu;
mod eviction;
mod instances;
mod memory;
mod quotas;
mod rate_limit;
mod rates;
mod traffic;
mod uploads;
mod weight;

pub use account::{Account, Load};
pub use admin::{AdminAnswer, AdminTraffic};
pub use capacity::HostCapacity;
pub use counters::{Counters, Counts};
pub use cpu::{CpuShare, CpuTurn, cores, thread_time};
pub use eviction::Evictable;
pub use instances::InstanceSlot;
pub use memory::Held;
pub use rate_limit::RateLimit;
pub use traffic::{ConnectionSlot, Traffic};
pub use uploads::{SlowUpload, UploadTurn};
pub use weight::{NODE_BYTES, Weigh, parsing_overhead};

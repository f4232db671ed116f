//! What a principal is shown: deployments, their activity, usage, quotas and the audit log.

pub mod activity;
pub mod audit;
pub mod background;
pub mod delivery;
pub mod deployments;
pub mod quotas;
pub mod sessions;
pub mod usage;

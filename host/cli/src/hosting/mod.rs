//! The commands for those who host tenants.

pub mod admin;
pub mod backup;
pub mod relocate;
pub mod serve;

//! Keeping what runs on this host in line with the records.
//!
//! The `follower` polls the store, and the `reconciler` hands each changed record to whatever it
//! bears on. A deployment's `site` then asks the `planner` what it should be, and becomes that.

pub mod accounts;
pub mod cleaner;
pub mod follower;
pub mod plan;
pub mod planner;
pub mod reconciler;
pub mod site;
pub mod sites;

//! The commands that manage a running `vivarium serve`, through its admin API.

pub mod audit;
pub mod client;
mod delivery;
pub mod deploy;
pub mod deployment;
pub mod logs;
pub mod output;
pub mod rules;
pub mod secret;
pub mod tenant;
pub mod token;
pub mod usage;
pub mod webhook;

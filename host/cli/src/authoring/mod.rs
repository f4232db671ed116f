//! The commands for those who write and share plugins.

pub mod build;
pub mod dev;
pub mod harness;
pub mod new;
pub mod registry;
pub mod wit;

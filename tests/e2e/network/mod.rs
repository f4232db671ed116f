//! A guest reaches the addresses in its permit and no others. Every target is a loopback server of
//! the test's own.

mod connections;
mod cures;
pub mod peer;
mod proxy;
mod rules;
mod streams;
mod tcp;
mod tcp_guards;

use crate::harness::Run;

pub const NET: &str = "smuggler.net";

/// The smuggler, under these `--net` rules.
pub fn smuggler(rules: &[&str]) -> Run {
    rules.iter().fold(Run::plugin("smuggler"), |run, rule| {
        run.flags(&["--net", rule])
    })
}

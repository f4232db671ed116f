//! The commands for those who use servers: adding them to clients, running them and trying them
//! out.

pub mod added;
pub mod approve;
pub mod call;
mod content;
mod exec;
mod infer;
pub mod inspect;
mod launch;
mod method;
pub mod run;
mod target;
pub mod watch;
pub mod wrap;

//! Building and reading plugin files. Internal to Vivarium, with no stable API.
//!
//! A plugin file is a WebAssembly component with two custom sections: its manifest, and its surface
//! (what its `describe` export answered). [`Plugin`] reads one without compiling it. To make one,
//! open a [`Project`], [`compile`](Project::compile) it, run `describe`, and [`embed`] the answer.

mod agreement;
mod build;
mod cache;
mod error;
mod file;
mod kind;
mod library;
mod outline;
mod plugin;
mod project;
mod python_builder;
mod registry;
mod remote;
mod scaffold;
pub mod sdk;
mod sections;
#[cfg(test)]
mod tests;
mod toolchain;
pub mod wasi_cc;
pub mod wrap;

pub use agreement::check_agreement;
pub use build::{Build, Prerequisite, Progress};
pub use cache::{cache_dir, installed};
pub use error::{Error, Problem};
pub use kind::Kind;
pub use library::document;
pub use plugin::{MAX_PLUGIN_BYTES, Plugin, attachment_of, code_of, embed};
pub use project::Project;
pub use registry::{
    Credentials, Fault, Fetcher, LoadError, Loaded, Origin, Reference, Source, TrustedKeys,
    client_for, is_loopback,
};
pub use remote::RemoteAddress;
pub use scaffold::scaffold;

//! Runs guests in Wasmtime, under a permit and within limits.
//!
//! A [`Sandbox`] compiles a plugin into a [`Program`]. An [`Instance`] of it runs one [`Call`] at a
//! time, entering the guest through an [`Entry`] such as [`exports::Tool`]. The guest's writes
//! collect in the call's transaction, which the caller commits or drops. All the instances of one
//! deployment share a [`DeploymentContext`].
//! Quotas are counted in [`vivarium_quota`], and requests leave through [`vivarium_egress`].
//!
//! Each WIT interface has one module of the same name under `imports` or [`exports`]. A [`Failure`]
//! is a value that the guest sees or returns; a [`Fault`] ends the call.
//!
//! Internal to Vivarium: this API changes without notice.

mod bindings;
mod call;
mod compile;
mod content;
mod context;
mod cpu;
mod engine;
pub mod exports;
mod fault;
mod guest;
mod imports;
mod inline;
mod instance;
mod io;
mod journal;
mod members;
mod memory;
mod net;
mod output;

pub mod server;
mod trace;
mod weight;

pub use bindings::types::{Error as Failure, ErrorKind, HttpRequest, HttpResponse};
pub use call::{Call, CallId, Level, Observer, Pace};
pub use compile::{Code, CompileError, WORKER_COMMAND, WorkerOptions, compile_worker};
pub use context::DeploymentContext;
pub use engine::{Program, Sandbox, Traces};
pub use exports::Entry;
pub use fault::{Fault, Stop};
pub use imports::{
    ask::{Answered, Question, Respondent, Wants},
    changes::{Topic, replaced_offering},
    channels::DeclaredChannel,
    filesystem::{FolderOwners, Frozen, LockGate, PrivateFolder, PrivateFolders},
    inference::InferenceJob,
    requests::RequestJob,
    sockets::SocketCommand,
    timers::TimerJob,
};
pub use instance::{Finished, Instance};
pub use journal::{Denied, Journal};
pub use net::Socket;

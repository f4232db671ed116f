//! Runs guests in Wasmtime, under a permit and within limits.
//!
//! A [`Sandbox`] compiles a plugin into a [`Program`]. An [`Instance`] of it runs one [`Call`] at a
//! time, entering the guest through an [`Entry`] such as [`exports::Tool`]. The guest's writes
//! collect in the call's transaction, which the caller commits or drops. All the instances of one
//! deployment share an [`Enclosure`].
//!
//! Each WIT interface has one module of the same name under `imports` or [`exports`]. A [`Failure`]
//! is a value that the guest sees or returns; a [`Fault`] ends the call.
//!
//! Internal to Vivarium: this API changes without notice.

mod account;
mod bindings;
mod call;
mod compile;
mod content;
mod cpu;
mod enclosure;
mod engine;
pub mod exports;
mod fault;
mod guest;
mod imports;
mod instance;
mod io;
mod journal;
mod members;
mod memory;
mod net;
mod output;
mod secrets;
pub mod server;
mod trace;
mod weight;

pub use account::{
    Account, Commons, Counts, Held, Load, Seat, Shelved, SlowUpload, Tally, UploadTurn,
};
pub use bindings::types::{Error as Failure, ErrorKind, HttpRequest, HttpResponse};
pub use call::{Call, CallId, Level, Observer, Pace};
pub use compile::{Code, CompileError, WORKER_COMMAND, WorkerOptions, compile_worker};
pub use enclosure::Enclosure;
pub use engine::{Program, Sandbox, Traces};
pub use exports::Entry;
pub use fault::{Fault, Stop};
pub use imports::{
    ask::{Answered, Question, Respondent, Wants},
    changes::{Topic, replaced_offering},
    channels::Declared,
    filesystem::FolderOwners,
    inference::InferenceJob,
    requests::RequestJob,
    sockets::{SocketCommand, SocketMessage},
    timers::TimerJob,
};
pub use instance::{Finished, Instance};
pub use journal::{Denied, Journal};
pub use net::Socket;
pub use secrets::{HandedSecrets, Secrets};
pub use weight::{Weigh, parsing_overhead};

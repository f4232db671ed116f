//! Starts hosts and talks to them, using none of the host's own crates.
//!
//! ```ignore
//! let host = Run::plugin("counter").listen().await;
//! let mut agent = host.agent(&["counter.events"]).await;
//! agent.call("announce", json!({"text": "hello"})).await.text();
//! let push = agent.next_push().await;
//! agent.acknowledge(&push).await;
//! ```
//!
//! A [`Run`] is a command line and a data folder, and starts a [`Host`] or a [`StdioHost`] as often
//! as asked. An [`Agent`] speaks on a WebSocket or on stdio, and [`Http`] on Streamable HTTP. Every
//! wait panics at [`DEADLINE`]. A [`Referee`] checks plain MCP frames against their revision's
//! schema; a [`Tap`] brings it other clients' traffic. A process is killed when dropped, and prints
//! its log if the test is failing.

mod agent;
mod ballast;
mod cluster;
mod console;
mod events_client;
mod frames;
mod host;
mod http;
mod ledger;
mod listeners;
mod mcpl;
mod paths;
mod process;
mod puppet;
mod receiver;
mod referee;
mod rehearsal;
mod run;
mod schema;
mod script;
mod serve;
mod site;
#[cfg(target_os = "linux")]
mod small_disk;
mod synapse;
mod tap;
mod user;
mod wait;
mod wire;

pub use agent::{Agent, LATEST_HANDSHAKE};
pub use ballast::slow_to_compile;
pub use cluster::{Cluster, MACHINES};
pub use console::Visitor;
pub use events_client::EventsClient;
pub use frames::{Push, Reply};
pub use host::{Host, StdioHost};
pub use http::{Http, digest_of, get, http_client};
pub use ledger::{Books, LEDGER, entry_of};
pub use listeners::{CHANNEL, event_texts, read_events_with_sdk};
pub use paths::{Folder, binary, checkout, files_under, plugin, program};
pub use process::{Finished, Process, command, vivarium};
pub use puppet::{Line, Puppet, Visit};
pub use receiver::{Received, Receiver};
pub use referee::Referee;
pub use rehearsal::Rehearsal;
pub use run::Run;
pub use schema::{schemas_are_present, validate};
pub use script::Script;
pub use serve::{Serve, Served};
pub use site::serve_site;
#[cfg(target_os = "linux")]
pub use small_disk::SmallDisk;
pub use synapse::{MatrixUser, Synapse};
pub use tap::Tap;
pub use user::User;
pub use wait::{DEADLINE, eventually, in_time};

//! The dialling side of MCP and MCPL.
//!
//! [`Agent::connect`] dials an [`Address`], shakes hands, and sends the [`Grant`] that its
//! [`Wishes`] make of what the server advertises. The agent then calls tools, runs hooks for its
//! [`Turn`]s, uses channels and takes [`Arrival`]s. In the background it answers inference requests
//! with the application's [`Model`], and follows changes to the manifest.
//!
//! All content arrives as a [`View`], in which every bulk reference is a stub until the
//! application asks [`References::fetch`] for it.
//!
//! Internal to Vivarium: this API changes without notice.

mod address;
mod agent;
mod arrival;
mod audit;
mod channels;
mod error;
mod event;
mod grant;
mod handshake;
mod inbox;
mod incoming;
mod inference;
mod manifest;
mod model;
mod peer;
pub mod reference;
mod state;
mod tools;
mod transport;
mod turn;

pub use address::{Address, AddressForms};
pub use agent::{Agent, Options};
pub use arrival::{Acknowledgement, Arrival};
pub use channels::{ChannelChange, Published};
pub use error::Error;
pub use event::{Event, RecentEvents};
pub use grant::{Grant, Wishes};
pub use handshake::{Fallback, Mode};
pub use incoming::ChannelMessage;
pub use manifest::{Impact, ManifestChange};
pub use model::{Chunks, Completion, FinishReason, Model, Preferences, Prompt, Usage};
pub use reference::{Piece, References, View};
pub use state::Rollback;
pub use tools::{Progress, ToolResult};
pub use transport::Dialler;
pub use turn::{Contribution, Injection, Position, Started, Turn};

//! What travels on the wire: JSON-RPC, MCP and MCPL. No I/O.
//!
//! [`Message::parse`] reads an envelope and leaves its payload as raw JSON, so that members which
//! the host does not own pass through intact. [`Method`] is the one table of methods. Results are
//! built from [`Block`]s in the newest MCP shape, and an [`Edge`] adapts them to one session.
//!
//! Internal to Vivarium: this API changes without notice.

mod content;
mod digest;
pub mod envelope;
mod error;
pub mod json;
pub mod jsonrpc;
pub mod mcpl;
mod method;
mod mirrored;
mod printable;
pub mod repair;
mod revision;
mod template;
pub mod text;
mod tool_call;
pub mod wellformed;

pub use content::{BLOB_SCHEME, Block, Disposition, Edge, Reference, timestamp};
pub use digest::Digest;
pub use error::{RpcError, code};
pub use jsonrpc::{Id, Message};
pub use method::{List, Method, Need, Subject};
pub use mirrored::Mirrored;
pub use printable::Printable;
pub use revision::Revision;
pub use template::UriTemplate;

/// The header on every request that a plugin makes, or that carries its events. No host's admin API
/// or console answers a request that has it, whatever name, proxy or balancer the request came by.
pub const FROM_PLUGIN: &str = "vivarium-plugin";
pub use tool_call::ToolCall;

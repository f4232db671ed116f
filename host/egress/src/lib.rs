//! The only way out to the network on behalf of a deployment.
//!
//! A [`Client`] checks each request against a permit and the deployment's limits, and puts
//! [`Secrets`] in place of their placeholders. It then checks the addresses that the name resolves
//! to, and connects. What comes back is redacted before anyone sees it. Nothing here spawns a task
//! or pools a connection, so dropping a future closes its socket.
//!
//! Internal to Vivarium: this API changes without notice.

mod body;
mod client;
mod dial;
mod error;
mod exchange;
mod headers;
mod outbound;
mod proxy;
mod secrets;
mod socket;
mod stream;
mod tls;

pub use body::{BodyError, RequestBody, ResponseBody, full_body};
pub use client::Client;
pub use error::{Error, NetworkFault};
pub use exchange::Timeouts;
pub use headers::{MAX_FIELD_BYTES, header_map, is_reserved_header};
pub use outbound::{Outbound, check_method};
pub use secrets::{CurrentSecrets, SecretWatch, Secrets};
pub use socket::{Received, Socket, SocketMessage, check_close_frame};

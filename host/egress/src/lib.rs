//! The only way out to the network on behalf of a deployment.
//!
//! A [`Client`] checks each request against a permit and the deployment's limits, and puts
//! [`Secrets`] in place of their placeholders. It then checks the addresses that the name resolves
//! to, and connects. What comes back is redacted before anyone sees it. No task drives a request,
//! so dropping its future closes its socket. A connection whose request has ended is kept for the
//! next one under the same permit.
//!
//! A [`WebConnection`] serves a guest that speaks HTTP on a socket, through the same client. A
//! [`RawConnection`] is TCP that the host does not read, and a [`TlsSession`] is a guest's TLS on it.
//!
//! A [`Poster`] carries the deployment's events to a URL, through the same checks on addresses.
//!
//! Internal to Vivarium: this API changes without notice.

mod body;
mod callback;
mod client;
mod dial;
mod error;
mod exchange;
mod grants;
mod headers;
mod http_connection;
mod outbound;
mod pool;
mod proxy;
mod race;
mod ration;
mod raw;
mod request_body;
mod secrets;
mod socket;
mod stream;
mod tls;
mod tls_session;
mod web;

pub use body::{BodyError, RequestBody, ResponseBody, full_body};
pub use callback::{CallbackReach, OwnAddress, PostAnswer, Poster};
pub use client::{Client, Metering};
pub use dial::Dialer;
pub use error::{Error, NetworkFault};
pub use exchange::Timeouts;
pub use grants::GrantDocument;
pub use headers::{MAX_FIELD_BYTES, header_map, is_reserved_header};
pub use outbound::{Outbound, check_method};
pub use raw::{RawConnection, RawRequest, Reserved, SOCKET_BUFFER_BYTES};
pub use secrets::{CurrentSecrets, SecretWatch, Secrets, StrayWatch, stray_placeholder};
pub use socket::{Received, Socket, SocketMessage, check_close_frame};
pub use tls_session::{TlsFacts, TlsOptions, TlsProgress, TlsSession, Verification};
pub use web::{Reporter, WebConnection};

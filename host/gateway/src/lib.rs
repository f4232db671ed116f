//! The transports: WebSocket, Streamable HTTP and stdio, with blobs and authentication.
//!
//! A [`Gateway`] serves each deployment of a [`Control`](vivarium_control::Control) at
//! `/t/{tenant}/{name}`, and the admin API at `/api`. [`serve_stdio`] serves one deployment to the
//! process that started the host. Both only move text between an agent and a session.
//!
//! Internal to Vivarium: this API changes without notice.

mod accept;
mod api;
mod auth;
mod blob_access;
mod blobs;
mod body;
mod charge;
mod connection;
mod drain;
mod duplex;
mod freshness;
mod health;
mod http;
mod http_sessions;
mod lines;
mod linger;
mod listener;
mod metered;
mod oauth;
mod origin;
mod refusal;
mod router;
mod sendfile;
mod session_table;
mod sse;
mod stateless;
mod stdio;
mod tenant;
mod tls;
mod traces;
mod unauthenticated;
mod unread;
mod unverified;
mod webhook;
mod websocket;
pub use api::{Authenticated, Failure, identified, read_body};
pub use charge::charge_admin;
pub use listener::{Gateway, Shared};
pub use origin::{Exposure, PublicOrigin};
pub use router::{Routes, list_routes};
pub use stdio::serve_stdio;
pub use tls::{Tls, TlsError};

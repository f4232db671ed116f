//! The transports: WebSocket, Streamable HTTP and stdio, with blobs and authentication.
//!
//! A [`Gateway`] serves each deployment of a [`Control`](vivarium_control::Control) at
//! `/t/{tenant}/{name}`, and the admin API at `/api`. [`serve_stdio`] serves one deployment to the
//! process that started the host. Both only move text between an agent and a session.
//!
//! Internal to Vivarium: this API changes without notice.

mod adoption;
mod api;
mod auth;
mod blobs;
mod duplex;

mod gate;
mod health;
mod http;
mod intake;
mod lines;
mod linger;
mod listener;
mod lobby;
mod oauth;
mod origin;
mod parting;
mod refusal;
mod router;
mod sendfile;
mod sessions;
mod sse;
mod stateless;
mod stdio;
mod tenant;
mod tls;
mod traces;
mod unread;
mod unverified;
mod webhook;
mod websocket;

pub use api::{Asker, Failure, identified, read_body};
pub use listener::{Gateway, Shared};
pub use lobby::charge_admin;
pub use origin::{Exposure, PublicOrigin};
pub use router::{Routes, list_routes};
pub use stdio::serve_stdio;
pub use tls::{Tls, TlsError};

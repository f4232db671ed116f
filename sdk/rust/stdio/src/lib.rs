//! Standard input and output for Tokio on WASI, where its own need threads.
//!
//! An rmcp server runs in Vivarium once its transport is this one:
//!
//! ```text
//! - let service = Counter::new().serve(rmcp::transport::stdio()).await?;
//! + let service = Counter::new().serve(vivarium_stdio::stdio()).await?;
//! ```
//!
//! On any other system these are Tokio's own streams, so the same source still builds a native server.

#[cfg(target_os = "wasi")]
mod wasi;

use tokio::io::{AsyncRead, AsyncWrite};
#[cfg(not(target_os = "wasi"))]
use tokio::io::{stdin, stdout};
#[cfg(target_os = "wasi")]
use wasi::{stdin, stdout};

/// The two halves of a transport. Use them inside a Tokio runtime.
pub fn stdio() -> (
    impl AsyncRead + Send + Unpin + 'static,
    impl AsyncWrite + Send + Unpin + 'static,
) {
    (stdin(), stdout())
}

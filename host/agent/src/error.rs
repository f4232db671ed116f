use std::time::Duration;

use vivarium_protocol::{Printable, RpcError, mcpl::Capability};

/// Why a connection or a request failed. It never holds a credential, and is safe to print.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the address cannot be dialled: {0}")]
    Address(String),
    #[error("the token has characters that an HTTP header cannot carry")]
    Token,
    #[error(
        "nothing is listening at {address} (connection refused)\n  Check the port, and that the server is running."
    )]
    ConnectionRefused { address: String },
    #[error("cannot reach {address}: {}", Printable::line(.cause))]
    Unreachable { address: String, cause: String },
    #[error("{address} {} (HTTP 401)", if *.had_token { "refused the token" } else { "needs a token" })]
    Unauthorized { address: String, had_token: bool },
    #[error(
        "there is no endpoint at {address} (HTTP 404)\n  Check the path against the one that the server printed."
    )]
    NotFound { address: String },
    #[error(
        "{address} redirects elsewhere (HTTP {status})\n  Redirects are not followed; dial the final address."
    )]
    Redirected { address: String, status: u16 },
    #[error("{address} answered HTTP {status} {}", Printable::line(.detail))]
    Status {
        address: String,
        status: u16,
        detail: String,
    },
    #[error("{0}")]
    Wish(String),
    #[error("the server will not work under this grant: {}", Printable::line(.0))]
    GrantRefused(String),
    #[error("the capability `{0}` is not in the grant")]
    NotGranted(Capability),
    #[error("{}", Printable::block(&.0.to_string()))]
    Rpc(RpcError),
    #[error("the server did not answer {what} within {after:?}")]
    Timeout { what: String, after: Duration },
    #[error("the server broke the protocol: {}", Printable::line(.0))]
    Protocol(String),
    #[error("the connection ended: {}", Printable::line(.0))]
    Closed(String),
}

impl Error {
    /// Whether dialling again may succeed with nothing changed on our side.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::ConnectionRefused { .. }
            | Self::Unreachable { .. }
            | Self::Timeout { .. }
            | Self::Closed(_) => true,
            Self::Status { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Rpc(error) => error.is_transient(),
            _ => false,
        }
    }
}

/// The innermost cause, which is the telling one, and unlike the outer ones quotes no URL.
pub(crate) fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
}

//! The two ways in which things go wrong: a [`Failure`] is a value, and a [`Fault`] ends a call.

use vivarium_policy::{Denial, LimitReached};

use crate::{ErrorKind, Failure};

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The guest returned an error, or the host refused its result or its commit.
    #[error("{}", .0.message)]
    Failed(Failure),
    #[error("The plugin crashed: {0}")]
    Trap(String),
    #[error(transparent)]
    Limit(#[from] LimitReached),
    #[error(transparent)]
    Stopped(#[from] Stop),
}

/// Why the host ended a call early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("The call was cancelled")]
    Cancelled,
    #[error("The call was stopped because it lost a permission")]
    Revoked,
    #[error("The call was stopped because the host is shutting down")]
    Shutdown,
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }
}

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        Self::new(ErrorKind::Denied, denial)
    }
}

impl From<LimitReached> for Failure {
    fn from(reached: LimitReached) -> Self {
        Self::new(ErrorKind::Limit, reached)
    }
}

impl From<vivarium_store::Error> for Failure {
    fn from(error: vivarium_store::Error) -> Self {
        use vivarium_store::Error;
        match error {
            Error::Conflict => Self::new(ErrorKind::Conflict, format!("conflict: {error}")),
            Error::Limit(_) | Error::Full => Self::new(ErrorKind::Limit, error),
            Error::Invalid(_) => Self::invalid(error),
            Error::Fenced | Error::Busy | Error::Closed | Error::Uncertain => {
                Self::new(ErrorKind::Unavailable, error)
            }
            // These name the host's own files, which are no business of a guest or an agent.
            Error::NewerVersion { .. }
            | Error::Io { .. }
            | Error::Database(_)
            | Error::Unwritable(_)
            | Error::Unreachable(_)
            | Error::Blobs(_) => {
                tracing::error!("{error}");
                Self::new(
                    ErrorKind::Unavailable,
                    "the store failed; the host's log says why",
                )
            }
        }
    }
}

//! Why an operation failed.

use std::fmt::Display;

use vivarium_runtime::DeployError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The principal lacks the right. That is decided before anything is looked up, so it does not
    /// show what exists.
    #[error("this token may not do that")]
    Forbidden,
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// The request is sound, but the ceiling or the operator's rules do not allow it.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Quota(vivarium_policy::LimitReached),
    #[error("{0} already exists")]
    Exists(String),
    /// A [`Precondition`](crate::Precondition) does not hold.
    #[error("{0} has changed since it was read, so nothing was done: read it again")]
    Changed(String),
    #[error("{0} is declared in the host's configuration file, so it can be changed only there")]
    Declared(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "The deployment `{name}` has folders, so it runs only on the machine {machine}. The operator can have the \
         balancer pass status 421 on to that machine, or move it with `vivarium deployment pin`"
    )]
    Elsewhere {
        name: vivarium_policy::Name,
        machine: vivarium_policy::Name,
    },
    /// The store failed. The text may name the host's paths, so it is for the operator alone.
    #[error(transparent)]
    Store(#[from] vivarium_store::Error),
    /// The host itself failed. The text is for the operator alone.
    #[error("{0}")]
    Host(String),
}

impl From<vivarium_runtime::SlowUpload> for Error {
    fn from(slow: vivarium_runtime::SlowUpload) -> Self {
        Self::Unavailable(slow.to_string())
    }
}

impl From<DeployError> for Error {
    fn from(error: DeployError) -> Self {
        match error {
            DeployError::Store(error) => Self::Store(error),
            DeployError::Overlap { .. } => Self::Host(error.to_string()),
            DeployError::Sandbox(cause) if cause.is_transient() => {
                Self::Unavailable(cause.to_string())
            }
            _ => Self::invalid(error),
        }
    }
}

impl Error {
    pub(crate) fn no_deployment(name: &str) -> Self {
        Self::NotFound(format!("deployment `{name:.64}`"))
    }

    /// For a write that has lost its race with other hosts too many times.
    pub(crate) fn contended() -> Self {
        Self::Unavailable("other hosts keep changing the records; try again".into())
    }

    /// Whether the host is stopping, so that background work should end.
    pub(crate) fn is_store_closed(&self) -> bool {
        matches!(self, Self::Store(vivarium_store::Error::Closed))
    }
    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// What any tenant may be told. The rest goes to the log.
    pub fn public(&self) -> String {
        match self {
            Self::Store(
                vivarium_store::Error::Limit(_)
                | vivarium_store::Error::Full
                | vivarium_store::Error::Uncertain,
            ) => self.to_string(),
            Self::Store(_) | Self::Host(_) => {
                tracing::error!("{self}");
                "the host failed; its log says why".into()
            }
            _ => self.to_string(),
        }
    }
}

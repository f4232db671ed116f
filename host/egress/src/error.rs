use std::{error::Error as _, fmt::Display};

use vivarium_policy::{Denial, Destination, LimitReached};

use crate::BodyError;

/// Why a request failed. The message may quote a server, so redact it before showing it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Denied(Box<Denial>),
    #[error(transparent)]
    Limit(#[from] LimitReached),
    #[error("{0}")]
    InvalidUrl(String),
    /// A header, or another part of a message, breaks the rules of its protocol or of the host.
    #[error("{0}")]
    InvalidMessage(String),
    /// A secret cannot be sent in the form that the request asks for.
    #[error("{0}")]
    InvalidSecret(String),
    #[error("The request's body was not finished")]
    UnfinishedBody(BodyError),
    /// The response is in a form in which redaction could miss a secret.
    #[error("{0}")]
    Unredactable(String),
    #[error("{message}")]
    Network {
        fault: NetworkFault,
        message: String,
    },
}

/// What went wrong on the way to a server, or on the way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkFault {
    Dns,
    Unreachable,
    Refused,
    ConnectTimeout,
    ReadTimeout,
    /// The connection ended while it was in use.
    Terminated,
    Certificate,
    Tls,
    /// The environment names a proxy that cannot be used.
    ProxySetting,
    Protocol,
    IncompleteResponse,
    Upgrade,
}

impl Error {
    /// Whether the server may have received the request.
    pub fn may_have_arrived(&self) -> bool {
        use NetworkFault::{IncompleteResponse, Protocol, ReadTimeout, Terminated};
        match self {
            Self::Network { fault, .. } => {
                [IncompleteResponse, Protocol, ReadTimeout, Terminated].contains(fault)
            }
            Self::UnfinishedBody(_) | Self::Unredactable(_) => true,
            _ => false,
        }
    }

    pub(crate) fn no_answer(
        fault: NetworkFault,
        destination: &Destination,
        cause: impl Display,
    ) -> Self {
        let message = format!("No answer from {destination}: {cause}");
        Self::Network { fault, message }
    }

    pub(crate) fn from_hyper(destination: &Destination, error: &hyper::Error) -> Self {
        let fault = if error.is_parse() || error.is_user() {
            NetworkFault::Protocol
        } else if error.is_incomplete_message() {
            NetworkFault::IncompleteResponse
        } else {
            NetworkFault::Terminated
        };
        match error.source() {
            Some(cause) => Self::no_answer(fault, destination, format!("{error}: {cause}")),
            None => Self::no_answer(fault, destination, error),
        }
    }

    pub(crate) fn read_timeout(destination: &Destination) -> Self {
        Self::no_answer(NetworkFault::ReadTimeout, destination, "reading timed out")
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self::Denied(Box::new(denial))
    }
}

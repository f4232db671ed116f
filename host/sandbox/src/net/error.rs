use std::{error::Error, fmt};

use vivarium_policy::{Denial, Destination, Limit, LimitReached};
use wasmtime_wasi_http::Error as Code;

use crate::{Enclosure, ErrorKind, Failure, Level, Secrets};

/// Why a request failed: as a code for `wasi:http`, and in words for everyone else.
#[derive(Debug)]
pub(crate) struct NetError {
    pub code: Code,
    pub failure: Failure,
    pub denial: Option<Box<Denial>>,
}

impl NetError {
    pub fn invalid(code: Code, message: impl ToString) -> Self {
        Self {
            code,
            failure: Failure::invalid(message),
            denial: None,
        }
    }

    pub fn unavailable(code: Code, destination: &Destination, cause: impl fmt::Display) -> Self {
        Self {
            code,
            failure: Failure::new(
                ErrorKind::Unavailable,
                format!("No answer from {destination}: {cause}"),
            ),
            denial: None,
        }
    }

    pub fn broken(destination: &Destination, error: &hyper::Error) -> Self {
        let code = match error {
            _ if error.is_parse() || error.is_user() => Code::HttpProtocolError,
            _ if error.is_incomplete_message() => Code::HttpResponseIncomplete,
            _ => Code::ConnectionTerminated,
        };
        let cause = error
            .source()
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        Self::unavailable(code, destination, format!("{error}{cause}"))
    }

    /// The words may quote a server, so they are redacted too.
    pub fn explain(&self, secrets: &Secrets) -> Failure {
        Failure::new(self.failure.kind, secrets.redact(&self.failure.message))
    }

    /// The same for I/O that belongs to no call, where nothing else would report a denial.
    pub fn report(&self, enclosure: &Enclosure) -> Failure {
        if let Some(denial) = &self.denial {
            enclosure.deny(None, denial);
            enclosure.log(Level::Warning, &self.failure.message);
        }
        self.explain(&enclosure.secrets())
    }
}

impl From<Failure> for NetError {
    fn from(failure: Failure) -> Self {
        let code = match failure.kind {
            ErrorKind::Denied | ErrorKind::Limit => Code::HttpRequestDenied,
            _ => Code::InternalError(Some(failure.message.clone())),
        };
        Self {
            code,
            failure,
            denial: None,
        }
    }
}

impl From<Denial> for NetError {
    fn from(denial: Denial) -> Self {
        Self {
            denial: Some(denial.clone().into()),
            ..Failure::from(denial).into()
        }
    }
}

impl From<LimitReached> for NetError {
    fn from(reached: LimitReached) -> Self {
        let is_open = reached.bound == vivarium_policy::Bound::Limit(Limit::OpenRequests);
        Self {
            code: if is_open {
                Code::ConnectionLimitReached
            } else {
                Code::HttpRequestDenied
            },
            failure: reached.into(),
            denial: None,
        }
    }
}

use std::{fmt, io};

use crate::host::types;
pub use crate::host::types::ErrorKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `?` makes one from any standard error. The agent sees a tool's message.
#[derive(Clone, PartialEq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn into_host(self) -> types::Error {
        types::Error {
            kind: self.kind,
            message: self.message,
        }
    }

    /// A refusal by the host keeps its kind wherever it is in the chain: the host reruns a call on `Conflict`.
    fn from_chain(error: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(refusal) = error.downcast_ref::<types::Error>() {
            return Self::new(refusal.kind, &refusal.message);
        }
        let io_error = error.downcast_ref::<io::Error>();
        if let Some(refusal) =
            io_error.and_then(|error| error.get_ref()?.downcast_ref::<types::Error>())
        {
            return Self::from_chain(refusal);
        }
        let mut this = Self::new(io_error.map_or(ErrorKind::Other, kind_of), error);
        if let Some(cause) = error.source().map(Self::from_chain) {
            if this.kind == ErrorKind::Other {
                this.kind = cause.kind;
            }
            if !this.message.contains(&cause.message) {
                this.message = format!("{}: {}", this.message, cause.message);
            }
        }
        this
    }
}

fn kind_of(error: &io::Error) -> ErrorKind {
    match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::Denied,
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => ErrorKind::Invalid,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            ErrorKind::Limit
        }
        _ => ErrorKind::Other,
    }
}

// `Error` is not itself a `std::error::Error`, or this would overlap `From<T> for T`.
impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::from_chain(&error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

/// Says what was being done when an error happened, or what is missing from an `Option`.
pub trait Context<T> {
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(Into::into)
            .map_err(|error| Error::new(error.kind, format_args!("{what}: {error}")))
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.ok_or_else(|| Error::not_found(what))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_kind_through_io_and_context() {
        let refusal = types::Error {
            kind: ErrorKind::Conflict,
            message: "changed".into(),
        };
        let error = Err::<(), _>(io::Error::other(refusal))
            .context("saving")
            .unwrap_err();
        assert_eq!(error, Error::new(ErrorKind::Conflict, "saving: changed"));
    }

    #[test]
    fn io_errors_map_to_the_nearest_kind() {
        assert_eq!(
            Error::from(io::Error::from(io::ErrorKind::PermissionDenied)).kind(),
            ErrorKind::Denied
        );
        assert_eq!(
            Error::from(io::Error::from(io::ErrorKind::BrokenPipe)).kind(),
            ErrorKind::Other
        );
    }
}

//! Refusing a change to something that is no longer as its sender saw it (RFC 9110 §13).

use serde::Serialize;
use vivarium_protocol::{Digest, json};

use crate::{Error, Result};

/// What must be true of a deployment, a ceiling or the rules for a change to go ahead.
#[derive(Clone, Debug, Default)]
pub enum Precondition {
    #[default]
    None,
    Absent,
    Exists,
    /// The thing has one of these entity tags.
    OneOf(Vec<String>),
}

impl Precondition {
    /// Requires that the thing is as it was when it had this tag, or with no tag that it still does
    /// not exist.
    pub fn unchanged(etag: Option<String>) -> Self {
        etag.map_or(Self::Absent, |etag| Self::OneOf(vec![etag]))
    }

    /// `tags` are those that name the thing as it is now. One that does not exist has none.
    pub(crate) fn require(&self, what: &str, tags: &[String]) -> Result<()> {
        let holds = match self {
            Self::None => true,
            Self::Absent => tags.is_empty(),
            Self::Exists => !tags.is_empty(),
            Self::OneOf(expected) => expected.iter().any(|tag| tags.contains(tag)),
        };
        if holds {
            Ok(())
        } else {
            Err(Error::Changed(what.into()))
        }
    }
}

/// An entity tag, without its quotes. It follows from the value alone, so every host makes the same
/// one.
pub(crate) fn etag_of(value: &impl Serialize) -> String {
    format!(
        "{:.32}",
        Digest::of(json::to_string(value).as_bytes()).to_hex()
    )
}

//! A secret that a plugin asks for, and where in a request it may go.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// A secret as the manifest declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretNeed {
    #[serde(default)]
    pub description: String,
    /// Network rules for where it may be sent.
    #[serde(default)]
    pub to: Vec<String>,
    #[serde(rename = "in", deserialize_with = "one_or_many")]
    pub places: Vec<SecretLocation>,
    /// The environment variable that holds its placeholder, for code that knows nothing of
    /// Vivarium.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<crate::Name>,
    /// Whether an open manifest named no address, so that `to` holds the policy's.
    #[serde(skip)]
    pub(crate) has_policy_hosts: bool,
    /// Whether an open manifest does not mention the secret, so that `places` holds the usual ones.
    #[serde(skip)]
    pub(crate) has_usual_places: bool,
}

/// Where the host may put a secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretLocation {
    /// A header, named in lower case.
    Header(String),
    Path,
    Query(String),
    /// A string in a JSON body or socket message, as a dotted path from the root.
    Json(String),
    /// A field of a form in a body.
    Form(String),
    /// The value is a secret access key, with which the host signs requests as AWS asks.
    SigV4,
    /// The guest holds the value itself.
    Env(String),
}

impl SecretLocation {
    fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text
            .split_once(':')
            .map_or((text, ""), |(kind, name)| (kind, name.trim()));
        match (kind.to_ascii_lowercase().as_str(), name) {
            ("path", "") => Some(Self::Path),
            ("sigv4", "") => Some(Self::SigV4),
            (_, name) if name.is_empty() || name.contains(|c: char| c.is_control() || c == '=') => {
                None
            }
            ("header", name) => Some(Self::Header(name.to_ascii_lowercase())),
            ("query", key) => Some(Self::Query(key.into())),
            ("json", path) => Some(Self::Json(path.into())),
            ("form", field) => Some(Self::Form(field.into())),
            ("env", name) => Some(Self::Env(name.into())),
            _ => None,
        }
    }
}

impl fmt::Display for SecretLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Path => f.write_str("path"),
            Self::Query(key) => write!(f, "query:{key}"),
            Self::Json(path) => write!(f, "json:{path}"),
            Self::Form(field) => write!(f, "form:{field}"),
            Self::SigV4 => f.write_str("sigv4"),
            Self::Env(name) => write!(f, "env:{name}"),
        }
    }
}

impl Serialize for SecretLocation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A place that the operator adds for a secret of an open manifest, written as `NAME=PLACE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretPlacement {
    pub secret: crate::Name,
    pub place: SecretLocation,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "expected NAME=PLACE, where PLACE is header:NAME, path, query:KEY, json:FIELD, form:FIELD, sigv4 or env:NAME"
)]
pub struct InvalidPlacement;

impl FromStr for SecretPlacement {
    type Err = InvalidPlacement;

    fn from_str(text: &str) -> Result<Self, InvalidPlacement> {
        let (secret, place) = text.split_once('=').ok_or(InvalidPlacement)?;
        Ok(Self {
            secret: secret.trim().parse().map_err(|_| InvalidPlacement)?,
            place: SecretLocation::parse(place.trim()).ok_or(InvalidPlacement)?,
        })
    }
}

impl fmt::Display for SecretPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.secret, self.place)
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<SecretLocation>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a place or a list of places")]
    enum Written {
        One(String),
        Many(Vec<String>),
    }
    let texts = match Written::deserialize(deserializer)? {
        Written::One(text) => vec![text],
        Written::Many(texts) => texts,
    };
    let unknown = |text| {
        D::Error::custom(format!(
            "unknown place `{text}`, expected header:NAME, path, query:KEY, json:FIELD, form:FIELD, sigv4 or env:NAME"
        ))
    };
    texts
        .iter()
        .map(|text| SecretLocation::parse(text).ok_or_else(|| unknown(text)))
        .collect()
}

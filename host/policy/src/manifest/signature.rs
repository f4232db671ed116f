//! How a webhook's deliveries are signed, and what tells one delivery from another.

use serde::{Deserialize, Serialize};

use crate::Name;

const BODY: &str = "{body}";
const TIMESTAMP: &str = "{timestamp}";
const ID: &str = "{id}";
const MAX_ID_BYTES: usize = 256;
const MAX_TOLERANCE_SECONDS: u32 = 24 * 3600;

/// An HMAC-SHA-256 in a header. It is pinned as JSON, so a new field must be left out at its
/// default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub secret: Name,
    pub header: String,
    #[serde(default)]
    pub prefix: String,
    #[serde(default)]
    pub encoding: Encoding,
    /// The text that is signed, such as `{id}.{timestamp}.{body}`. None is the body alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    covers: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<DeliveryId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
}

/// Where a delivery says when it was signed, in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Timestamp {
    header: String,
    /// How many seconds that may be from the host's clock, either way.
    #[serde(default = "five_minutes")]
    tolerance: u32,
}

fn five_minutes() -> u32 {
    300
}

/// Where a delivery has the id that its retries share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeliveryId {
    header: String,
}

/// What one delivery's signature covers besides its body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preamble {
    /// The signed bytes that go ahead of the body.
    pub bytes: Vec<u8>,
    pub id: Option<String>,
    /// The times, in milliseconds since 1970, at which the delivery may arrive.
    pub window: Option<std::ops::RangeInclusive<i64>>,
}

impl Signature {
    pub fn covers_id(&self) -> bool {
        self.id.is_some()
    }

    /// Reads what a delivery's signature covers. Returns None if a header that the signature covers
    /// is missing or malformed.
    pub fn preamble<'h>(&self, header: impl Fn(&str) -> Option<&'h str>) -> Option<Preamble> {
        let mut preamble = Preamble::default();
        let mut rest = self.covers.as_deref().unwrap_or(BODY).strip_suffix(BODY)?;
        while let Some(start) = rest.find('{') {
            let (literal, onwards) = rest.split_at(start);
            let (placeholder, after) = onwards.split_at(onwards.find('}')? + 1);
            let value = match placeholder {
                TIMESTAMP => {
                    let timestamp = self.timestamp.as_ref()?;
                    let value = header(&timestamp.header)?;
                    let signed = i64::from(value.parse::<u32>().ok()?);
                    let tolerance = i64::from(timestamp.tolerance);
                    preamble.window =
                        Some((signed - tolerance) * 1000..=(signed + tolerance) * 1000);
                    value
                }
                _ => {
                    let value = header(&self.id.as_ref()?.header)
                        .filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()))?;
                    preamble.id = Some(value.into());
                    value
                }
            };
            // A value with its separator in it could trade bytes with the next, and one signature
            // would fit two deliveries.
            if value.contains(after.chars().next()?) {
                return None;
            }
            preamble.bytes.extend(literal.bytes().chain(value.bytes()));
            rest = after;
        }
        preamble.bytes.extend(rest.bytes());
        Some(preamble)
    }

    /// Refuses a signature that cannot be checked safely. The error is a phrase for the manifest's
    /// author.
    pub(super) fn check(&self) -> Result<(), String> {
        let covers = self.covers.as_deref().unwrap_or(BODY);
        let Some(ahead) = covers.strip_suffix(BODY) else {
            return Err(format!("`covers` must end with {BODY}"));
        };
        for (placeholder, key, is_given) in [
            (TIMESTAMP, "timestamp", self.timestamp.is_some()),
            (ID, "id", self.id.is_some()),
        ] {
            if ahead.matches(placeholder).count() != usize::from(is_given) {
                return Err(format!(
                    "`covers` must have {placeholder} once if `{key}` is given, and otherwise not at all"
                ));
            }
            let is_separator = |next: char| {
                next.is_ascii_punctuation() && next != '{' || next.is_ascii_whitespace()
            };
            if ahead
                .split_once(placeholder)
                .is_some_and(|(_, after)| !after.starts_with(is_separator))
            {
                return Err(format!(
                    "in `covers`, a separator such as a dot must follow {placeholder}"
                ));
            }
        }
        if ahead
            .replace(TIMESTAMP, "")
            .replace(ID, "")
            .contains(['{', '}'])
        {
            return Err(format!(
                "`covers` has braces only in {TIMESTAMP}, {ID} and a last {BODY}"
            ));
        }
        if self
            .timestamp
            .as_ref()
            .is_some_and(|it| !(1..=MAX_TOLERANCE_SECONDS).contains(&it.tolerance))
        {
            return Err(format!(
                "`tolerance` is 1 to {MAX_TOLERANCE_SECONDS} seconds"
            ));
        }
        Ok(())
    }
}

//! Where a delivery has its signature, its time and its id, and what text is signed.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Encoding, SecretEncoding};

const BODY: &str = "{body}";
const TIMESTAMP: &str = "{timestamp}";
const ID: &str = "{id}";
const MAX_ID_BYTES: usize = 256;
/// A sender adds a signature for each secret that it is rotating, which is never this many.
const MAX_SIGNATURES: usize = 32;
const MAX_TOLERANCE_SECONDS: u32 = 24 * 3600;

/// One way of signing, in all its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub header: String,
    pub prefix: String,
    pub encoding: Encoding,
    pub secret_encoding: SecretEncoding,
    /// With a separator the header is a list, and each item that has the prefix is a signature.
    pub(super) separator: Option<char>,
    /// The text that is signed, such as `{id}.{timestamp}.{body}`.
    pub(super) covers: String,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) id: Option<DeliveryId>,
    /// Whether `svix-NAME` stands for a missing header `webhook-NAME`.
    pub(super) takes_svix_headers: bool,
}

/// Where a delivery says when it was signed, counting from 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Timestamp {
    pub header: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    #[serde(default)]
    pub unit: Unit,
    /// How many seconds the time may be from the host's clock, either way.
    #[serde(default = "five_minutes")]
    pub tolerance: u32,
}

pub(super) fn five_minutes() -> u32 {
    300
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    #[default]
    Seconds,
    Milliseconds,
}

impl Unit {
    fn millis(self) -> i64 {
        match self {
            Self::Seconds => 1000,
            Self::Milliseconds => 1,
        }
    }
}

/// Where a delivery has the id that its retries share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DeliveryId {
    Header(String),
    /// The id is this member of the JSON object in the body.
    Json(String),
}

/// What a delivery's headers say of it, before anything has been verified.
pub struct Claim<'h> {
    /// The signatures, still encoded. One of them must be right.
    pub signatures: Vec<&'h str>,
    pub preamble: Preamble,
}

/// What one delivery's signature covers besides its body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preamble {
    /// The signed bytes that go ahead of the body.
    pub bytes: Vec<u8>,
    pub id: Option<String>,
    pub time: Option<SignedTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SignedTime {
    /// When the delivery was signed, in milliseconds since 1970.
    pub at: i64,
    /// How many seconds that may be from the host's clock, either way.
    pub tolerance: u32,
}

impl SignedTime {
    /// The times, in milliseconds since 1970, at which the delivery may arrive.
    pub fn window(self) -> RangeInclusive<i64> {
        let tolerance = i64::from(self.tolerance) * 1000;
        self.at.saturating_sub(tolerance)..=self.at.saturating_add(tolerance)
    }
}

/// Why a delivery's headers cannot be checked. Each variant names a header as the manifest does, and
/// holds nothing that the sender wrote.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableHeader {
    #[error("the header {0} is missing")]
    Missing(String),
    #[error("the header {0} has no time, as a whole number from 1970")]
    Time(String),
    #[error(
        "the id in the header {0} is empty, longer than {MAX_ID_BYTES} bytes, or holds the \
         separator that follows it in the signed text"
    )]
    Id(String),
}

impl Form {
    /// A signature in hex of the body alone, which is all that this header holds.
    pub(super) fn of_body(header: &str) -> Self {
        Self {
            header: header.into(),
            prefix: String::new(),
            encoding: Encoding::Hex,
            secret_encoding: SecretEncoding::Text,
            separator: None,
            covers: BODY.into(),
            timestamp: None,
            id: None,
            takes_svix_headers: false,
        }
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    /// The member of a JSON body that holds the delivery's id, if that is where it is.
    pub fn id_member(&self) -> Option<&str> {
        match &self.id {
            Some(DeliveryId::Json(member)) => Some(member),
            _ => None,
        }
    }

    fn id_header(&self) -> Option<&String> {
        match &self.id {
            Some(DeliveryId::Header(header)) => Some(header),
            _ => None,
        }
    }

    /// Reads a delivery's signatures, and what they cover besides its body.
    pub fn read<'h>(
        &self,
        header: impl Fn(&str) -> Option<&'h str>,
    ) -> Result<Claim<'h>, UnreadableHeader> {
        let header = |name: &String| {
            let svix_name = name.strip_prefix("webhook-");
            let svix_name = svix_name.filter(|_| self.takes_svix_headers);
            header(name)
                .or_else(|| header(&format!("svix-{}", svix_name?)))
                .ok_or_else(|| UnreadableHeader::Missing(name.clone()))
        };
        let signatures = self.items(header(&self.header)?, &self.prefix);

        let (mut time, mut time_text) = (None, "");
        if let Some(timestamp) = &self.timestamp {
            let items = self.items(header(&timestamp.header)?, &timestamp.prefix);
            time_text = items.first().copied().unwrap_or_default();
            let at = Some(time_text)
                .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))
                .and_then(|text| text.parse::<i64>().ok())
                .and_then(|count| count.checked_mul(timestamp.unit.millis()));
            time = Some(SignedTime {
                at: at.ok_or_else(|| UnreadableHeader::Time(timestamp.header.clone()))?,
                tolerance: timestamp.tolerance,
            });
        }

        let mut id = None;
        if let Some(name) = self.id_header() {
            let text = header(name)?;
            // An id with its separator in it could trade bytes with what follows, and one signature
            // would fit two deliveries.
            let follower = self.follower_of(ID);
            if !(1..=MAX_ID_BYTES).contains(&text.len())
                || text.chars().any(|c| Some(c) == follower)
            {
                return Err(UnreadableHeader::Id(name.clone()));
            }
            id = Some(text);
        }
        let preamble = Preamble {
            bytes: self.ahead_of_body(time_text, id.unwrap_or_default()).into(),
            id: id.map(String::from),
            time,
        };
        Ok(Claim {
            signatures,
            preamble,
        })
    }

    /// The headers of a delivery with this id that is signed at `millis` since 1970. `sign` is given
    /// the text that goes ahead of the body, and returns the encoded signature.
    pub fn write(
        &self,
        millis: i64,
        id: &str,
        sign: impl FnOnce(&str) -> String,
    ) -> Vec<(String, String)> {
        let (mut headers, mut list, mut time) = (Vec::new(), String::new(), String::new());
        if let Some(timestamp) = &self.timestamp {
            time = (millis / timestamp.unit.millis()).to_string();
            let item = format!("{}{time}", timestamp.prefix);
            match self.separator {
                Some(separator) if self.holds(timestamp) => list = format!("{item}{separator}"),
                _ => headers.push((timestamp.header.clone(), item)),
            }
        }
        headers.extend(self.id_header().map(|name| (name.clone(), id.into())));
        let signature = sign(&self.ahead_of_body(&time, id));
        let value = format!("{list}{}{signature}", self.prefix);
        headers.push((self.header.clone(), value));
        headers
    }

    /// What follows the prefix in each item of a header that has it.
    fn items<'h>(&self, value: &'h str, prefix: &str) -> Vec<&'h str> {
        let items = value.split(|c| Some(c) == self.separator);
        let values = items.filter_map(|item| item.trim().strip_prefix(prefix));
        values.take(MAX_SIGNATURES).collect()
    }

    /// The time goes in first. It has only digits, while an id could spell a placeholder.
    fn ahead_of_body(&self, time: &str, id: &str) -> String {
        let ahead = self.covers.strip_suffix(BODY).unwrap_or_default();
        ahead.replace(TIMESTAMP, time).replace(ID, id)
    }

    fn follower_of(&self, placeholder: &str) -> Option<char> {
        self.covers.split_once(placeholder)?.1.chars().next()
    }

    /// Whether the time is in the signature's own header.
    fn holds(&self, timestamp: &Timestamp) -> bool {
        timestamp.header.eq_ignore_ascii_case(&self.header)
    }

    /// Refuses a form that cannot be checked safely. The error is a phrase for the manifest's
    /// author.
    pub(in crate::manifest) fn check(&self) -> Result<(), String> {
        self.check_covers()?;
        let is_in_signature =
            |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c) || self.prefix.contains(c);
        if self.separator.is_some_and(is_in_signature) {
            return Err("`separator` must be neither in `prefix` nor in a signature".into());
        }
        let Some(timestamp) = &self.timestamp else {
            return Ok(());
        };
        if self.holds(timestamp) && (self.separator.is_none() || timestamp.prefix.is_empty()) {
            return Err(
                "a time in the signature's own header needs `separator` and `timestamp.prefix`"
                    .into(),
            );
        }
        if !(1..=MAX_TOLERANCE_SECONDS).contains(&timestamp.tolerance) {
            return Err(format!(
                "`tolerance` is 1 to {MAX_TOLERANCE_SECONDS} seconds"
            ));
        }
        Ok(())
    }

    fn check_covers(&self) -> Result<(), String> {
        let Some(ahead) = self.covers.strip_suffix(BODY) else {
            return Err(format!("`covers` must end with {BODY}"));
        };
        for (placeholder, key, is_given) in [
            (TIMESTAMP, "timestamp", self.timestamp.is_some()),
            (ID, "id.header", self.id_header().is_some()),
        ] {
            if ahead.matches(placeholder).count() != usize::from(is_given) {
                return Err(format!(
                    "`covers` must have {placeholder} once if `{key}` is given, and otherwise not at all"
                ));
            }
            let is_separator = |next: char| {
                next.is_ascii_punctuation() && next != '{' || next.is_ascii_whitespace()
            };
            if is_given && !self.follower_of(placeholder).is_some_and(is_separator) {
                return Err(format!(
                    "in `covers`, a separator such as a dot must follow {placeholder}"
                ));
            }
        }
        if self.ahead_of_body("", "").contains(['{', '}']) {
            return Err(format!(
                "`covers` has braces only in {TIMESTAMP}, {ID} and a last {BODY}"
            ));
        }
        Ok(())
    }
}

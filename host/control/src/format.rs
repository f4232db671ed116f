//! How times, sizes and digests are written for people and read from them.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use vivarium_audit::Micros;
use vivarium_protocol::Digest;
use vivarium_store::Millis;

use crate::{Error, Result};

/// Writes a time as RFC 3339 does.
pub(crate) fn show_time(at: Millis) -> String {
    Timestamp::from_millisecond(at)
        .unwrap_or_default()
        .to_string()
}

/// Writes a time to the microsecond, so that times sort and line up as text.
pub(crate) fn show_exact_time(at: Micros) -> String {
    format!("{:.6}", Timestamp::from_microsecond(at).unwrap_or_default())
}

/// Reads an RFC 3339 time, a date in UTC, or an age such as `2h`.
pub(crate) fn read_time(text: &str) -> Result<Micros> {
    let text = text.trim();
    let midnight = || format!("{text}T00:00:00Z").parse().ok();
    let ago = || {
        let span = text.parse::<Span>().ok()?;
        let age: SignedDuration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_sub(age.abs()).ok()
    };
    match text
        .parse::<Timestamp>()
        .ok()
        .or_else(midnight)
        .or_else(ago)
    {
        Some(time) => Ok(time.as_microsecond()),
        None => Err(Error::Invalid(format!(
            "{text:.64} is not a time; write it as 2030-01-31T09:00:00Z, 2030-01-31 or 2h"
        ))),
    }
}

/// Writes a size, rounded for reading.
pub fn show_bytes(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or_default().min(4) {
        0 => format!("{bytes}B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1}{unit}", bytes as f64 / 1024_u64.pow(power) as f64)
        }
    }
}

/// Writes a digest as registries do.
pub fn show_digest(digest: &Digest) -> String {
    format!("sha256:{}", digest.to_hex())
}

/// Reads a digest in the form of registries, or in that of MCPL.
pub(crate) fn read_digest(text: &str) -> Option<Digest> {
    let text = text.trim();
    let (algorithm, hex) = text.split_once(':')?;
    if !algorithm.eq_ignore_ascii_case("sha256") {
        return None;
    }
    let mut bytes = [0; 32];
    match hex::decode_to_slice(hex, &mut bytes) {
        Ok(()) => Some(bytes.into()),
        Err(_) => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_timestamp_a_date_or_an_age_and_never_a_guess() {
        assert_eq!(read_time("1970-01-01T01:00:01+01:00").unwrap(), 1_000_000);
        assert_eq!(read_time(" 1970-01-02\n").unwrap(), 86_400_000_000);
        let age = Timestamp::now().as_microsecond() - read_time("2d").unwrap();
        assert!((172_700..=172_800).contains(&(age / 1_000_000)), "{age}");
        assert!(read_time("1970-01-02T09:00").is_err() && read_time("yesterday").is_err());
    }
}

//! Why a delivery was not let in, and telling the log so at a pace that no stranger can raise.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vivarium_policy::{Encoding, Name, SignedTime, UnreadableHeader};
use vivarium_store::Millis;

use crate::deployment::Context;

/// This many refusals of one kind are logged as they come, and after that one for each [`GAP`].
const BURST: u32 = 5;
const GAP: Duration = Duration::from_secs(60);

/// Why a delivery cannot be taken for its true sender's. No message holds a secret, a signature or
/// any text of the sender's.
#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    #[error("the secret `{0}` is not set")]
    NoSecret(Name),
    #[error("the secret `{0}` is not a key in base64, with or without `whsec_` before it")]
    MalformedSecret(Name),
    #[error(transparent)]
    Header(#[from] UnreadableHeader),
    #[error(
        "the header {header} has no signature of the form `{prefix}{}`",
        match .encoding { Encoding::Hex => "HEX", Encoding::Base64 => "BASE64" }
    )]
    NoSignature {
        header: String,
        prefix: String,
        encoding: Encoding,
    },
    #[error(
        "its signature does not match. Either the sender does not sign with the secret `{0}`, or \
         the delivery was changed on its way"
    )]
    Mismatch(Name),
    #[error(
        "it was signed {seconds} s {} the host's clock, and the tolerance is {tolerance} s",
        if *.is_ahead { "ahead of" } else { "behind" }
    )]
    Clock {
        seconds: u64,
        is_ahead: bool,
        tolerance: u32,
    },
    #[error("its body was too large or too slow to be checked, or broke off")]
    Unread,
    #[error("the webhook's token is missing or wrong")]
    Token,
    #[error("the plugin has no webhook of the name in its address")]
    NoWebhook,
}

impl Unverified {
    pub(super) fn clock(time: SignedTime, now: Millis) -> Self {
        Self::Clock {
            seconds: time.at.abs_diff(now).div_ceil(1000),
            is_ahead: time.at > now,
            tolerance: time.tolerance,
        }
    }
}

/// Paces one deployment's lines about refusals. Each kind has its own allowance, so that a flood of
/// one does not hide another.
#[derive(Default)]
pub(in crate::background) struct RefusalLog(Mutex<HashMap<Discriminant<Unverified>, Allowance>>);

struct Allowance {
    /// When all of the burst will be available again.
    full_at: Instant,
    left_out: u64,
}

impl RefusalLog {
    pub fn log(&self, context: &Context, webhook: Option<&Name>, why: &Unverified) {
        if let Some(line) = self.line(webhook, why, Instant::now()) {
            context.warn(line);
        }
    }

    /// The line to log for a refusal, or None if it is only counted.
    fn line(&self, webhook: Option<&Name>, why: &Unverified, now: Instant) -> Option<String> {
        let mut kinds = self.0.lock();
        let allowance = kinds.entry(discriminant(why)).or_insert(Allowance {
            full_at: now,
            left_out: 0,
        });
        let is_spent = |full_at: Instant| full_at > now + GAP * (BURST - 1);
        if is_spent(allowance.full_at) {
            allowance.left_out += 1;
            return None;
        }
        allowance.full_at = allowance.full_at.max(now) + GAP;

        let mut line = match webhook {
            Some(name) => format!("Refused a delivery to the webhook `{name}`: {why}"),
            None => format!("Refused a delivery: {why}"),
        };
        let left_out = std::mem::take(&mut allowance.left_out);
        if left_out > 0 {
            line += &format!(". Refusals of this kind that were not logged: {left_out}");
        } else if is_spent(allowance.full_at) {
            line += ". More refusals of this kind are logged once a minute";
        }
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_in_the_next_line_that_has_room() {
        let (log, start) = (RefusalLog::default(), Instant::now());
        let line = |after| log.line(None, &Unverified::Token, start + after);
        assert_eq!((0..100).filter_map(|_| line(Duration::ZERO)).count(), 5);
        assert_eq!(line(GAP / 2), None);
        assert!(line(GAP).unwrap().ends_with("not logged: 96"));
        assert_eq!(line(GAP), None);
    }
}

//! What a socket remembers of its failures.

use std::time::Duration;

use tokio::time::Instant;
use vivarium_egress::SocketMessage;
use vivarium_policy::Limit;
use vivarium_protocol::Digest;
use vivarium_sandbox::{ErrorKind, Pace};

use crate::{backoff::backoff, deployment::calls::CallError};

/// A connection that lasts this long, or a rest this long past the pause, ends a run of failures.
const STEADY: Duration = Duration::from_secs(30);
/// A message that fails its handler on this many connections in a row would do so for ever.
const MOST_TRIES: u32 = 3;
/// The limits that waiting does not help with.
const OF_ONE_CALL: [Limit; 4] = [
    Limit::CpuTime,
    Limit::WallTime,
    Limit::Memory,
    Limit::ResultSize,
];

/// Spaces the dials that follow failures and short-lived connections.
pub(super) struct DialBackoff {
    failures: u32,
    pub not_before: Instant,
}

impl DialBackoff {
    pub fn new(now: Instant) -> Self {
        Self {
            failures: 0,
            not_before: now,
        }
    }

    pub fn begin(&mut self, now: Instant) {
        if now > self.not_before + STEADY {
            self.failures = 0;
        }
    }

    /// Notes the end of a connection, or with no lifetime a failed dial.
    pub fn end(&mut self, lifetime: Duration, now: Instant) {
        if lifetime >= STEADY {
            *self = Self::new(now);
        } else {
            self.not_before = now + backoff(self.failures);
            self.failures = self.failures.saturating_add(1);
        }
    }

    /// Holds back a request for a fresh address until the dial may follow, so that the address is
    /// still fresh then.
    pub fn pace(&self, now: Instant) -> Pace {
        Pace {
            failures: 0,
            pause: self.not_before.saturating_duration_since(now),
        }
    }
}

/// The message that failed last, and how often it has.
#[derive(Default)]
pub(super) struct FailingMessage(Option<(Digest, u32)>);

impl FailingMessage {
    /// Notes a failure, and says whether to go on without the message.
    pub fn is_hopeless(&mut self, message: &SocketMessage, error: &CallError) -> bool {
        let CallError::Failed(failure) = error else {
            return false;
        };
        match failure.kind {
            ErrorKind::Invalid => return true,
            ErrorKind::Limit
                if OF_ONE_CALL
                    .iter()
                    .any(|limit| failure.message.contains(limit.meaning())) => {}
            // A full outbox or a busy store is no fault of the message's.
            ErrorKind::Limit | ErrorKind::Conflict | ErrorKind::Unavailable => return false,
            ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Other => {}
        }
        let digest = Digest::of(match message {
            SocketMessage::Text(text) => text.as_bytes(),
            SocketMessage::Binary(bytes) => bytes,
        });
        let tries = self
            .0
            .take()
            .filter(|(known, _)| *known == digest)
            .map_or(1, |(_, tries)| tries.saturating_add(1));
        self.0 = Some((digest, tries));
        tries >= MOST_TRIES
    }
}

#[cfg(test)]
mod tests {
    use vivarium_sandbox::Failure;

    use super::*;

    #[test]
    fn dials_slow_down_until_a_connection_lasts_or_the_plugin_rests() {
        let mut dials = DialBackoff::new(Instant::now());
        let mut pause = |rest: u64, lifetime: u64| {
            let (begun, lifetime) = (
                dials.not_before + Duration::from_secs(rest),
                Duration::from_secs(lifetime),
            );
            dials.begin(begun);
            dials.end(lifetime, begun + lifetime);
            dials.pace(begun + lifetime).pause.as_secs()
        };
        let pauses = [
            pause(0, 0),
            pause(0, 5),
            pause(2, 29),
            pause(0, 30),
            pause(0, 0),
            pause(0, 0),
            pause(31, 0),
        ];
        assert_eq!(pauses, [1, 2, 4, 0, 1, 2, 1]);
    }

    #[test]
    fn only_a_message_that_is_itself_at_fault_is_given_up() {
        let mut failing = FailingMessage::default();
        let mut fail = |text: &str, kind| {
            failing.is_hopeless(
                &SocketMessage::Text(text.into()),
                &CallError::Failed(Failure::new(kind, "no")),
            )
        };
        assert!(fail("a", ErrorKind::Invalid));
        assert_eq!(
            [ErrorKind::Limit; 4].map(|kind| fail("a", kind)),
            [false; 4]
        );
        assert_eq!(
            ["a", "a", "b", "b", "b"].map(|text| fail(text, ErrorKind::Other)),
            [false, false, false, false, true]
        );
    }
}

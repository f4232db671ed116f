//! Time as the host counts it: whole milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Rounds up, so that nothing happens early.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(u64::MAX)
}

pub(crate) fn millis_since_1970(time: SystemTime) -> u64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

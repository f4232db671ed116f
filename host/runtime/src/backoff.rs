//! How long to wait before trying or looking again.

use std::{
    hash::{BuildHasher as _, RandomState},
    time::Duration,
};

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(300);

/// How soon a lease is asked for again, or the store after it has failed.
pub(crate) const LEASE_POLL: Duration = Duration::from_millis(500);
/// The deadline of a wait that is rare or short, and that may have begun with a failed read.
pub(crate) const SLOW_POLL: Duration = Duration::from_secs(30);
/// The deadline of a wait that every idle deployment may be in. The store's changes end such a
/// wait, whoever made them.
pub(crate) const IDLE_POLL: Duration = Duration::from_secs(24 * 3600);

/// The pause after a failure that followed `earlier` others: one second, doubling to five minutes.
pub(crate) fn backoff(earlier: u32) -> Duration {
    LONGEST.min(FIRST * 2u32.pow(earlier.min(16)))
}

/// A random part of `most`, so that rivals do not try again in step.
pub(crate) fn jitter(most: Duration) -> Duration {
    most.mul_f64(RandomState::new().hash_one(()) as f64 / u64::MAX as f64)
}

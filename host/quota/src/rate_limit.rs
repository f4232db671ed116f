//! The limits of one deployment that are rates, such as `call-rate`.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use vivarium_policy::{Limit, LimitReached, Limits};

/// A token bucket that holds one period's worth.
pub struct RateLimit {
    bucket: DefaultDirectRateLimiter,
    reached: LimitReached,
}

impl RateLimit {
    pub fn per_second(limits: &Limits, limit: Limit) -> Self {
        Self::new(limits, limit, Quota::per_second)
    }

    pub fn per_minute(limits: &Limits, limit: Limit) -> Self {
        Self::new(limits, limit, Quota::per_minute)
    }

    fn new(limits: &Limits, limit: Limit, per_period: fn(NonZeroU32) -> Quota) -> Self {
        let rate = u32::try_from(limits.get(limit))
            .ok()
            .and_then(NonZeroU32::new);
        Self {
            bucket: RateLimiter::direct(per_period(rate.unwrap_or(NonZeroU32::MIN))),
            reached: limits.reached(limit),
        }
    }

    /// Takes one token, if there is one.
    pub fn charge(&self) -> Result<(), LimitReached> {
        self.bucket.check().map_err(|_| self.reached)
    }
}

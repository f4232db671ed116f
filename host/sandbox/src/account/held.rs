//! The host's own memory that a tenant's callers and plugins make it hold.
//!
//! Whatever may still be refused is reserved, and fails if the quota has no room. What exists
//! already and must not be lost is owed, which may overdraw the account. Nothing new is reserved
//! until that has been paid back.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use vivarium_policy::{LimitReached, Quota};

use super::Account;

/// How often a buffer that waits for room looks again.
const RETRY: Duration = Duration::from_millis(20);

/// One buffer's part of its tenant's `memory`, until it is dropped.
pub struct Held {
    account: Arc<Account>,
    bytes: u64,
}

impl Held {
    /// [`Self::cover`] counts no buffer of up to this size: the quotas on connections and instances
    /// bound those.
    pub const FREE: usize = 16 << 10;

    /// Grows to cover a buffer of this size. It never shrinks.
    pub fn cover(&mut self, bytes: usize) -> Result<(), LimitReached> {
        if self.try_cover(bytes) {
            Ok(())
        } else {
            Err(self.account.refuse(Quota::Memory))
        }
    }

    /// The same where the lack of room refuses nobody, and so is not counted as a refusal.
    pub fn try_cover(&mut self, bytes: usize) -> bool {
        bytes <= Self::FREE || self.grow_to(bytes)
    }

    /// The same, but it waits for room while there could be any.
    pub async fn cover_within(
        &mut self,
        bytes: usize,
        patience: Duration,
    ) -> Result<(), LimitReached> {
        if self.try_cover(bytes) {
            return Ok(());
        }
        let began = Instant::now();
        while bytes as u64 <= self.account.quota(Quota::Memory)
            && began.elapsed() < patience
            && !self.try_cover(bytes)
        {
            tokio::time::sleep(RETRY).await;
        }
        self.cover(bytes)
    }

    /// Counts these bytes too, even past the quota.
    pub fn owe(&mut self, bytes: usize) {
        if self.account.is_shared() {
            self.account.memory.fetch_add(bytes as u64, Relaxed);
            self.bytes += bytes as u64;
        }
    }

    /// Gives back what a buffer that is now of this size does not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes.saturating_sub(bytes as u64);
        if spare > 0 {
            self.account.free_memory(spare);
            self.bytes -= spare;
        }
    }

    fn grow_to(&mut self, bytes: usize) -> bool {
        let more = (bytes as u64).saturating_sub(self.bytes);
        if more == 0 || !self.account.is_shared() {
            return true;
        }
        let has_room = self.account.try_take_memory(more);
        if has_room {
            self.bytes += more;
        }
        has_room
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl Account {
    /// For a buffer that is still empty.
    pub fn hold(self: &Arc<Self>) -> Held {
        Held {
            account: self.clone(),
            bytes: 0,
        }
    }

    /// For a whole message. None if it is too small to be counted.
    pub fn hold_message(self: &Arc<Self>, bytes: usize) -> Result<Option<Held>, LimitReached> {
        (bytes > Held::FREE)
            .then(|| self.reserve(bytes))
            .transpose()
    }

    /// For something of which there can be many, so that it counts however small it is.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Held, LimitReached> {
        self.try_reserve(bytes)
            .ok_or_else(|| self.refuse(Quota::Memory))
    }

    /// The same where the lack of room refuses nobody.
    pub fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Held> {
        let mut held = self.hold();
        held.grow_to(bytes).then_some(held)
    }

    /// Counts the bytes even past the quota.
    pub fn owe(self: &Arc<Self>, bytes: usize) -> Held {
        let mut held = self.hold();
        held.owe(bytes);
        held
    }

    pub fn is_overdrawn(&self) -> bool {
        self.memory.load(Relaxed) > self.quota(Quota::Memory)
    }
}

//! The memory that a tenant's guests use, and that its callers and plugins make the host hold.
//!
//! Whatever may still be refused is reserved, and fails if the quota has no room. What exists
//! already and must not be lost is owed, which may overdraw the account. Nothing new is reserved
//! until that has been paid back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use vivarium_policy::{LimitReached, Quota};

use crate::{eviction::IdleInstances, quotas::Quotas};

/// How often a buffer that waits for room looks again.
const RETRY: Duration = Duration::from_millis(20);

/// The count for one tenant's `memory` quota.
pub(crate) struct Memory {
    quotas: Arc<Quotas>,
    idle: Arc<IdleInstances>,
    used: AtomicU64,
}

impl Memory {
    pub fn new(quotas: Arc<Quotas>, idle: Arc<IdleInstances>) -> Self {
        Self {
            quotas,
            idle,
            used: 0.into(),
        }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Evicts idle instances if that is what it takes to make room.
    fn try_take(&self, bytes: u64) -> bool {
        while !self.quotas.try_add(Quota::Memory, &self.used, bytes) {
            if bytes > self.quotas.get(Quota::Memory) || !self.idle.evict() {
                return false;
            }
        }
        true
    }
}

/// One buffer's part of its tenant's `memory`, which is counted until this is dropped.
pub struct Held {
    memory: Arc<Memory>,
    bytes: u64,
}

impl Held {
    /// [`Self::cover`] counts no buffer of up to this size: the quotas on connections and instances
    /// bound those.
    pub const FREE: usize = 16 << 10;

    pub(crate) fn new(memory: Arc<Memory>) -> Self {
        Self { memory, bytes: 0 }
    }

    /// Grows to cover a buffer of this size. It never shrinks.
    pub fn cover(&mut self, bytes: usize) -> Result<(), LimitReached> {
        if !self.try_cover(bytes) {
            return Err(self.memory.quotas.refuse(Quota::Memory));
        }
        Ok(())
    }

    /// Like [`Self::cover`], where the lack of room refuses nobody and so is not counted.
    pub fn try_cover(&mut self, bytes: usize) -> bool {
        bytes <= Self::FREE || self.try_grow(bytes.saturating_sub(self.bytes as usize))
    }

    /// Like [`Self::cover`], but waits for room unless the buffer is larger than the whole quota.
    pub async fn cover_within(
        &mut self,
        bytes: usize,
        patience: Duration,
    ) -> Result<(), LimitReached> {
        if self.try_cover(bytes) {
            return Ok(());
        }
        let began = Instant::now();
        while bytes as u64 <= self.memory.quotas.get(Quota::Memory)
            && began.elapsed() < patience
            && !self.try_cover(bytes)
        {
            tokio::time::sleep(RETRY).await;
        }
        self.cover(bytes)
    }

    /// Counts these bytes too, however few they are, if the quota has room for them.
    pub fn grow(&mut self, more: usize) -> Result<(), LimitReached> {
        if !self.try_grow(more) {
            return Err(self.memory.quotas.refuse(Quota::Memory));
        }
        Ok(())
    }

    fn try_grow(&mut self, more: usize) -> bool {
        if more == 0 || !self.memory.quotas.is_shared() {
            return true;
        }
        let has_room = self.memory.try_take(more as u64);
        if has_room {
            self.bytes += more as u64;
        }
        has_room
    }

    /// Counts these bytes too, even past the quota.
    pub fn owe(&mut self, more: usize) {
        if self.memory.quotas.is_shared() {
            self.memory.used.fetch_add(more as u64, Relaxed);
            self.bytes += more as u64;
        }
    }

    /// Gives back what a buffer that is now of this size does not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes.saturating_sub(bytes as u64);
        if spare > 0 {
            self.memory.used.fetch_sub(spare, Relaxed);
            self.bytes -= spare;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

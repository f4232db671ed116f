//! The host memory that incoming messages take, while they arrive and while they wait.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use vivarium_policy::LimitReached;

use super::Account;

/// Bodies whose signatures have yet to be checked may take this much for one tenant, and this much for all.
const TENANT_UNVERIFIED: u64 = 64 << 20;
const HOST_UNVERIFIED: u64 = 1 << 30;

/// One buffer's part of its tenant's `memory`, until it is dropped.
pub struct Held {
    account: Arc<Account>,
    bytes: u64,
}

impl Held {
    /// A message of up to this size is not counted: the limits on connections and queues bound those.
    pub const FREE: usize = 16 << 10;

    /// Grows to cover a buffer of this size. It never shrinks.
    pub fn cover(&mut self, bytes: usize) -> Result<(), LimitReached> {
        if bytes > Self::FREE && bytes as u64 > self.bytes && self.account.is_shared() {
            self.account.take_memory(bytes as u64 - self.bytes)?;
            self.bytes = bytes as u64;
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.account.free_memory(self.bytes);
        }
    }
}

/// The same for a body that anyone may have sent. It has room of its own, so that a stranger spends no quota.
pub struct Unverified {
    account: Arc<Account>,
    /// There is room for one body of this size, however large.
    largest: u64,
    bytes: u64,
}

impl Unverified {
    /// False if there is no room.
    pub fn cover(&mut self, bytes: usize) -> bool {
        let more = if bytes > Held::FREE { (bytes as u64).saturating_sub(self.bytes) } else { 0 };
        self.bytes += more;
        let fits = |(used, most): (&AtomicU64, u64)| used.fetch_add(more, Relaxed) + more <= most.max(self.largest);
        more == 0 || self.rooms().map(fits).filter(|fits| !fits).count() == 0
    }

    fn rooms(&self) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let host = self.account.commons.as_ref().map(|commons| (&commons.unverified, HOST_UNVERIFIED));
        [(&self.account.unverified, TENANT_UNVERIFIED)].into_iter().chain(host)
    }
}

impl Drop for Unverified {
    fn drop(&mut self) {
        for (used, _) in self.rooms() {
            used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

impl Account {
    /// For a buffer that is still empty.
    pub fn hold(self: &Arc<Self>) -> Held {
        Held { account: self.clone(), bytes: 0 }
    }

    /// For a whole message. None if it is not counted.
    pub fn hold_message(self: &Arc<Self>, bytes: usize) -> Result<Option<Held>, LimitReached> {
        let Some(mut held) = (bytes > Held::FREE).then(|| self.hold()) else { return Ok(None) };
        held.cover(bytes).map(|()| Some(held))
    }

    pub fn hold_unverified(self: &Arc<Self>, largest: usize) -> Unverified {
        Unverified { account: self.clone(), largest: largest as u64, bytes: 0 }
    }
}

//! The host memory that webhooks' bodies take until their signatures have been checked.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Account, Held};

/// Bodies whose signatures have yet to be checked may take this much for one tenant, and this much for all.
const TENANT_UNVERIFIED: u64 = 64 << 20;
const HOST_UNVERIFIED: u64 = 1 << 30;

/// The memory of a body that anyone may have sent. It has room of its own, so that a stranger spends no quota.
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
    pub fn hold_unverified(self: &Arc<Self>, largest: usize) -> Unverified {
        Unverified { account: self.clone(), largest: largest as u64, bytes: 0 }
    }
}

//! A tenant's use of the admin API and the console.
//!
//! This is metered apart from the tenant's quotas, so that a tenant that is flooded, or whose
//! `memory` is full, can still be administered. An admin has more room than other members, so that
//! they cannot fill it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{ConnectionSlot, rates::Backlog};

const INTERVAL: Duration = Duration::from_millis(2);
const BURST: Duration = Duration::from_millis(200);
const MAX_CONNECTIONS: u64 = 256;
/// A request is refused while the queue before it is this long.
const MEMBER_QUEUE: Duration = Duration::from_secs(1);
const ADMIN_QUEUE: Duration = Duration::from_secs(5);
/// A request is refused while this many bytes of earlier answers are unread.
const MEMBER_UNREAD: u64 = 16 << 20;
const ADMIN_UNREAD: u64 = 64 << 20;

#[derive(Default)]
pub struct AdminTraffic {
    requests: Backlog,
    connections: Arc<AtomicU64>,
    unread_bytes: Arc<AtomicU64>,
}

/// Counts one answer as unread until it is dropped.
pub struct AdminAnswer {
    unread_bytes: Arc<AtomicU64>,
    bytes: u64,
}

impl AdminTraffic {
    pub fn take_connection(&self) -> Option<ConnectionSlot> {
        let before = self.connections.fetch_add(1, Relaxed);
        let slot = ConnectionSlot::counted_in(self.connections.clone());
        (before < MAX_CONNECTIONS).then_some(slot)
    }

    /// Queues a request, and returns how long it must wait. Returns `None` if the queue is full.
    pub fn enqueue(&self, is_admin: bool) -> Option<Duration> {
        let longest = if is_admin { ADMIN_QUEUE } else { MEMBER_QUEUE };
        if self.requests.owed() >= longest {
            return None;
        }
        Some(self.requests.add(INTERVAL).saturating_sub(BURST))
    }

    pub fn has_room_for_answer(&self, is_admin: bool) -> bool {
        let most = if is_admin {
            ADMIN_UNREAD
        } else {
            MEMBER_UNREAD
        };
        self.unread_bytes.load(Relaxed) < most
    }

    pub fn count_answer(&self, bytes: usize) -> AdminAnswer {
        self.unread_bytes.fetch_add(bytes as u64, Relaxed);
        AdminAnswer {
            unread_bytes: self.unread_bytes.clone(),
            bytes: bytes as u64,
        }
    }
}

impl Drop for AdminAnswer {
    fn drop(&mut self) {
        self.unread_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_waits_for_no_answer_leaves_the_admin_a_short_wait() {
        let traffic = AdminTraffic::default();
        let admitted = (0..100_000).filter_map(|_| traffic.enqueue(false)).count();
        assert!((500..100_000).contains(&admitted), "{admitted}");
        assert!(traffic.enqueue(true).unwrap() < MEMBER_QUEUE);
        assert!(
            (0..100_000)
                .filter_map(|_| traffic.enqueue(true))
                .all(|wait| wait < ADMIN_QUEUE)
        );
    }
}

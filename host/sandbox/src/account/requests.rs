//! The quotas `request-rate` and `connections`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use vivarium_policy::{LimitReached, Quota};

use super::{
    Account,
    backlog::{Backlog, Gauge},
};

/// The most requests that may come at once: few enough to be handled before anybody else notices.
const BURST: u64 = 256;
/// A message counts as one more request for each of these in it.
const BYTES_PER_REQUEST: usize = 16 << 10;
/// Handling a tenant's messages may take one part in this many of the cores, whatever its rate
/// allows.
const EFFORT_SHARE: u32 = 12;
const EFFORT_BURST: Duration = Duration::from_millis(12);
/// About what an HTTP request costs besides the handling of its message.
const HTTP_EFFORT: Duration = Duration::from_micros(20);
/// The admin API is metered apart, so that a tenant's flood does not keep its admin from stopping
/// it.
const ADMIN_INTERVAL: Duration = Duration::from_millis(2);
const ADMIN_BURST: Duration = Duration::from_millis(200);
const ADMIN_CONNECTIONS: u64 = 256;
/// The longest queues that a request joins. An admin's is longer, so that nobody else can fill it.
const ADMIN_QUEUE: Duration = Duration::from_secs(5);
const MEMBER_QUEUE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Traffic {
    pub requests: Backlog,
    pub count: Gauge,
    pub connections: AtomicU64,
    effort: Backlog,
    admin_requests: Backlog,
    admin_connections: AtomicU64,
}

impl Traffic {
    fn admin_wait(&self, is_admin: bool) -> Option<Duration> {
        let has_room =
            self.admin_requests.owed() < if is_admin { ADMIN_QUEUE } else { MEMBER_QUEUE };
        has_room.then(|| {
            self.admin_requests
                .add(ADMIN_INTERVAL)
                .saturating_sub(ADMIN_BURST)
        })
    }
}

/// One of a tenant's connections.
pub struct Seat {
    account: Arc<Account>,
    is_admin: bool,
}

impl Seat {
    pub fn is_of(&self, account: &Arc<Account>) -> bool {
        !self.is_admin && Arc::ptr_eq(&self.account, account)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Traffic {
            connections,
            admin_connections,
            ..
        } = &self.account.traffic;
        if self.is_admin {
            admin_connections
        } else {
            connections
        }
        .fetch_sub(1, Relaxed);
    }
}

impl Account {
    pub fn seat(self: &Arc<Self>) -> Result<Seat, LimitReached> {
        match self.take(Quota::Connections, &self.traffic.connections, 1) {
            true => Ok(Seat {
                account: self.clone(),
                is_admin: false,
            }),
            false => Err(self.refuse(Quota::Connections)),
        }
    }

    pub fn has_seat(&self) -> bool {
        self.traffic.connections.load(Relaxed) < self.quota(Quota::Connections)
    }

    pub fn admin_seat(self: &Arc<Self>) -> Option<Seat> {
        let before = self.traffic.admin_connections.fetch_add(1, Relaxed);
        Some(Seat {
            account: self.clone(),
            is_admin: true,
        })
        .filter(|_| before < ADMIN_CONNECTIONS)
    }

    /// How long a request to the admin API must wait. None if too many wait already.
    pub fn admin_wait(&self, is_admin: bool) -> Option<Duration> {
        self.traffic.admin_wait(is_admin)
    }

    /// The time that requests take at the tenant's rate.
    fn cost(&self, requests: u64) -> Duration {
        Duration::from_nanos(requests * 1_000_000_000 / self.quota(Quota::RequestRate))
    }

    fn burst(&self) -> Duration {
        self.cost(self.quota(Quota::RequestRate).min(BURST) - 1)
    }

    /// Handles a message on a thread that all tenants' connections need. Also returns when to read
    /// the next.
    pub fn attend<T>(&self, handle: impl FnOnce() -> T) -> (T, Option<Instant>) {
        let before = crate::cpu::thread_time();
        let handled = handle();
        (
            handled,
            self.exert(crate::cpu::thread_time().saturating_sub(before)),
        )
    }

    /// Holds back an HTTP request in the same way, since its connection cannot be read more slowly.
    pub async fn pace_http(&self) {
        if let Some(turn) = self.exert(HTTP_EFFORT) {
            tokio::time::sleep_until(turn).await;
        }
    }

    fn exert(&self, time: Duration) -> Option<Instant> {
        let cost = time * EFFORT_SHARE / crate::cpu::cores() as u32;
        let excess = (self.traffic.effort.add(cost) + cost).saturating_sub(EFFORT_BURST);
        (!excess.is_zero()).then(|| Instant::now() + excess)
    }

    /// For a request that can be refused.
    pub fn charge_request(&self) -> Result<(), LimitReached> {
        if self.is_shared() && self.traffic.requests.owed() > self.burst() {
            return Err(self.refuse(Quota::RequestRate));
        }
        self.count_requests(1, 0);
        Ok(())
    }

    /// For requests that have been read. Returns when their connection may be read again, if not at
    /// once.
    pub fn count_requests(&self, requests: usize, bytes: usize) -> Option<Instant> {
        let requests = (requests + bytes / BYTES_PER_REQUEST) as u64;
        if !self.is_shared() || requests == 0 {
            return None;
        }
        self.traffic.count.add(requests);
        let cost = self.cost(requests);
        let excess = (self.traffic.requests.add(cost) + cost).saturating_sub(self.burst());
        (!excess.is_zero()).then(|| Instant::now() + excess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_waits_for_no_answer_leaves_the_admin_a_short_wait() {
        let traffic = Traffic::default();
        let admitted = (0..100_000)
            .filter_map(|_| traffic.admin_wait(false))
            .count();
        assert!((500..100_000).contains(&admitted), "{admitted}");
        assert!(traffic.admin_wait(true).unwrap() < MEMBER_QUEUE);
        assert!(
            (0..100_000)
                .filter_map(|_| traffic.admin_wait(true))
                .all(|wait| wait < ADMIN_QUEUE)
        );
    }
}

//! The quotas `request-rate` and `connections`, and the pace at which a tenant's messages are read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use vivarium_policy::{LimitReached, Quota};

use crate::{
    cores,
    quotas::Quotas,
    rates::{Backlog, Gauge},
    thread_time,
};

/// The most requests that may come at once: few enough to be handled before anybody else notices.
const BURST: u64 = 256;
/// A message counts as one more request each time that it holds this many bytes.
const BYTES_PER_REQUEST: usize = 16 << 10;
/// Handling a tenant's messages may take one part in this many of the cores, whatever its rate
/// allows.
const EFFORT_SHARE: u32 = 12;
const EFFORT_BURST: Duration = Duration::from_millis(12);
/// An HTTP request costs about this much besides the handling of its message.
const HTTP_EFFORT: Duration = Duration::from_micros(20);

/// The requests and connections of a tenant's agents.
pub struct Traffic {
    quotas: Arc<Quotas>,
    requests: Backlog,
    request_rate: Gauge,
    /// The CPU time that handling its messages has taken.
    effort: Backlog,
    connections: Arc<AtomicU64>,
}

/// Counts one of a tenant's connections until it is dropped.
pub struct ConnectionSlot {
    count: Arc<AtomicU64>,
}

impl ConnectionSlot {
    /// The caller has already added the connection to `count`.
    pub(crate) fn counted_in(count: Arc<AtomicU64>) -> Self {
        Self { count }
    }

    pub fn is_of(&self, traffic: &Traffic) -> bool {
        Arc::ptr_eq(&self.count, &traffic.connections)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

impl Traffic {
    pub(crate) fn new(quotas: Arc<Quotas>) -> Self {
        Self {
            quotas,
            requests: Backlog::default(),
            request_rate: Gauge::default(),
            effort: Backlog::default(),
            connections: Arc::default(),
        }
    }

    pub fn take_connection(&self) -> Result<ConnectionSlot, LimitReached> {
        if !self
            .quotas
            .try_add(Quota::Connections, &self.connections, 1)
        {
            return Err(self.quotas.refuse(Quota::Connections));
        }
        Ok(ConnectionSlot::counted_in(self.connections.clone()))
    }

    pub fn has_room_for_connection(&self) -> bool {
        self.connections() < self.quotas.get(Quota::Connections)
    }

    /// Counts a request that has not been read yet, or refuses it if the tenant is over its rate.
    pub fn charge_request(&self) -> Result<(), LimitReached> {
        if self.quotas.is_shared() && self.requests.owed() > self.burst() {
            return Err(self.quotas.refuse(Quota::RequestRate));
        }
        self.count_requests(1, 0);
        Ok(())
    }

    /// Counts requests that have been read. Returns when their connection may be read again, if
    /// not at once.
    pub fn count_requests(&self, requests: usize, bytes: usize) -> Option<Instant> {
        let requests = (requests + bytes / BYTES_PER_REQUEST) as u64;
        if !self.quotas.is_shared() || requests == 0 {
            return None;
        }
        self.request_rate.add(requests);
        charge(&self.requests, self.cost(requests), self.burst())
    }

    /// Handles a message on a thread that all tenants' connections need, and charges the CPU time
    /// that it takes. Also returns when to read the next, if not at once.
    pub fn meter<T>(&self, handle: impl FnOnce() -> T) -> (T, Option<Instant>) {
        let before = thread_time();
        let handled = handle();
        let took = thread_time().saturating_sub(before);
        (handled, self.charge_effort(took))
    }

    /// Holds back an HTTP request of a tenant that is over its share of the CPUs, since the
    /// request's connection cannot be read more slowly.
    pub async fn pace_http(&self) {
        if let Some(turn) = self.charge_effort(HTTP_EFFORT) {
            tokio::time::sleep_until(turn).await;
        }
    }

    pub(crate) fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }

    pub(crate) fn request_rate(&self) -> u64 {
        self.request_rate.per_second()
    }

    pub(crate) fn forgive(&self) {
        self.requests.forgive();
    }

    /// The time that this many requests take at the tenant's rate.
    fn cost(&self, requests: u64) -> Duration {
        Duration::from_nanos(requests * 1_000_000_000 / self.quotas.get(Quota::RequestRate))
    }

    fn burst(&self) -> Duration {
        self.cost(self.quotas.get(Quota::RequestRate).min(BURST) - 1)
    }

    fn charge_effort(&self, time: Duration) -> Option<Instant> {
        charge(
            &self.effort,
            time * EFFORT_SHARE / cores() as u32,
            EFFORT_BURST,
        )
    }
}

/// Adds to a backlog. Returns when it will be back within `burst`, if it is not now.
fn charge(backlog: &Backlog, cost: Duration, burst: Duration) -> Option<Instant> {
    let excess = (backlog.add(cost) + cost).saturating_sub(burst);
    (!excess.is_zero()).then(|| Instant::now() + excess)
}

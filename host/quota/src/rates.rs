//! Rates that can change while in use, and costs that are known only afterwards. `governor` has
//! neither.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const SECOND: u64 = 1_000_000_000;

/// Reads a monotonic clock, in nanoseconds.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// A debt of time, which time pays off.
#[derive(Default)]
pub(crate) struct Backlog {
    paid_at: AtomicU64,
}

impl Backlog {
    pub fn owed(&self) -> Duration {
        Duration::from_nanos(self.paid_at.load(Relaxed).saturating_sub(now()))
    }

    /// Adds to the debt, and returns what was owed before.
    pub fn add(&self, cost: Duration) -> Duration {
        let now = now();
        let later = |paid_at: u64| Some(paid_at.max(now).saturating_add(cost.as_nanos() as u64));
        let paid_at = self
            .paid_at
            .fetch_update(Relaxed, Relaxed, later)
            .unwrap_or(now);
        Duration::from_nanos(paid_at.saturating_sub(now))
    }
    pub fn forgive(&self) {
        self.paid_at.store(0, Relaxed);
    }
}

/// A count, and how fast it grew between the last two readings that were a second or more apart.
#[derive(Default)]
pub(crate) struct Gauge {
    count: AtomicU64,
    last: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    at: u64,
    per_second: u64,
}
impl Gauge {
    pub fn add(&self, amount: u64) {
        self.count.fetch_add(amount, Relaxed);
    }

    pub fn per_second(&self) -> u64 {
        let mut last = self.last.lock();
        let now = now();
        if now - last.at >= SECOND {
            let millis = (now - last.at) / 1_000_000;
            last.per_second = self.count.swap(0, Relaxed) * 1000 / millis;
            last.at = now;
        }
        last.per_second
    }
}

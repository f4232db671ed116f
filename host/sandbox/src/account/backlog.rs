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

/// In nanoseconds.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// A debt of time, which time pays off.
#[derive(Default)]
pub(super) struct Backlog {
    paid_at: AtomicU64,
}

impl Backlog {
    pub fn owed(&self) -> Duration {
        Duration::from_nanos(self.paid_at.load(Relaxed).saturating_sub(now()))
    }

    /// Returns what was owed before.
    pub fn add(&self, cost: Duration) -> Duration {
        let now = now();
        let later = |paid_at: u64| Some(paid_at.max(now).saturating_add(cost.as_nanos() as u64));
        Duration::from_nanos(
            self.paid_at
                .fetch_update(Relaxed, Relaxed, later)
                .unwrap_or(now)
                .saturating_sub(now),
        )
    }

    pub fn forgive(&self) {
        self.paid_at.store(0, Relaxed);
    }
}

/// A count, and how fast it grew between the last two looks that were a second or more apart.
#[derive(Default)]
pub(super) struct Gauge {
    count: AtomicU64,
    /// When, and the rate then.
    look: Mutex<(u64, u64)>,
}

impl Gauge {
    pub fn add(&self, amount: u64) {
        self.count.fetch_add(amount, Relaxed);
    }

    pub fn per_second(&self) -> u64 {
        let mut look = self.look.lock();
        let (now, then) = (now(), look.0);
        if now - then >= SECOND {
            *look = (
                now,
                self.count.swap(0, Relaxed) * 1000 / ((now - then) / 1_000_000),
            );
        }
        look.1
    }
}

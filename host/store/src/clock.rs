//! The database's clock. With SQLite, every host is on one machine and shares that machine's. With
//! PostgreSQL, a host follows the server's by its own monotonic clock, so its wall clock plays no
//! part.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970, UTC.
pub type Millis = i64;

#[derive(Clone, Default)]
pub(crate) struct Clock {
    /// An instant, and the server's time then.
    server: Arc<OnceLock<(Instant, AtomicI64)>>,
    #[cfg(test)]
    shift: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> Millis {
        self.shifted(match self.server.get() {
            Some((start, then)) => after(then.load(Ordering::Relaxed), start.elapsed()),
            None => timestamp(SystemTime::now()),
        })
    }

    /// The server read `time` at some moment since `asked`. The clock moves only as far as that
    /// requires, so a slow answer does it no harm.
    pub fn follow(&self, time: Millis, asked: Instant) {
        let (start, then) = self.server.get_or_init(|| (Instant::now(), time.into()));
        let earliest = time - after(0, start.elapsed());
        let latest = after(earliest, asked.elapsed()) + 1;
        then.store(
            then.load(Ordering::Relaxed).clamp(earliest, latest),
            Ordering::Relaxed,
        );
    }

    /// Only tests shift the time.
    pub fn shifted(&self, time: Millis) -> Millis {
        #[cfg(test)]
        let time = time + self.shift.load(Ordering::SeqCst);
        time
    }

    #[cfg(test)]
    pub fn shift(&self, by: Millis) {
        self.shift.fetch_add(by, Ordering::SeqCst);
    }
}

pub(crate) fn timestamp(time: SystemTime) -> Millis {
    after(0, time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn after(start: Millis, wait: Duration) -> Millis {
    start.saturating_add(wait.as_millis().try_into().unwrap_or(Millis::MAX))
}

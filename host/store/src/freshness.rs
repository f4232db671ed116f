//! How old this host's copy of the tokens, policies and shared sessions is, and so whether it may
//! act on them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, watch};

/// Goes on while the machine is suspended, which `Instant` does not.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// A wait is made of these, so that one which a pause of the process interrupts is not used up by
/// it.
const ROUND: Duration = Duration::from_millis(250);
const ROUNDS_FOR_POSTGRES: u32 = 12;
/// A file is never cut off; its reader is only late.
const ROUNDS_FOR_SQLITE: u32 = 120;

/// A reading of the clock, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs())
    }

    pub fn after(self, time: Duration) -> Self {
        Self(
            self.0
                .saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)),
        )
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("This host cannot read its database, so it cannot tell what is still allowed; try again")]
pub struct Stale;

/// Fresh for ever on a host that has nothing to follow, and so never [confirms](Self::confirm).
pub struct Freshness {
    until: AtomicU64,
    confirmed: watch::Sender<()>,
    wanted: Notify,
    lapsed: Notify,
    rounds: u32,
}

impl Freshness {
    /// This long after a change has committed, every host has applied it or is stale.
    pub const LIFE: Duration = Duration::from_secs(1);

    pub(crate) fn new(is_shared: bool) -> Self {
        Self {
            until: u64::MAX.into(),
            confirmed: watch::Sender::new(()),
            wanted: Notify::new(),
            lapsed: Notify::new(),
            rounds: if is_shared {
                ROUNDS_FOR_POSTGRES
            } else {
                ROUNDS_FOR_SQLITE
            },
        }
    }

    pub fn until(&self) -> Moment {
        Moment(self.until.load(Ordering::Acquire))
    }

    pub fn is_fresh(&self) -> bool {
        let until = self.until();
        until.0 == u64::MAX || Moment::now() < until
    }

    /// Everything that was committed before `began` is now in force on this host.
    pub fn confirm(&self, began: Moment) {
        self.until
            .store(began.after(Self::LIFE).0, Ordering::Release);
        self.confirmed.send_replace(());
    }

    /// Returns at once if the copy is fresh, and otherwise waits a little for a read.
    pub async fn require(&self) -> Result<(), Stale> {
        if self.is_fresh() {
            Ok(())
        } else {
            Box::pin(self.reach(Moment::now())).await
        }
    }

    /// Waits for as long as it takes.
    pub async fn regained(&self) {
        while self.require().await.is_err() {}
    }

    /// Waits for a read that begins after this call, for what another host may have made a moment
    /// ago.
    pub async fn renew(&self) -> Result<(), Stale> {
        self.reach(Moment::now().after(Self::LIFE)).await
    }

    async fn reach(&self, moment: Moment) -> Result<(), Stale> {
        let mut confirmed = self.confirmed.subscribe();
        for _ in 0..self.rounds {
            self.wanted.notify_one();
            if tokio::time::timeout(ROUND, confirmed.wait_for(|()| self.until() > moment))
                .await
                .is_ok()
            {
                return Ok(());
            }
        }
        self.lapsed.notify_waiters();
        Err(Stale)
    }

    /// Resolves when somebody is waiting for a read.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    /// Resolves when a wait for a read next fails.
    pub async fn lapsed(&self) {
        self.lapsed.notified().await;
    }
}

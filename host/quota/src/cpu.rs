//! A tenant's share of the CPUs, and its `cpu` quota.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::{LimitReached, Quota};

use crate::{
    quotas::Quotas,
    rates::{Backlog, Gauge},
};

/// A tenant may spend this much of its quota ahead.
const BURST: Duration = Duration::from_secs(1);
/// A turn takes so many of these permits that only the tenant's share of the cores can run at once.
const PERMITS: usize = 1 << 20;
/// Calls start on I/O threads only while their tenant's guests use under one part in this many of a
/// core.
const INLINE_SHARE: u32 = 4;
const INLINE_BURST: Duration = Duration::from_millis(8);
/// The longest that a tenant which is no longer busy waits to have its calls start inline again.
const MAX_INLINE_BACKLOG: Duration = Duration::from_secs(1);

/// The number of cores that this process may use.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// The CPU time that the calling thread has used.
pub fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// The use of the CPUs by one tenant's guests.
pub struct CpuShare {
    quotas: Arc<Quotas>,
    /// The number of tenants that want a CPU. This is `None` where the host has no tenants.
    contenders: Option<Arc<AtomicUsize>>,
    turns: Semaphore,
    /// The number of this tenant's guests that have a turn or wait for one.
    wanted: AtomicUsize,
    spent: Backlog,
    inline_backlog: Backlog,
    micros: Gauge,
}

/// The right to run a guest for one slice.
pub struct CpuTurn<'a> {
    wanted: &'a AtomicUsize,
    contenders: &'a AtomicUsize,
    /// This is `None` while the turn is awaited.
    permit: Option<SemaphorePermit<'a>>,
}

impl Drop for CpuTurn<'_> {
    fn drop(&mut self) {
        if self.wanted.fetch_sub(1, Relaxed) == 1 {
            self.contenders.fetch_sub(1, Relaxed);
        }
    }
}

impl CpuShare {
    pub(crate) fn new(quotas: Arc<Quotas>, contenders: Option<Arc<AtomicUsize>>) -> Self {
        Self {
            quotas,
            contenders,
            turns: Semaphore::new(PERMITS),
            wanted: 0.into(),
            spent: Backlog::default(),
            inline_backlog: Backlog::default(),
            micros: Gauge::default(),
        }
    }

    /// Waits until the tenant is within its quota, and has fewer guests running than its share of
    /// the cores.
    pub async fn turn(&self) -> Option<CpuTurn<'_>> {
        let contenders = self.contenders.as_deref()?;
        let excess = self.spent.owed().saturating_sub(BURST);
        if !excess.is_zero() {
            tokio::time::sleep(excess).await;
        }
        if self.wanted.fetch_add(1, Relaxed) == 0 {
            contenders.fetch_add(1, Relaxed);
        }
        let mut turn = CpuTurn {
            wanted: &self.wanted,
            contenders,
            permit: None,
        };
        let share = cores().div_ceil(contenders.load(Relaxed).max(1));
        turn.permit = self.turns.acquire_many((PERMITS / share) as u32).await.ok();
        Some(turn)
    }

    /// Counts CPU time that a guest has used.
    pub fn spend(&self, time: Duration) {
        self.micros.add(time.as_micros() as u64);
        let percent = u32::try_from(self.quotas.get(Quota::Cpu)).unwrap_or(u32::MAX);
        self.spent.add(time * 100 / percent);
        if self.inline_backlog.owed() < MAX_INLINE_BACKLOG {
            self.inline_backlog.add(time * INLINE_SHARE);
        }
    }

    /// Whether a call may start on the thread that read it, which other tenants need too.
    pub fn may_start_inline(&self) -> bool {
        !self.quotas.is_shared()
            || (self.inline_backlog.owed() < INLINE_BURST && self.spent.owed() < BURST)
    }

    /// Refuses a new call while the running ones are being held back, or are about to be.
    pub fn admit_call(&self) -> Result<(), LimitReached> {
        if self.quotas.is_shared() && self.spent.owed() > BURST * 9 / 10 {
            return Err(self.quotas.refuse(Quota::Cpu));
        }
        Ok(())
    }

    /// Returns the recent use, in percent of one core.
    pub(crate) fn percent(&self) -> u64 {
        self.micros.per_second() / 10_000
    }

    pub(crate) fn forgive(&self) {
        self.spent.forgive();
    }
}

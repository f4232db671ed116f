//! A tenant's share of the CPUs, and its `cpu` quota.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::{LimitReached, Quota};

use super::{
    Account, Commons,
    backlog::{Backlog, Gauge},
};
use crate::cpu::cores;

/// A tenant may spend this much of its quota ahead.
const BURST: Duration = Duration::from_secs(1);
/// A turn takes the part of this that leaves room for the tenant's share of the cores.
const WHOLE: usize = 1 << 20;
/// Calls start on I/O threads only while their tenant's guests use under one part in this many of a
/// core.
const INLINE_SHARE: u32 = 4;
const INLINE_BURST: Duration = Duration::from_millis(8);
/// The longest that a tenant which has calmed down waits to have them back.
const COOLING: Duration = Duration::from_secs(1);

pub(super) struct Cpu {
    turns: Semaphore,
    wanted: AtomicUsize,
    pub spent: Backlog,
    heat: Backlog,
    pub micros: Gauge,
}

impl Cpu {
    pub fn new() -> Self {
        let (spent, heat, micros) = Default::default();
        Self {
            turns: Semaphore::new(WHOLE),
            wanted: 0.into(),
            spent,
            heat,
            micros,
        }
    }
}

/// The right to run one slice, or the wait for it.
pub(crate) struct Turn<'a> {
    cpu: &'a Cpu,
    commons: &'a Commons,
    permit: Option<SemaphorePermit<'a>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.cpu.wanted.fetch_sub(1, Relaxed) == 1 {
            self.commons.contenders.fetch_sub(1, Relaxed);
        }
    }
}

impl Account {
    /// Waits until the tenant is within its quota, and has fewer guests running than its share of
    /// the cores.
    pub(crate) async fn turn(&self) -> Option<Turn<'_>> {
        let (cpu, commons) = (&self.cpu, self.commons.as_deref()?);
        let excess = cpu.spent.owed().saturating_sub(BURST);
        if !excess.is_zero() {
            tokio::time::sleep(excess).await;
        }
        if cpu.wanted.fetch_add(1, Relaxed) == 0 {
            commons.contenders.fetch_add(1, Relaxed);
        }
        let mut turn = Turn {
            cpu,
            commons,
            permit: None,
        };
        let width = cores().div_ceil(commons.contenders.load(Relaxed).max(1));
        turn.permit = cpu.turns.acquire_many((WHOLE / width) as u32).await.ok();
        Some(turn)
    }

    pub(crate) fn spend(&self, time: Duration) {
        let cpu = &self.cpu;
        cpu.micros.add(time.as_micros() as u64);
        cpu.spent
            .add(time * 100 / u32::try_from(self.quota(Quota::Cpu)).unwrap_or(u32::MAX));
        if cpu.heat.owed() < COOLING {
            cpu.heat.add(time * INLINE_SHARE);
        }
    }

    pub(crate) fn may_start_inline(&self) -> bool {
        !self.is_shared() || self.cpu.heat.owed() < INLINE_BURST && self.cpu.spent.owed() < BURST
    }

    /// Refuses a new call while the running ones are being held back, or are about to be.
    pub(crate) fn require_cpu(&self) -> Result<(), LimitReached> {
        match self.is_shared() && self.cpu.spent.owed() > BURST * 9 / 10 {
            true => Err(self.refuse(Quota::Cpu)),
            false => Ok(()),
        }
    }
}

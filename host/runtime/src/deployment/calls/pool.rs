//! A deployment's instances, and the queue for them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::{Environment, Limit, LimitReached, Limits};
use vivarium_quota::{Account, Evictable};
use vivarium_sandbox::{Instance, Program};

/// An instance is dropped after one to two of these periods without a call.
const IDLE: Duration = Duration::from_secs(15);
/// A full queue in which no call has ended for this long is not waited for.
const STALL: Duration = Duration::from_millis(250);

pub(crate) struct Pool {
    width: AtomicUsize,
    max_width: usize,
    max_queued: usize,
    full: LimitReached,
    /// Ordinary calls pass this gate first, so that no more than `width` of them are ahead of an
    /// urgent one.
    ordinary: Semaphore,
    running: Semaphore,
    admitted: AtomicUsize,
    ended: AtomicU64,
    /// The value of `ended` at which the queue was last found not to move.
    stalled_at: AtomicU64,
    idle: Arc<Mutex<Idle>>,
}

#[derive(Default)]
struct Idle {
    /// The least recently used comes first. Each has the reaper's round in which it was put back.
    instances: Vec<(Box<Instance>, u64)>,
    round: u64,
    has_reaper: bool,
    keeps_none: bool,
}

/// A place in the queue, until the call ends.
pub(crate) struct Admission<'a>(&'a Pool);

/// The right to run one instance.
pub(crate) struct Slot<'a> {
    _running: Option<SemaphorePermit<'a>>,
    _ordinary: Option<SemaphorePermit<'a>>,
}

impl Pool {
    pub fn new(concurrency: usize, limits: &Limits) -> Self {
        let width = concurrency.min(limits.size(Limit::Instances));
        Self {
            width: AtomicUsize::new(width),
            max_width: limits.size(Limit::Instances),
            max_queued: limits.size(Limit::QueuedCalls),
            full: limits.reached(Limit::QueuedCalls),
            ordinary: Semaphore::new(width),
            running: Semaphore::new(width),
            admitted: AtomicUsize::new(0),
            ended: AtomicU64::new(0),
            stalled_at: AtomicU64::new(u64::MAX),
            idle: Arc::default(),
        }
    }

    pub fn width(&self) -> usize {
        self.width.load(Relaxed)
    }

    fn capacity(&self) -> usize {
        self.width() + self.max_queued
    }

    /// Lowers the number of calls that may run at once, as running ones end.
    pub async fn narrow(&self, concurrency: usize) {
        let excess = self.width().saturating_sub(concurrency);
        for gate in [&self.ordinary, &self.running] {
            if let Ok(permits) = gate.acquire_many(excess as u32).await {
                permits.forget();
            }
        }
        self.width.fetch_sub(excess, Relaxed);
    }

    pub fn widen(&self, concurrency: usize) {
        let lack = concurrency.min(self.max_width).saturating_sub(self.width());
        self.width.fetch_add(lack, Relaxed);
        self.ordinary.add_permits(lack);
        self.running.add_permits(lack);
    }

    /// Waits for the running calls to end, and starts no more until the result is dropped.
    pub async fn pause(&self) -> Option<SemaphorePermit<'_>> {
        self.running.acquire_many(self.width() as u32).await.ok()
    }

    pub fn admit(&self) -> Result<Admission<'_>, LimitReached> {
        let admitted = self.admitted.fetch_update(Relaxed, Relaxed, |count| {
            (count < self.capacity()).then_some(count + 1)
        });
        admitted.map(|_| Admission(self)).map_err(|_| self.full)
    }

    pub fn is_full(&self) -> bool {
        self.admitted.load(Relaxed) >= self.capacity()
    }

    /// Waits for a full queue to have room, for as long as it keeps moving.
    pub async fn room(&self) {
        let (ended, since) = (self.ended.load(Relaxed), tokio::time::Instant::now());
        while self.is_full()
            && self.stalled_at.load(Relaxed) != ended
            && self.ended.load(Relaxed) == ended
        {
            if since.elapsed() > STALL {
                self.stalled_at.store(ended, Relaxed);
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Gives an idle instance that fits. If there is none, it makes room for a new one.
    pub fn take(
        &self,
        _: &Slot<'_>,
        program: &Arc<Program>,
        environment: &Arc<Environment>,
    ) -> Option<Box<Instance>> {
        let mut idle = self.idle.lock();
        let fits = |(instance, _): &(Box<Instance>, u64)| {
            instance.is_of(program) && instance.environment() == environment
        };
        if let Some(index) = idle.instances.iter().rposition(fits) {
            return idle.instances.remove(index).0.wake();
        }
        let excess = idle
            .instances
            .len()
            .saturating_sub(self.running.available_permits());
        idle.instances.drain(..excess);
        None
    }

    pub fn put_back(&self, mut instance: Box<Instance>, account: &Arc<Account>) {
        instance.rest();
        let mut idle = self.idle.lock();
        if idle.keeps_none {
            return;
        }
        let round = idle.round;
        idle.instances.push((instance, round));
        if !std::mem::replace(&mut idle.has_reaper, true) {
            // Eviction takes the account's lock before this one.
            drop(idle);
            let evictable = self.idle.clone();
            let registration = account.allow_eviction(move || {
                let instances = &mut evictable.lock().instances;
                (!instances.is_empty()).then(|| instances.remove(0).0)
            });
            tokio::spawn(reap(self.idle.clone(), registration));
        }
    }

    /// Has every instance dropped when its call ends.
    pub fn keep_none(&self) {
        self.idle.lock().keeps_none = true;
    }

    /// Drops the idle instances, and with them every handle that they held.
    pub fn clear(&self) {
        self.idle.lock().instances.clear();
    }
}

impl Admission<'_> {
    pub async fn slot(&self, is_urgent: bool) -> Slot<'_> {
        let ordinary = if is_urgent {
            None
        } else {
            pass(&self.0.ordinary).await
        };
        Slot {
            _running: pass(&self.0.running).await,
            _ordinary: ordinary,
        }
    }
}

/// The wait is boxed, so that a call which need not wait does not carry its state.
async fn pass(gate: &Semaphore) -> Option<SemaphorePermit<'_>> {
    match gate.try_acquire() {
        Ok(permit) => Some(permit),
        Err(_) => Box::pin(gate.acquire()).await.ok(),
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.admitted.fetch_sub(1, Relaxed);
        self.0.ended.fetch_add(1, Relaxed);
    }
}

async fn reap(idle: Arc<Mutex<Idle>>, _evictable: Evictable) {
    loop {
        tokio::time::sleep(IDLE).await;
        let mut idle = idle.lock();
        let round = idle.round;
        idle.instances.retain(|(_, used)| *used == round);
        idle.round += 1;
        if idle.instances.is_empty() {
            idle.has_reaper = false;
            return;
        }
    }
}

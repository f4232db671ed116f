//! Keeps a busy guest from holding up anything else.
//!
//! A call starts on the thread that read its request, since most end within microseconds. A ticker
//! makes every guest yield each [`TICK`]. At its first yield or wait, a call moves to separate
//! threads, where it takes turns within its deployment's share and its tenant's.
//! The calls of a tenant that has been busy of late start there.

use std::{
    cell::Cell,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
    thread::{self, Thread},
    time::{Duration, Instant},
};

use futures_util::{FutureExt as _, future::BoxFuture, pending, poll};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;
use vivarium_policy::{Limit, LimitReached};
use vivarium_quota::{Account, cores, thread_time};
use wasmtime::{CallHook, CallHookHandler, Engine, StoreContextMut};

use crate::{DeploymentContext, guest::Guest};

const TICK: Duration = Duration::from_millis(2);
/// The ticker outlasts the last guest by this many ticks, so that a stream of calls need not wake
/// it.
const LINGER: u32 = 50;
/// Between requests a server may use one part in this many of a core, for as long as it runs.
const BACKGROUND_SHARE: u32 = 20;
/// How far guest threads stand behind those that serve connections, where there are tenants.
const NICENESS: i32 = 5;

/// The thread that advances the engine's epoch while any guest runs.
pub(crate) struct Ticker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    ticks: AtomicU64,
    guests: AtomicUsize,
    was_used: AtomicBool,
    is_parked: AtomicBool,
    is_dropped: AtomicBool,
}

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let state = Arc::new(TickerState::default());
        let shared = state.clone();
        let thread = thread::Builder::new()
            .name("epoch".into())
            .stack_size(64 * 1024)
            .spawn(move || shared.tick(&engine))?;
        Ok(Self {
            state,
            thread: thread.thread().clone(),
        })
    }

    /// Polls a guest, with the ticker running for as long as that takes.
    fn poll<F: Future>(
        &self,
        guest: Pin<&mut F>,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<F::Output> {
        self.state.guests.fetch_add(1, SeqCst);
        self.state.was_used.store(true, SeqCst);
        if self.state.is_parked.load(SeqCst) {
            self.thread.unpark();
        }
        SLICE_BEGAN.set(self.state.ticks.load(SeqCst));
        let poll = guest.poll(cx);
        self.state.guests.fetch_sub(1, SeqCst);
        poll
    }

    /// Runs a guest within its deployment's share and `cpu-time`. A first slice that is inline
    /// counts only towards its tenant's use.
    pub async fn meter<T>(
        &self,
        context: &DeploymentContext,
        renewal: Option<&AtomicBool>,
        mut guest: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, LimitReached> {
        let mut guest = std::future::poll_fn(|cx| self.poll(guest.as_mut(), cx));
        let account = &context.account;
        let spend = |time: Duration| {
            account.cpu.spend(time);
            context.counters.count_cpu(time);
        };
        let mut used = Duration::ZERO;
        let mut slice = Poll::Pending;
        if IS_INLINE.get() {
            let before = account.is_shared().then(thread_time);
            slice = poll!(&mut guest);
            if let Some(before) = before {
                spend(thread_time().saturating_sub(before));
            }
        }
        let mut has_begun = IS_INLINE.get();
        loop {
            if let Poll::Ready(output) = slice {
                return Ok(output);
            }
            if used > context.limits.time(Limit::CpuTime) {
                return Err(context.limits.reached(Limit::CpuTime));
            }
            let paused = Instant::now();
            if has_begun {
                pending!();
            }
            has_begun = true;
            let _turns = (context.cpu_share.acquire().await, account.cpu.turn().await);
            let before = thread_time();
            slice = poll!(&mut guest);
            if let Some(renewal) = renewal {
                let refund = if renewal.swap(false, SeqCst) {
                    used
                } else {
                    paused.elapsed() / BACKGROUND_SHARE
                };
                used = used.saturating_sub(refund);
            }
            let took = thread_time().saturating_sub(before);
            used += took;
            if account.is_shared() {
                spend(took);
            }
        }
    }
}

impl TickerState {
    fn tick(&self, engine: &Engine) {
        let mut quiet = LINGER;
        while !self.is_dropped.load(SeqCst) {
            let is_busy = self.was_used.swap(false, SeqCst) || self.guests.load(SeqCst) > 0;
            quiet = if is_busy { 0 } else { quiet.saturating_add(1) };
            if quiet < LINGER {
                thread::sleep(TICK);
                engine.increment_epoch();
                self.ticks.fetch_add(1, SeqCst);
                continue;
            }
            self.is_parked.store(true, SeqCst);
            if !self.was_used.load(SeqCst) {
                thread::park();
            }
            self.is_parked.store(false, SeqCst);
        }
    }
}

/// Wasmtime checks the epoch only in loops and on entering a function. This makes a guest yield at
/// a call to the host as well, or a long run of those would escape every time limit.
/// It also stops a guest whose call to the host has buffered more than its tenant has room for.
pub(crate) struct Preemption(pub Arc<Ticker>);

impl CallHookHandler<Guest> for Preemption {
    /// This is not an `async fn`, which would allocate at every crossing. A future of no size does
    /// not.
    fn handle_call_event<'own: 'future, 'store: 'future, 'future>(
        &'own self,
        mut store: StoreContextMut<'store, Guest>,
        event: CallHook,
    ) -> BoxFuture<'future, wasmtime::Result<()>>
    where
        Self: 'future,
    {
        if matches!(event, CallHook::CallingHost)
            && self.0.state.ticks.load(SeqCst) > SLICE_BEGAN.get() + 2
        {
            return Box::pin(tokio::task::yield_now().map(Ok));
        }
        if matches!(event, CallHook::ReturningFromHost)
            && let Err(reached) = store.data_mut().count_buffers()
        {
            return Box::pin(std::future::ready(Err(wasmtime::format_err!("{reached}"))));
        }
        Box::pin(std::future::poll_fn(|_| Poll::Ready(Ok(()))))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        self.thread.unpark();
    }
}

thread_local! {
    static IS_INLINE: Cell<bool> = const { Cell::new(false) };
    /// The tick at which the guest on this thread was last resumed.
    static SLICE_BEGAN: Cell<u64> = const { Cell::new(0) };
}

/// Moves the call to the guest threads, if it is not there yet, before something that may block.
pub(crate) async fn step_aside() {
    if IS_INLINE.get() {
        // No waker is needed: `start` spawns the call, which polls it again.
        pending!();
    }
}

/// Where a call starts.
pub(crate) struct Placement {
    is_inline: bool,
    has_tenants: bool,
}

impl Placement {
    pub fn of(account: &Account) -> Self {
        Self {
            is_inline: account.cpu.may_start_inline(),
            has_tenants: account.is_shared(),
        }
    }
}

/// Polls a call once, here, if it may be, and finishes it on the guest threads if that was not
/// enough.
pub(crate) async fn start<T: Send + 'static>(
    placement: Placement,
    mut call: Pin<Box<impl Future<Output = T> + Send + 'static>>,
) -> T {
    if placement.is_inline {
        IS_INLINE.set(true);
        let first = poll!(&mut call);
        IS_INLINE.set(false);
        if let Poll::Ready(output) = first {
            return output;
        }
    }
    match AbortOnDropHandle::new(guest_threads(placement.has_tenants).spawn(call)).await {
        Ok(output) => output,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

fn guest_threads(has_tenants: bool) -> &'static Runtime {
    static THREADS: OnceLock<Runtime> = OnceLock::new();
    THREADS.get_or_init(|| {
        // There are more threads than any one share, so that the kernel lets a newcomer in at once.
        // Every poll may last a tick, so new tasks and I/O are looked at after each.
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(cores() * 2 + 1)
            .thread_name("guest")
            .global_queue_interval(1)
            .event_interval(1);
        // Only on Linux is a priority the thread's own.
        if has_tenants && cfg!(target_os = "linux") {
            let own = rustix::process::getpriority_process(None).unwrap_or_default();
            builder.on_thread_start(move || {
                let _ = rustix::process::setpriority_process(None, own + NICENESS);
            });
        }
        builder
            .enable_all()
            .build()
            .expect("the operating system starts threads")
    })
}

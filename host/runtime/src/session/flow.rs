//! Back-pressure: what one way to an agent has yet to send, and what its requests hold while they
//! wait.
//!
//! An agent that does not read has no more of its calls started. The answers of those that have run
//! are kept, and count towards the tenant's `memory` until they are written.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Release, SeqCst},
        },
    },
    time::{Duration, Instant},
};

use futures_util::FutureExt as _;
use tokio::sync::{Mutex, Notify};
use vivarium_policy::{LimitReached, Quota};
use vivarium_protocol::{RpcError, code, jsonrpc::Params};
use vivarium_quota::{Account, Held, parsing_overhead};

/// Calls wait once this many bytes are unsent, or one part in `UNSENT_SHARE` of the quota.
const MOST_UNSENT: u64 = 4 << 20;
const UNSENT_SHARE: u64 = 16;
/// A connection is read more slowly once its requests hold one part in this many of the quota.
const WAITING_SHARE: u64 = 8;
/// Requests that hold no less after this long may be waiting for a message that is behind them.
const STALL: Duration = Duration::from_secs(1);
/// About what a request's task and futures take, and a message's place in its queue.
const REQUEST_OVERHEAD: usize = 8 << 10;
const MESSAGE_OVERHEAD: usize = 256;

pub(crate) fn overloaded(reached: LimitReached) -> RpcError {
    RpcError::new(code::OVERLOADED, reached)
}

/// What a message's parameters take once they have been parsed and copied.
pub(super) fn weight_of(params: Params<'_>) -> usize {
    2 * params.text().len() + parsing_overhead(params.text())
}

pub(crate) struct Flow {
    /// A host with no tenants has no account.
    account: Option<Arc<Account>>,
    /// Whether it carries the answers to many requests, as a WebSocket and stdio do.
    is_duplex: bool,
    unsent: AtomicUsize,
    waiting: AtomicUsize,
    sent: Notify,
}

/// One message's part of its flow and of the quota, until it has been written.
pub(crate) struct Unsent {
    flow: Arc<Flow>,
    bytes: usize,
    _held: Option<Held>,
}

/// One request's part of its flow and of the quota, until it has been answered.
pub(crate) struct RequestMemory {
    flow: Arc<Flow>,
    bytes: usize,
    _held: Held,
}

impl Flow {
    pub fn new(account: Option<Arc<Account>>, is_duplex: bool) -> Arc<Self> {
        Arc::new(Self {
            account,
            is_duplex,
            unsent: 0.into(),
            waiting: 0.into(),
            sent: Notify::new(),
        })
    }

    pub fn account(&self) -> Option<&Arc<Account>> {
        self.account.as_ref()
    }

    /// Counts a message that must not be lost, even past the quota.
    pub fn owe(self: &Arc<Self>, length: usize) -> Unsent {
        let bytes = length + MESSAGE_OVERHEAD;
        self.count(bytes, self.account().map(|account| account.owe(bytes)))
    }

    /// Counts a message that can be done without.
    pub fn reserve(self: &Arc<Self>, length: usize) -> Result<Unsent, LimitReached> {
        let bytes = length + MESSAGE_OVERHEAD;
        Ok(self.count(
            bytes,
            self.account()
                .map(|account| account.reserve(bytes))
                .transpose()?,
        ))
    }

    fn count(self: &Arc<Self>, bytes: usize, held: Option<Held>) -> Unsent {
        self.unsent.fetch_add(bytes, SeqCst);
        Unsent {
            flow: self.clone(),
            bytes,
            _held: held,
        }
    }

    /// Counts a request towards this account. One that `must_pass` does so past the quota, if it is
    /// small.
    pub fn admit(
        self: &Arc<Self>,
        account: &Arc<Account>,
        params: Params<'_>,
        must_pass: bool,
    ) -> Result<Option<RequestMemory>, RpcError> {
        if !account.is_shared() {
            return Ok(None);
        }
        let bytes = REQUEST_OVERHEAD + weight_of(params);
        let held = if must_pass && params.text().len() <= Held::FREE {
            account.owe(bytes)
        } else {
            account.reserve(bytes).map_err(overloaded)?
        };
        self.waiting.fetch_add(bytes, SeqCst);
        Ok(Some(RequestMemory {
            flow: self.clone(),
            bytes,
            _held: held,
        }))
    }

    fn share_of_quota(&self, parts: u64) -> u64 {
        self.account()
            .map_or(u64::MAX, |account| account.quota(Quota::Memory) / parts)
    }

    /// Whether the agent is so far behind that nothing more should be made for it.
    pub fn is_congested(&self) -> bool {
        let unsent = self.unsent.load(SeqCst);
        unsent > Held::FREE
            && (unsent as u64 > self.share_of_quota(UNSENT_SHARE).min(MOST_UNSENT)
                || self.account().is_some_and(|account| account.is_overdrawn()))
    }

    /// Resolves once it is not congested.
    pub async fn drained(&self) {
        while self.is_congested() {
            // The wait is boxed, so that a call which need not wait does not carry its state.
            let sent = Box::pin(self.sent.notified());
            if self.is_congested() {
                sent.await;
            }
        }
    }

    /// Whether it carries many requests, and their answers would pile up behind what it has yet to
    /// send.
    pub fn holds_up_calls(&self) -> bool {
        self.is_duplex && self.is_congested()
    }

    /// Gives None where each request has its own way to the agent, on which nothing is ahead of it.
    pub fn position<'a>(&'a self, queue: &'a CallQueue) -> Option<QueuePosition<'a>> {
        self.is_duplex.then(|| QueuePosition {
            flow: self,
            queue,
            has_come: AtomicBool::new(false),
        })
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if self.flow.unsent.fetch_sub(self.bytes, SeqCst) > Held::FREE {
            self.flow.sent.notify_waiters();
        }
    }
}

impl Drop for RequestMemory {
    fn drop(&mut self) {
        self.flow.waiting.fetch_sub(self.bytes, SeqCst);
    }
}

/// Where a session's calls wait, in their order, for the agent to read.
#[derive(Default)]
pub(crate) struct CallQueue {
    calls: Mutex<()>,
    /// This is shared by each call that holds or waits for `calls`.
    queued: Arc<()>,
    /// Reads have a queue apart, so that they do not wait behind a call that waits for an instance.
    reads: Mutex<()>,
}

/// One call's place in its session's [`CallQueue`].
pub(crate) struct QueuePosition<'a> {
    flow: &'a Flow,
    queue: &'a CallQueue,
    has_come: AtomicBool,
}

impl QueuePosition<'_> {
    /// Gives what `take` does, at a moment when the agent is keeping up. Until then it holds
    /// nothing that others need.
    pub async fn take<F: Future>(&self, is_urgent: bool, take: impl Fn() -> F) -> F::Output {
        // A call that is running again after a conflict keeps its rivals waiting, so it does not
        // wait itself.
        let is_first = !self.has_come.load(SeqCst);
        // With nobody ahead of it, a call that need not wait takes no place in the queue.
        if Arc::strong_count(&self.queue.queued) == 1
            && !self.flow.is_congested()
            && let Some(taken) = take().now_or_never()
        {
            self.has_come.store(true, Release);
            return taken;
        }
        let _in_order = if is_first && !is_urgent {
            Some((self.queue.queued.clone(), self.queue.calls.lock().await))
        } else {
            None
        };
        loop {
            let taken = take().await;
            if !is_first || !self.flow.is_congested() {
                self.has_come.store(true, SeqCst);
                return taken;
            }
            drop(taken);
            self.flow.drained().await;
        }
    }

    /// Waits for the turn of work that takes no instance. The session's next such work waits until
    /// the result is dropped.
    pub async fn alone(&self) -> tokio::sync::MutexGuard<'_, ()> {
        let in_order = self.queue.reads.lock().await;
        self.flow.drained().await;
        in_order
    }
}

/// Slows the reading of a connection whose requests hold much, so that they need not be refused.
pub struct Throttle {
    flow: Arc<Flow>,
    /// The least that they have held since they came to hold much, and when.
    lowest: Option<(usize, Instant)>,
}

impl Throttle {
    pub(super) fn new(flow: Arc<Flow>) -> Self {
        Self { flow, lowest: None }
    }

    /// Resolves when the next message should be read. It is safe to cancel.
    pub async fn room(&mut self) {
        loop {
            let waiting = self.flow.waiting.load(SeqCst);
            if waiting as u64 <= self.flow.share_of_quota(WAITING_SHARE) {
                self.lowest = None;
                return;
            }
            match self.lowest {
                Some((lowest, since)) if waiting >= lowest && since.elapsed() > STALL => return,
                Some((lowest, _)) if waiting >= lowest => {}
                _ => self.lowest = Some((waiting, Instant::now())),
            }
            Box::pin(tokio::time::sleep(Duration::from_millis(1))).await;
        }
    }
}

//! The events that have been sent and not yet answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

const FIRST_WIDTH: usize = 16;
pub(super) const MAX_WIDTH: usize = 64;
/// An event that has had no answer for this long has failed.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

/// Widens with each acknowledgement, and shrinks to one event after a failure.
pub(super) struct Window {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    width: usize,
    /// The unanswered events, each with the time at which silence counts as a failure.
    sent: BTreeMap<u64, Instant>,
    /// The events to send again, once nothing else is in flight.
    failed: BTreeSet<u64>,
    failures: u32,
    /// The least pause that the subscriber has asked for.
    least_pause: Duration,
}

/// What the sender should do next.
pub(super) struct Review {
    /// Whether another event may be sent.
    pub is_open: bool,
    pub retry: Option<Retry>,
    /// The time at which to review the window again.
    pub deadline: Option<Instant>,
}

/// Says that events have failed, and must be sent again after a pause.
pub(super) struct Retry {
    /// The number of the first of them.
    pub first: u64,
    pub earlier_failures: u32,
    pub least: Duration,
}

impl State {
    fn is_open(&self) -> bool {
        self.failed.is_empty() && self.sent.len() < self.width
    }
}

impl Window {
    pub fn new() -> Self {
        Self {
            state: Mutex::new(State {
                width: FIRST_WIDTH,
                ..State::default()
            }),
            changed: Notify::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().is_open()
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn sent(&self, seq: u64) {
        self.state.lock().sent.insert(seq, Instant::now() + SILENCE);
    }

    pub fn settled(&self, seq: u64) {
        let mut state = self.state.lock();
        state.sent.remove(&seq);
        state.failed.remove(&seq);
        state.width = MAX_WIDTH.min(state.width + 1);
        state.failures = 0;
        self.changed.notify_one();
    }

    pub fn failed(&self, seq: u64, least_pause: Duration) {
        let mut state = self.state.lock();
        if state.sent.remove(&seq).is_some() {
            state.failed.insert(seq);
            state.least_pause = state.least_pause.max(least_pause);
        }
        self.changed.notify_one();
    }

    /// Counts silence as failure, and drops the settled events from `unsettled`.
    pub fn review(&self, unsettled: &mut BTreeMap<u64, usize>) -> Review {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let overdue = state.sent.extract_if(.., |_, deadline| *deadline <= now);
        state.failed.extend(overdue.map(|(seq, _)| seq));
        unsettled.retain(|seq, _| state.sent.contains_key(seq) || state.failed.contains(seq));
        let mut retry = None;
        if let Some(&first) = state.failed.first()
            && state.sent.is_empty()
        {
            retry = Some(Retry {
                first,
                earlier_failures: state.failures,
                least: std::mem::take(&mut state.least_pause),
            });
            state.width = 1;
            state.failures += 1;
        }
        Review {
            is_open: state.is_open(),
            retry,
            deadline: state.sent.values().min().copied(),
        }
    }

    /// Opens the window again, for the events that failed.
    pub fn forget_failed(&self) {
        self.state.lock().failed.clear();
    }
}

//! The events that have been sent and not yet answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use vivarium_store::Event;

use crate::backoff::backoff;

const FIRST_WIDTH: usize = 16;
pub(super) const MAX_WIDTH: usize = 64;
/// An event that has had no answer for this long has failed.
const SILENCE: Duration = Duration::from_secs(30);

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
}

/// What the sender should do next.
pub(super) struct Review {
    /// Whether another event may be sent.
    pub is_open: bool,
    /// The pause after which the failed events must be sent again.
    pub retry: Option<Duration>,
    /// The time at which to review the window again.
    pub deadline: Option<Instant>,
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

    pub fn answered(&self, seq: u64, is_settled: bool) {
        let mut state = self.state.lock();
        let was_in_flight = state.sent.remove(&seq).is_some();
        if is_settled {
            state.failed.remove(&seq);
            state.width = MAX_WIDTH.min(state.width + 1);
            state.failures = 0;
        } else if was_in_flight {
            state.failed.insert(seq);
        }
        self.changed.notify_one();
    }

    /// Counts silence as failure, and drops the settled events from `unsettled`.
    pub fn review(&self, unsettled: &mut BTreeMap<u64, Event>) -> Review {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let overdue = state.sent.extract_if(.., |_, deadline| *deadline <= now);
        state.failed.extend(overdue.map(|(seq, _)| seq));
        unsettled.retain(|seq, _| state.sent.contains_key(seq) || state.failed.contains(seq));
        let mut retry = None;
        if !state.failed.is_empty() && state.sent.is_empty() {
            retry = Some(backoff(state.failures).min(SILENCE));
            state.width = 1;
            state.failures += 1;
        }
        Review {
            is_open: state.is_open(),
            retry,
            deadline: state.sent.values().min().copied(),
        }
    }

    /// Takes the events that failed and have had no late answer.
    pub fn take_failed(&self) -> BTreeSet<u64> {
        std::mem::take(&mut self.state.lock().failed)
    }
}

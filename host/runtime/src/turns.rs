//! Keeps `concurrency = 1` true across machines, for the calls whose overlap could be seen.
//!
//! Optimistic commits order all others. A call is stopped before its first outside effect or early
//! commit, waits for the store's turn, and runs again with it. A handler that needed the turn last
//! time takes it at the start.
//!
//! At any concurrency, a call that keeps conflicting takes the turn too, or a slow host would
//! always lose to a fast one.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use vivarium_policy::{Limit, Offer};
use vivarium_store::Turn;

use crate::{Deployment, backoff::jitter, dispatch::CallError};

const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);
/// Without the turn.
const MOST_ATTEMPTS: u32 = 8;
const MOST_REMEMBERED: usize = 256;

/// The handlers whose last call needed the turn.
#[derive(Default)]
pub(crate) struct Habits(Mutex<HashSet<Box<str>>>);

/// What one call knows of turns, across its attempts.
pub(crate) struct Need<'a> {
    handler: &'a str,
    was_stopped: bool,
    attempts: u32,
}

impl<'a> Need<'a> {
    pub fn of(handler: &'a str) -> Self {
        Self {
            handler,
            was_stopped: false,
            attempts: 0,
        }
    }
}

impl Deployment {
    /// One with folders runs on one machine, where those are locked instead.
    pub(crate) fn takes_turns(&self, offer: &Offer) -> bool {
        self.scope.is_shared() && offer.policy().folders.is_empty()
    }

    /// Waits for the turn if the call is known to need it. The caller has its slot, so that whoever
    /// has the turn can run.
    pub(crate) async fn turn_for(&self, need: &Need<'_>) -> Result<Option<Turn>, CallError> {
        if !need.was_stopped
            && need.attempts < MOST_ATTEMPTS
            && !self.habits.0.lock().contains(need.handler)
        {
            return Ok(None);
        }
        let waiting = async {
            let (mut turn, mut pause) = (self.scope.queue_up().await?, FIRST_POLL);
            while !turn.has_come().await? {
                tokio::time::sleep(jitter(pause)).await;
                pause = LAST_POLL.min(pause * 2);
            }
            Ok::<_, vivarium_store::Error>(Some(turn))
        };
        let waited = tokio::time::timeout(self.limits().time(Limit::WallTime), waiting).await;
        let turn =
            waited.map_err(|_| CallError::Overloaded(self.limits().reached(Limit::WallTime)))?;
        turn.map_err(|error| CallError::Failed(error.into()))
    }

    /// Learns from an attempt. True if it was stopped for want of the turn.
    pub(crate) fn lacked_turn(&self, need: &mut Need<'_>, call: &vivarium_sandbox::Call) -> bool {
        let mut habits = self.habits.0.lock();
        if call.wants.turn && habits.len() < MOST_REMEMBERED {
            habits.insert(need.handler.into());
        } else if call.can_run_again() {
            habits.remove(need.handler);
        }
        need.attempts += 1;
        need.was_stopped |= call.wants.turn;
        call.wants.turn
    }
}

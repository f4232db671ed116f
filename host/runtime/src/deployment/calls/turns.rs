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
use vivarium_policy::Limit;
use vivarium_sandbox::Call;
use vivarium_store::{Scope, Turn};

use super::CallError;
use crate::{backoff::jitter, deployment::Context};

const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);
/// How often a call is attempted before it takes the turn.
const MOST_ATTEMPTS: u32 = 8;
const MOST_REMEMBERED: usize = 256;

/// Remembers the handlers whose last call needed the turn.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashSet<Box<str>>>);

/// What one call knows of turns, across its attempts.
pub(super) struct TurnHistory<'a> {
    handler: &'a str,
    was_stopped: bool,
    attempts: u32,
}

impl<'a> TurnHistory<'a> {
    pub fn new(handler: &'a str) -> Self {
        Self {
            handler,
            was_stopped: false,
            attempts: 0,
        }
    }
}

impl Turns {
    /// Waits for the turn if the call is known to need it. The caller has its slot already, so that
    /// whoever has the turn can run.
    pub async fn take_if_needed(
        &self,
        context: &Context,
        history: &TurnHistory<'_>,
    ) -> Result<Option<Turn>, CallError> {
        if !history.was_stopped
            && history.attempts < MOST_ATTEMPTS
            && !self.0.lock().contains(history.handler)
        {
            return Ok(None);
        }
        let limits = &context.limits;
        match tokio::time::timeout(limits.time(Limit::WallTime), wait(&context.scope)).await {
            Ok(Ok(turn)) => Ok(Some(turn)),
            Ok(Err(error)) => Err(CallError::Failed(error.into())),
            Err(_) => Err(CallError::Overloaded(limits.reached(Limit::WallTime))),
        }
    }

    /// Learns from an attempt. Gives true if it was stopped for want of the turn.
    pub fn note_attempt(&self, history: &mut TurnHistory<'_>, call: &Call) -> bool {
        let mut handlers = self.0.lock();
        if call.wants.turn && handlers.len() < MOST_REMEMBERED {
            handlers.insert(history.handler.into());
        } else if call.can_run_again() {
            handlers.remove(history.handler);
        }
        history.attempts += 1;
        history.was_stopped |= call.wants.turn;
        call.wants.turn
    }
}

async fn wait(scope: &Scope) -> vivarium_store::Result<Turn> {
    let mut turn = scope.queue_up().await?;
    let mut pause = FIRST_POLL;
    while !turn.has_come().await? {
        tokio::time::sleep(jitter(pause)).await;
        pause = LAST_POLL.min(pause * 2);
    }
    Ok(turn)
}

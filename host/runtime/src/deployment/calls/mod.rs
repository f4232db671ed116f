//! The life of a call into a guest: admit, queue, run, commit, and run again if that is safe and
//! needed.

mod attempt;
mod error;
mod folder_lock;
mod options;
mod pool;
mod turns;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vivarium_policy::Limit;
use vivarium_protocol::json::Object;
use vivarium_sandbox::{ErrorKind, Failure, Stop};
use vivarium_store::CallEntry;

use self::{
    attempt::FailedAttempt,
    pool::Pool,
    turns::{TurnHistory, Turns},
};
pub(crate) use self::{error::CallError, options::CallOptions};
use super::Context;
use crate::{
    audit::{AuditSpan, Audited, Verdict},
    backoff::jitter,
};

/// How often a call runs again because its commit was fenced off, as by a grant that changed just
/// then.
const MOST_REGRANTS: u32 = 4;
/// The longest pause between the attempts of a call that keeps conflicting.
const CONFLICT_PAUSE: Duration = Duration::from_millis(3);

/// Runs the calls of one deployment.
pub(crate) struct Dispatcher {
    context: Arc<Context>,
    pub pool: Pool,
    /// A call holds this lock while it runs again after a conflict, so that rivals take turns.
    contended: tokio::sync::Mutex<()>,
    turns: Turns,
    /// What an agent last said of its model, for calls that belong to no session.
    background_model: Mutex<Option<Arc<Object>>>,
}

impl Dispatcher {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        let concurrency = context.release().offer.manifest().concurrency;
        Arc::new(Self {
            context: context.clone(),
            pool: Pool::new(concurrency.get().into(), &context.limits),
            contended: tokio::sync::Mutex::default(),
            turns: Turns::default(),
            background_model: Mutex::default(),
        })
    }

    pub fn set_background_model(&self, model: Arc<Object>) {
        *self.background_model.lock() = Some(model);
    }

    /// Waits while the queue is full and moving, so that a source of calls slows down instead of
    /// having them refused.
    pub async fn room(&self) {
        if self.pool.is_full() {
            let _ = self.context.release().loaded().await;
            self.pool.room().await;
        }
    }

    /// Runs a call and commits it. Do not drop the future: cancel the call's token, so that its I/O
    /// is waited for.
    pub async fn call<E: Audited>(
        &self,
        options: CallOptions<'_>,
        entry: E,
    ) -> Result<E::Output, CallError> {
        self.call_checked(&options, &Arc::new(entry), |_| Ok(()))
            .await
    }

    /// Runs a call like [`Self::call`], but commits nothing unless `check` accepts its answer.
    pub async fn call_checked<E: Audited>(
        &self,
        options: &CallOptions<'_>,
        entry: &Arc<E>,
        check: impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, CallError> {
        let _counted = self.context.shutdown.count_call();
        let actor = options.agent.map(Arc::as_ref);
        let mut span = AuditSpan::begin(
            &self.context,
            E::ACTION,
            entry.name(),
            actor,
            options.parent,
        );
        let outcome = self.persist(options, &span.entry(), entry, &check).await;
        span.end(outcome.as_ref().map_or_else(Verdict::from, |_| Verdict::Ok));
        outcome
    }

    /// Attempts a call until it commits, or cannot be run again.
    async fn persist<E: Audited>(
        &self,
        options: &CallOptions<'_>,
        audit: &Arc<CallEntry>,
        entry: &Arc<E>,
        check: &impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, CallError> {
        if self.context.shutdown.refuses_calls() {
            return Err(Stop::Shutdown.into());
        }
        let admission = self.pool.admit().map_err(CallError::Overloaded)?;
        let mut history = TurnHistory::new(entry.name());
        let (mut contention, mut regrants) = (None, 0);
        loop {
            let grants = options.background.as_ref().map(|work| work.grants());
            let version = grants.map(|grants| grants.version());
            let attempt = self.attempt(options, audit, &admission, &mut history, entry, check);
            let error = match attempt.await {
                Ok(output) => return Ok(output),
                Err(FailedAttempt::Final(error)) => return Err(error),
                Err(FailedAttempt::Repeatable(error)) => error,
            };
            match (&error, grants) {
                // The new permit may still allow the call.
                (CallError::Stopped(Stop::Revoked), _) => {}
                (CallError::Fenced, Some(grants)) if regrants < MOST_REGRANTS => {
                    regrants += 1;
                    let caught_up = Box::pin(grants.catch_up()).await;
                    if caught_up.is_err() || version == Some(grants.version()) {
                        return Err(error);
                    }
                }
                (CallError::Fenced, None) if regrants < MOST_REGRANTS => regrants += 1,
                (CallError::Failed(failure), _) if failure.kind == ErrorKind::Conflict => {
                    let Some((_, since)) = &contention else {
                        contention = Some((self.contended.lock().await, Instant::now()));
                        continue;
                    };
                    if since.elapsed() > self.context.limits.time(Limit::WallTime) {
                        return Err(error);
                    }
                    // No call on this host can be the rival now, so another host most likely is.
                    Box::pin(tokio::time::sleep(jitter(CONFLICT_PAUSE))).await;
                }
                _ => return Err(error),
            }
        }
    }
}

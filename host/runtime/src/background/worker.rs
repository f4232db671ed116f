//! One feature set's background work, for as long as this host holds the lease and the set is
//! enabled.

use std::{
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt as _, future::join_all, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Handler, HandlerKind, Name};
use vivarium_sandbox::{CallId, Pace, exports::Start};
use vivarium_store::{ChangeTopic, Due, Job, JobKind, Lease};

use super::{CombinedGrants, CommitTerms, requests, sockets, timers};
use crate::{
    audit::Audited,
    backoff::{IDLE_POLL, LEASE_POLL, backoff},
    deployment::{
        Context,
        calls::{CallError, Dispatcher},
    },
};

/// The pause after a call that was interrupted through no fault of the plugin's.
pub(super) const INTERRUPTED: Duration = Duration::from_millis(100);

pub(super) struct Worker {
    pub context: Arc<Context>,
    pub dispatcher: Arc<Dispatcher>,
    pub grants: Arc<CombinedGrants>,
    pub lease: Lease,
    feature_set: Option<Name>,
    /// Keeps the ids of its calls apart from those of another data folder, whose jobs have the same
    /// numbers.
    salt: u64,
    /// Cancelling this stops the worker's calls, and cancels the three tokens below.
    ended: CancellationToken,
    started: CancellationToken,
    /// Once this is cancelled no new work begins, and when the rest has ended the worker has
    /// `left`.
    leaving: CancellationToken,
    left: CancellationToken,
}

impl Worker {
    pub async fn new(
        context: &Arc<Context>,
        dispatcher: &Arc<Dispatcher>,
        grants: &Arc<CombinedGrants>,
        feature_set: &Option<Name>,
        lease: &Lease,
    ) -> vivarium_store::Result<Arc<Self>> {
        let fresh = RandomState::new().hash_one(()).to_le_bytes();
        let salt = context.scope.keep("call-ids", &fresh).await?;
        let ended = context.shutdown.halted().child_token();
        Ok(Arc::new(Self {
            context: context.clone(),
            dispatcher: dispatcher.clone(),
            grants: grants.clone(),
            lease: lease.clone(),
            feature_set: feature_set.clone(),
            salt: u64::from_le_bytes(salt.try_into().unwrap_or_default()),
            started: ended.child_token(),
            leaving: ended.child_token(),
            left: ended.child_token(),
            ended,
        }))
    }

    pub fn start(self: &Arc<Self>, fires_timers: bool) {
        let this = self.clone();
        tokio::spawn(async move {
            let timers = async {
                if fires_timers {
                    Box::pin(timers::run(&this)).await;
                }
            };
            // Most of these end at once, and a boxed one then gives its memory back.
            tokio::join!(
                Box::pin(this.run_start_handlers()),
                timers,
                Box::pin(requests::run(&this)),
                Box::pin(sockets::run(&this)),
                this.end_if_cut_off()
            );
            this.left.cancel();
        });
    }

    /// Resolves once the `start` handlers have had their first go.
    pub async fn started(&self) {
        self.started.cancelled().await;
    }

    /// Begins no more work, and resolves when the rest has ended.
    pub async fn leave(&self) {
        self.leaving.cancel();
        self.left.cancelled().await;
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// A host that cannot reach the database is about to lose its lease unawares, and its sockets
    /// must go first.
    async fn end_if_cut_off(&self) {
        let scope = &self.context.scope;
        if !scope.is_shared() || self.handlers(HandlerKind::Socket).is_empty() {
            return;
        }
        tokio::select! {
            () = self.over() => {}
            () = scope.freshness().lapsed() => {
                self.end();
                self.grants.doubt();
            }
        }
    }

    pub fn owns(&self, job: &Job) -> bool {
        self.feature_set.as_deref().unwrap_or_default() == job.feature_set
    }

    pub fn handlers(&self, kind: HandlerKind) -> Vec<Handler> {
        let release = self.context.release();
        let handlers = release.surface.handlers(kind);
        let own = handlers.filter(|handler| handler.feature_set == self.feature_set);
        own.cloned().collect()
    }

    /// Runs a call whose commit needs the lease, and consumes or reschedules `job`. The `pace`
    /// holds back a call that hears of a failure and wants to try again at once.
    pub async fn call<E: Audited>(
        &self,
        entry: E,
        job: Option<(&Job, Option<Due>)>,
        pace: Pace,
    ) -> Result<E::Output, CallError> {
        let commit = CommitTerms {
            lease: Some(&self.lease),
            job,
            webhook: None,
            pace,
        };
        let feature_set = self.feature_set.as_ref();
        let mut options = self.grants.call_options(feature_set, &self.ended, commit);
        if let Some((job, _)) = job {
            options.id = CallId::Job {
                salt: self.salt,
                id: job.id,
                firing: job.firing,
            };
        }
        self.dispatcher.call(options, entry).await
    }

    /// Resolves when no new work should begin.
    pub async fn over(&self) {
        tokio::select! {
            () = self.leaving.cancelled() => {}
            () = self.context.shutdown.draining.cancelled() => {}
        }
    }

    pub fn is_over(&self) -> bool {
        self.leaving.is_cancelled() || self.context.shutdown.draining.is_cancelled()
    }

    /// Waits for this long. Gives false if the worker's time is over first.
    pub async fn pause(&self, duration: Duration) -> bool {
        tokio::time::timeout(duration, self.over()).await.is_err()
    }

    /// Logs a failure of the plugin's, and returns how long to back off. Gives None if the call was
    /// only interrupted.
    pub fn report(&self, what: &str, error: &CallError, earlier: u32) -> Option<Duration> {
        if matches!(
            error,
            CallError::Stopped(_) | CallError::Fenced | CallError::Denied(_)
        ) {
            // The lease may be gone, and then the work must not be tried again and again.
            self.grants.doubt();
            return None;
        }
        let pause = backoff(earlier);
        self.context.warn(format_args!(
            "{what} failed, and will be tried again in {} s: {error}",
            pause.as_secs()
        ));
        Some(pause)
    }

    async fn run_start_handlers(&self) {
        let handlers = self.handlers(HandlerKind::Start);
        let first = join_all(handlers.iter().map(|handler| self.call_start(handler))).await;
        self.started.cancel();
        let outcomes = handlers.iter().zip(first);
        join_all(outcomes.map(|(handler, outcome)| self.retry_start(handler, outcome))).await;
    }

    async fn call_start(&self, handler: &Handler) -> Result<(), CallError> {
        let handler = handler.name.clone();
        self.call(Start { handler }, None, Pace::default()).await
    }

    async fn retry_start(&self, handler: &Handler, mut outcome: Result<(), CallError>) {
        let mut failures = 0;
        while let Err(error) = &outcome {
            let what = format!("The start handler `{}`", handler.name);
            let pause = self.report(&what, error, failures);
            failures += u32::from(pause.is_some());
            if !self.pause(pause.unwrap_or(INTERRUPTED)).await {
                return;
            }
            outcome = self.call_start(handler).await;
        }
    }

    /// Runs this feature set's jobs of one kind as they fall due, `width` at a time, until the
    /// worker's time is over. `run` must consume or reschedule the job; if it fails, the job is
    /// postponed.
    pub async fn work_through<F>(&self, kind: JobKind, width: usize, run: impl Fn(Job) -> F)
    where
        F: Future<Output = Result<(), CallError>>,
    {
        let scope = &self.context.scope;
        let feature_sets = [self.feature_set.as_deref().unwrap_or_default()];
        let mut changes = scope.changes(&[ChangeTopic::Jobs]);
        let (mut running, mut ids) = (FuturesUnordered::new(), Vec::new());
        loop {
            let mut wait = IDLE_POLL;
            if ids.len() < width {
                let most = width - ids.len();
                match scope.jobs(kind, &feature_sets, &ids, most).await {
                    Ok(jobs) => {
                        // Sleeps are monotonic, but the store counts a jump of the clock as a
                        // change.
                        wait = jobs.next.map_or(wait, |next| next.min(wait));
                        for job in jobs.due {
                            ids.push(job.id);
                            // Even an empty set holds the memory for one future, so each is boxed.
                            running.push(Box::pin(self.see_to(job.clone(), run(job))));
                        }
                    }
                    Err(error) => {
                        self.context
                            .warn(format_args!("Cannot read the waiting jobs: {error}"));
                        wait = LEASE_POLL;
                    }
                }
            }
            tokio::select! {
                biased;
                () = self.over() => break,
                Some(id) = running.next() => ids.retain(|running| *running != id),
                _ = changes.changed() => {}
                () = tokio::time::sleep(wait) => {}
            }
        }
        running.count().await;
    }

    async fn see_to(&self, job: Job, run: impl Future<Output = Result<(), CallError>>) -> i64 {
        let Err(error) = run.await else { return job.id };
        let pause = self.report(&format!("The job `{}`", job.name), &error, job.attempts);
        let is_postponed = match pause {
            Some(pause) => self.context.scope.postpone(&job, pause).await.is_ok(),
            None => false,
        };
        if !is_postponed {
            self.pause(pause.unwrap_or(INTERRUPTED)).await;
        }
        job.id
    }
}

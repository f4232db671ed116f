use std::{
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt as _, future::join_all, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Handler, HandlerKind, Name, Permit};
use vivarium_sandbox::{Call, CallId, Pace, exports::Start};
use vivarium_store::{Due, Fence, Job, JobKind, Lease};

use super::{Background, IDLE_POLL, LEASE_POLL};
use crate::{
    Deployment,
    backoff::backoff,
    dispatch::{CallError, Order},
};

/// The pause after a call that was interrupted through no fault of the plugin's.
pub(super) const INTERRUPTED: Duration = Duration::from_millis(100);

/// One feature set's background work, for as long as this host holds the lease and the set is
/// enabled.
pub(super) struct Shift {
    pub deployment: Arc<Deployment>,
    pub feature_set: Option<Name>,
    pub lease: Lease,
    /// Keeps the ids of its calls apart from those of another data folder, whose jobs have the same
    /// numbers.
    salt: u64,
    /// Stops its calls too.
    pub ended: CancellationToken,
    pub started: CancellationToken,
    /// No new work begins, and once the rest has ended it has `left`.
    pub leaving: CancellationToken,
    pub left: CancellationToken,
}

/// What makes a background call's commit count only while the work is still this host's to do.
pub(crate) struct Duty<'a> {
    pub(super) background: &'a Background,
    pub(super) lease: Option<&'a Lease>,
    /// The job that the commit consumes, and when it is next due.
    pub(super) job: Option<(&'a Job, Option<Due>)>,
    pub(super) webhook: Option<&'a Name>,
    pub(super) pace: Pace,
}

impl Duty<'_> {
    /// Whether some subscriber wants this work.
    pub fn is_wanted(&self, permit: &Permit) -> bool {
        !permit.capabilities().is_empty()
            && self.webhook.is_none_or(|name| permit.has_webhook(name))
    }

    pub fn begin(&self, call: &mut Call) {
        self.fence(call);
        call.pace = self.pace;
        if let Some((job, next)) = self.job {
            call.transaction.settle_job(job, next);
        }
    }

    pub fn fence(&self, call: &mut Call) {
        call.transaction.fence(Fence {
            lease: self.lease.cloned(),
            subscribers_version: Some(self.background.version()),
        });
    }
}

impl Background {
    pub fn order<'a>(
        &'a self,
        feature_set: Option<&'a Name>,
        cancel: &'a CancellationToken,
        lease: Option<&'a Lease>,
        job: Option<(&'a Job, Option<Due>)>,
    ) -> Order<'a> {
        let caller = job.and_then(|(job, _)| job.owner.clone().map(Arc::new));
        let duty = Some(Duty {
            background: self,
            lease,
            job,
            webhook: None,
            pace: Pace::default(),
        });
        Order {
            caller,
            duty,
            ..Order::new(&self.authority, feature_set, cancel)
        }
    }
}

impl Shift {
    pub async fn start(
        deployment: Arc<Deployment>,
        feature_set: Option<Name>,
        lease: Lease,
    ) -> vivarium_store::Result<Arc<Self>> {
        let salt = deployment
            .scope
            .keep("call-ids", &RandomState::new().hash_one(()).to_le_bytes())
            .await?;
        let salt = u64::from_le_bytes(salt.try_into().unwrap_or_default());
        let ended = deployment.halted.child_token();
        let [started, leaving, left] = [(); 3].map(|()| ended.child_token());
        let shift = Arc::new(Self {
            deployment,
            feature_set,
            lease,
            salt,
            started,
            leaving,
            left,
            ended,
        });
        shift.discard_socket_commands().await?;
        let running = shift.clone();
        tokio::spawn(async move {
            // Boxed, since most of these end at once, and then give their room back.
            tokio::join!(
                Box::pin(running.run_start_handlers()),
                Box::pin(running.run_timers()),
                Box::pin(running.run_requests()),
                Box::pin(running.run_sockets()),
                running.end_if_cut_off()
            );
            running.left.cancel();
        });
        Ok(shift)
    }

    /// A host that cannot reach the database is about to lose its lease unawares, and its sockets
    /// must go first.
    async fn end_if_cut_off(&self) {
        let scope = &self.deployment.scope;
        if !scope.is_shared() || self.handlers(HandlerKind::Socket).is_empty() {
            return;
        }
        tokio::select! {
            () = self.over() => {}
            () = scope.freshness().lapsed() => {
                self.ended.cancel();
                self.deployment.background.stale.notify_one();
            }
        }
    }

    pub fn handlers(&self, kind: HandlerKind) -> Vec<Handler> {
        let release = self.deployment.release();
        release
            .surface
            .handlers(kind)
            .filter(|handler| handler.feature_set == self.feature_set)
            .cloned()
            .collect()
    }

    /// An order whose commit needs the lease, and consumes or reschedules `job`.
    pub fn order<'a>(&'a self, job: Option<(&'a Job, Option<Due>)>) -> Order<'a> {
        self.paced_order(job, Pace::default())
    }

    /// The same, for a call that hears of a failure and may want to try again at once.
    pub fn paced_order<'a>(&'a self, job: Option<(&'a Job, Option<Due>)>, pace: Pace) -> Order<'a> {
        let order = self.deployment.background.order(
            self.feature_set.as_ref(),
            &self.ended,
            Some(&self.lease),
            job,
        );
        let id = job.map_or(order.id, |(job, _)| CallId::Job {
            salt: self.salt,
            id: job.id,
            firing: job.firing,
        });
        Order {
            id,
            duty: order.duty.map(|duty| Duty { pace, ..duty }),
            ..order
        }
    }

    /// Resolves when no new work should begin.
    pub async fn over(&self) {
        tokio::select! {
            () = self.leaving.cancelled() => {}
            () = self.deployment.draining.cancelled() => {}
        }
    }

    pub fn is_over(&self) -> bool {
        self.leaving.is_cancelled() || self.deployment.draining.is_cancelled()
    }

    /// Waits. False means that the shift is over.
    pub async fn pause(&self, duration: Duration) -> bool {
        tokio::time::timeout(duration, self.over()).await.is_err()
    }

    /// Logs a failure of the plugin's, and returns how long to back off. None if it was only
    /// interrupted.
    pub fn blame(&self, what: &str, error: &CallError, earlier: u32) -> Option<Duration> {
        if matches!(
            error,
            CallError::Stopped(_) | CallError::Fenced | CallError::Denied(_)
        ) {
            // The lease may be gone, and then the work must not be tried again and again.
            self.deployment.background.stale.notify_one();
            return None;
        }
        let pause = backoff(earlier);
        self.deployment.warn(format_args!(
            "{what} failed, and will be tried again in {} s: {error}",
            pause.as_secs()
        ));
        Some(pause)
    }

    async fn run_start_handlers(&self) {
        let handlers = self.handlers(HandlerKind::Start);
        let start = |handler: &Handler| {
            self.deployment.call(
                self.order(None),
                Start {
                    handler: handler.name.clone(),
                },
            )
        };
        let first = join_all(handlers.iter().map(start)).await;
        self.started.cancel();
        let retries = handlers
            .iter()
            .zip(first)
            .map(|(handler, mut outcome)| async move {
                let mut failures = 0;
                while let Err(error) = &outcome {
                    let pause = self.blame(
                        &format!("The start handler `{}`", handler.name),
                        error,
                        failures,
                    );
                    failures += u32::from(pause.is_some());
                    if !self.pause(pause.unwrap_or(INTERRUPTED)).await {
                        return;
                    }
                    outcome = start(handler).await;
                }
            });
        join_all(retries).await;
    }

    /// Runs this feature set's jobs of one kind as they fall due, `width` at a time, until the
    /// shift is over. `run` must consume or reschedule the job; if it fails, the job is postponed.
    pub async fn work_through<F>(&self, kind: JobKind, width: usize, run: impl Fn(Job) -> F)
    where
        F: Future<Output = Result<(), CallError>>,
    {
        let scope = &self.deployment.scope;
        let feature_sets = [self.feature_set.as_deref().unwrap_or_default()];
        let (mut changes, mut running, mut ids) =
            (scope.changes(), FuturesUnordered::new(), Vec::new());
        loop {
            let mut wait = IDLE_POLL;
            if ids.len() < width {
                match scope
                    .jobs(kind, &feature_sets, &ids, width - ids.len())
                    .await
                {
                    Ok(jobs) => {
                        // Sleeps are monotonic, but the store counts a jump of the clock as a
                        // change.
                        wait = jobs.next.map_or(wait, |next| next.min(wait));
                        ids.extend(jobs.due.iter().map(|job| job.id));
                        // Boxed, since even an empty set holds the room for one.
                        running.extend(
                            jobs.due
                                .into_iter()
                                .map(|job| Box::pin(self.see_to(job.clone(), run(job)))),
                        );
                    }
                    Err(error) => {
                        self.deployment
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
        match self.blame(&format!("The job `{}`", job.name), &error, job.attempts) {
            Some(pause) if self.deployment.scope.postpone(&job, pause).await.is_ok() => {}
            pause => drop(self.pause(pause.unwrap_or(INTERRUPTED)).await),
        }
        job.id
    }
}

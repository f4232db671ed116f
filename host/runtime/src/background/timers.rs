use std::sync::Arc;

use vivarium_policy::HandlerKind;
use vivarium_sandbox::{Failure, TimerJob, exports::Timer};
use vivarium_store::{Job, JobKind};

use super::{Background, Shift};
use crate::dispatch::CallError;

/// Keeps a burst of timers from filling the queue ahead of agents' calls.
const MOST_AT_ONCE: usize = 16;

impl Background {
    /// Fires a timer, due or not. None if its feature set has no shift here.
    pub async fn fire(&self, job: Job) -> Option<Result<(), CallError>> {
        let is_its = |shift: &&Arc<Shift>| {
            shift.feature_set.as_deref().unwrap_or_default() == job.feature_set
        };
        let shift = self
            .state
            .lock()
            .await
            .shifts
            .values()
            .find(is_its)?
            .clone();
        Some(shift.fire(job).await)
    }
}

impl Shift {
    pub async fn run_timers(&self) {
        if !self.handlers(HandlerKind::Timer).is_empty() && !self.deployment.is_rehearsing() {
            self.work_through(
                JobKind::Timer,
                self.deployment.pool.width().min(MOST_AT_ONCE),
                |job| self.fire(job),
            )
            .await;
        }
    }

    async fn fire(&self, job: Job) -> Result<(), CallError> {
        let timer: TimerJob = serde_json::from_slice(&job.body)
            .map_err(|error| CallError::Failed(Failure::invalid(error)))?;
        let next = timer
            .next(job.due, self.deployment.scope.now())
            .map_err(CallError::Failed)?;
        let entry = Timer {
            handler: timer.handler,
            name: job.name.clone(),
            payload: timer.payload,
            due: job.due,
        };
        self.deployment
            .call(self.order(Some((&job, next))), entry)
            .await
    }
}

//! Firing a plugin's timers as they fall due.

use vivarium_policy::HandlerKind;
use vivarium_sandbox::{Failure, Pace, TimerJob, exports::Timer};
use vivarium_store::{Job, JobKind};

use super::Worker;
use crate::deployment::calls::CallError;

/// Keeps a burst of timers from filling the queue ahead of agents' calls.
const MOST_AT_ONCE: usize = 16;

pub(super) async fn run(worker: &Worker) {
    if !worker.handlers(HandlerKind::Timer).is_empty() {
        let width = worker.dispatcher.pool.width().min(MOST_AT_ONCE);
        worker
            .work_through(JobKind::Timer, width, |job| fire(worker, job))
            .await;
    }
}

pub(super) async fn fire(worker: &Worker, job: Job) -> Result<(), CallError> {
    let timer: TimerJob = serde_json::from_slice(&job.body)
        .map_err(|error| CallError::Failed(Failure::invalid(error)))?;
    let next = timer
        .next(job.due, worker.context.scope.now())
        .map_err(CallError::Failed)?;
    let entry = Timer {
        handler: timer.handler,
        name: job.name.clone(),
        payload: timer.payload,
        due: job.due,
    };
    worker
        .call(entry, Some((&job, next)), Pace::default())
        .await
}

//! HTTP that the host sends for a plugin. The job lasts until the commit of the call that takes its
//! response.

use std::time::Duration;

use vivarium_policy::{HandlerKind, Limit};
use vivarium_quota::Weigh as _;
use vivarium_sandbox::{
    ErrorKind, Failure, HttpRequest, HttpResponse, Pace, RequestJob, exports::Response,
};
use vivarium_store::{ChangeTopic, Job, JobKind, Scope};

use super::{Worker, access::NetworkAccess};
use crate::{
    backoff::{LEASE_POLL, SLOW_POLL, backoff},
    deployment::calls::CallError,
};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) async fn run(worker: &Worker) {
    if worker.handlers(HandlerKind::Response).is_empty() {
        return;
    }
    // A `start` handler often replaces the request that the last host left, which then need not be
    // sent.
    worker.started().await;
    // Long polls must leave room for sockets, and for the requests that calls make themselves.
    let width = worker.context.limits.size(Limit::OpenRequests).div_ceil(2);
    worker
        .work_through(JobKind::Request, width, |job| exchange(worker, job))
        .await;
}

async fn exchange(worker: &Worker, job: Job) -> Result<(), CallError> {
    let account = worker.context.account();
    // The job is held twice as it was stored, and its request once more for each attempt.
    let _request = account
        .hold_message(3 * job.body.len())
        .map_err(CallError::Overloaded)?;
    let stored: RequestJob = serde_json::from_slice(&job.body)
        .map_err(|error| CallError::Failed(Failure::invalid(error)))?;
    let request = HttpRequest {
        method: stored.method,
        url: stored.url,
        headers: stored.headers,
        body: stored.body,
    };
    let timeout = Duration::from_millis(stored.timeout_ms.into());
    let response = tokio::select! {
        biased;
        () = withdrawn(&worker.context.scope, &job) => return Ok(()),
        response = send(worker, request, timeout) => response,
    };
    if worker.is_over() {
        return Ok(());
    }
    let _response = response.as_ref().ok().map(|it| account.owe(it.weight()));
    let pace = pace_after(&response, stored.failures);
    let entry = Response {
        handler: stored.handler,
        name: job.name.clone(),
        payload: stored.payload,
        response,
    };
    worker.call(entry, Some((&job, None)), pace).await
}

/// Waits its turn under the limits on requests, where a call would be refused.
async fn send(
    worker: &Worker,
    request: HttpRequest,
    timeout: Duration,
) -> Result<HttpResponse, Failure> {
    let crowded = [Limit::OpenRequests, Limit::OutboundRate]
        .map(|limit| worker.context.limits.reached(limit).to_string());
    loop {
        match send_once(worker, request.clone(), timeout).await {
            Err(failure)
                if crowded.contains(&failure.message) && worker.pause(LEASE_POLL).await => {}
            outcome => return outcome,
        }
    }
}

async fn send_once(
    worker: &Worker,
    request: HttpRequest,
    timeout: Duration,
) -> Result<HttpResponse, Failure> {
    worker.context.scope.freshness().regained().await;
    let mut access = NetworkAccess::new(worker, &request.url)?;
    let permit = access.permit();
    let fetching = worker.context.sandbox.fetch(&permit, request);
    match access.cover(tokio::time::timeout(timeout, fetching)).await {
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => Err(Failure::new(
            ErrorKind::Unavailable,
            format!("No whole response came within {timeout:?}"),
        )),
        None => Err(Failure::new(
            ErrorKind::Denied,
            "The request was stopped because it lost a permission",
        )),
    }
}

/// Resolves once the job has been cancelled or replaced.
async fn withdrawn(scope: &Scope, job: &Job) {
    let mut changes = scope.changes(&[ChangeTopic::Jobs]);
    while scope.job_exists(job.id).await.unwrap_or(true) {
        let _ = tokio::time::timeout(SLOW_POLL, changes.changed()).await;
    }
}

/// The pace of whatever the handler sends next, after an outcome that followed `earlier` failures
/// in a row.
fn pace_after(response: &Result<HttpResponse, Failure>, earlier: u32) -> Pace {
    let asked = match response {
        Ok(response) if response.status < 400 => return Pace::default(),
        Ok(response) => retry_after(response)
            .unwrap_or_default()
            .min(LONGEST_RETRY_AFTER),
        Err(_) => Duration::ZERO,
    };
    Pace {
        failures: earlier.saturating_add(1),
        pause: backoff(earlier).max(asked),
    }
}

fn retry_after(response: &HttpResponse) -> Option<Duration> {
    let (_, value) = response
        .headers
        .iter()
        .find(|(name, _)| name == "retry-after")?;
    str::from_utf8(value)
        .ok()?
        .parse()
        .ok()
        .map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(status: u16, retry_after: &str, earlier: u32) -> (u32, u64) {
        let headers = vec![("retry-after".into(), retry_after.into())];
        let pace = pace_after(
            &Ok(HttpResponse {
                status,
                headers,
                body: Vec::new(),
            }),
            earlier,
        );
        (pace.failures, pace.pause.as_secs())
    }

    #[test]
    fn the_pause_grows_with_failures_heeds_the_server_and_ends_with_a_success() {
        assert_eq!(
            [pace(500, "", 0), pace(401, "soon", 3), pace(503, "1", 40)],
            [(1, 1), (4, 8), (41, 300)]
        );
        assert_eq!(
            [pace(429, "90", 0), pace(429, "999999999", 0)],
            [(1, 90), (1, 3600)]
        );
        assert_eq!(pace(304, "90", 7), (0, 0));
    }
}

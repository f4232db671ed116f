//! HTTP that the host sends for a plugin. The job lasts until the commit of the call that takes its
//! response.

use std::time::Duration;

use vivarium_policy::{HandlerKind, Limit};
use vivarium_quota::Weigh as _;
use vivarium_sandbox::{
    ErrorKind, Failure, HttpRequest, HttpResponse, Pace, RequestJob, exports::Response,
};
use vivarium_store::{Job, JobKind};

use super::{Clearance, LEASE_POLL, SLOW_POLL, Shift};
use crate::{backoff::backoff, dispatch::CallError};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

impl Shift {
    pub async fn run_requests(&self) {
        if self.handlers(HandlerKind::Response).is_empty() {
            return;
        }
        // A `start` handler often replaces the request that the last host left, which then need not
        // be sent.
        self.started.cancelled().await;
        // Long polls must leave room for sockets, and for the requests that calls make themselves.
        let width = self
            .deployment
            .limits()
            .size(Limit::OpenRequests)
            .div_ceil(2);
        self.work_through(JobKind::Request, width, |job| self.exchange(job))
            .await;
    }

    async fn exchange(&self, job: Job) -> Result<(), CallError> {
        // The job is held twice as it was stored, and its request once more for each attempt.
        let _request = self
            .deployment
            .account()
            .hold_message(3 * job.body.len())
            .map_err(CallError::Overloaded)?;
        let RequestJob {
            handler,
            payload,
            timeout_ms,
            failures,
            method,
            url,
            headers,
            body,
        } = serde_json::from_slice(&job.body)
            .map_err(|error| CallError::Failed(Failure::invalid(error)))?;
        let sending = self.send(
            HttpRequest {
                method,
                url,
                headers,
                body,
            },
            Duration::from_millis(timeout_ms.into()),
        );
        let response = tokio::select! {
            biased;
            () = self.withdrawn(&job) => return Ok(()),
            response = sending => response,
        };
        if self.is_over() {
            return Ok(());
        }
        let _response = response
            .as_ref()
            .map(|response| self.deployment.account().owe(response.weight()))
            .ok();
        let pace = pace_after(&response, failures);
        let entry = Response {
            handler,
            name: job.name.clone(),
            payload,
            response,
        };
        self.deployment
            .call(self.paced_order(Some((&job, None)), pace), entry)
            .await
    }

    /// Waits its turn under the limits on requests, where a call would be refused.
    async fn send(&self, request: HttpRequest, timeout: Duration) -> Result<HttpResponse, Failure> {
        let limits = self.deployment.limits();
        let crowded = [Limit::OpenRequests, Limit::OutboundRate]
            .map(|limit| limits.reached(limit).to_string());
        loop {
            match self.send_once(request.clone(), timeout).await {
                Err(failure)
                    if crowded.contains(&failure.message) && self.pause(LEASE_POLL).await => {}
                outcome => return outcome,
            }
        }
    }

    async fn send_once(
        &self,
        request: HttpRequest,
        timeout: Duration,
    ) -> Result<HttpResponse, Failure> {
        self.deployment.scope.freshness().regained().await;
        let mut clearance = Clearance::new(self, &request.url)?;
        let permit = clearance.permit();
        let fetching =
            tokio::time::timeout(timeout, self.deployment.enclosure.fetch(&permit, request));
        match clearance.cover(fetching).await {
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
    async fn withdrawn(&self, job: &Job) {
        let scope = &self.deployment.scope;
        let mut changes = scope.changes();
        while scope.job_exists(job.id).await.unwrap_or(true) {
            tokio::time::timeout(SLOW_POLL, changes.changed())
                .await
                .ok();
        }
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

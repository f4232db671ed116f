use serde::{Deserialize, Serialize};
use vivarium_egress::{check_method, header_map};
use vivarium_policy::{HandlerKind, Name};
use vivarium_store::{Due, JobKind};

use crate::{Failure, Pace, bindings::requests, guest::Guest};

const DEFAULT_TIMEOUT_MS: u32 = 30_000;
const MAX_TIMEOUT_MS: u32 = 600_000;

/// The stored body of a request. Its secrets are still placeholders.
#[derive(Serialize, Deserialize)]
pub struct RequestJob {
    pub handler: Name,
    pub payload: String,
    pub timeout_ms: u32,
    /// The number of failures in the [`Pace`] of the call that queued it.
    pub failures: u32,
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, Vec<u8>)>,
    #[serde(with = "hex")]
    pub body: Vec<u8>,
}

impl requests::Host for Guest {
    fn send(&mut self, request: requests::Request) -> Result<String, Failure> {
        let handler = self.handler(HandlerKind::Response, &request.handler)?;
        let crate::HttpRequest {
            method,
            url,
            headers,
            body,
        } = request.http;
        self.check_url(&url)?;
        let parsed = method
            .parse()
            .map_err(|_| Failure::invalid(format!("`{method:.64}` is not an HTTP method")))?;
        check_method(&self.call().permit, &parsed).map_err(|denial| self.refuse(denial))?;
        header_map(&headers).map_err(Failure::invalid)?;
        let Pace { failures, pause } = self.call().pace;
        let timeout_ms = request
            .timeout_ms
            .unwrap_or(DEFAULT_TIMEOUT_MS)
            .min(MAX_TIMEOUT_MS);
        let body = RequestJob {
            handler: handler.name.clone(),
            payload: request.payload,
            timeout_ms,
            failures,
            method,
            url,
            headers,
            body,
        };
        let job = self.job(
            JobKind::Request,
            request.name,
            &handler,
            &body,
            Due::In(pause),
        );
        let name = job.name.clone();
        self.call().transaction.put_job(job)?;
        Ok(name)
    }

    fn cancel(&mut self, name: String) -> Result<(), Failure> {
        Ok(self
            .call()
            .transaction
            .cancel_job(JobKind::Request, &name)?)
    }
}

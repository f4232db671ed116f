//! What no request gets past on a host whose tokens and policies may be out of date.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse as _, Response},
};
use futures_util::StreamExt as _;
use vivarium_control::Principal;
use vivarium_runtime::{Freshness, Moment};

use crate::{Failure, listener::Shared, refusal::Refusal};

impl Shared {
    pub(crate) fn freshness(&self) -> &Freshness {
        self.control.store().freshness()
    }

    /// The answer for a request that may not go on. The probes answer for themselves.
    pub(crate) async fn hold_back(&self, path: &str) -> Option<Response> {
        let is_agent = path.starts_with("/t/");
        let waited = match path {
            "/healthz" | "/readyz" => return None,
            // A page or a list must show what its reader has just changed through another host.
            _ if !is_agent && self.control.store().is_shared() => {
                Box::pin(self.freshness().renew()).await
            }
            _ => self.freshness().require().await,
        };
        let (status, stale) = (StatusCode::SERVICE_UNAVAILABLE, waited.err()?);
        let mut response = match is_agent {
            true => Refusal::new(status, stale).into_response(),
            false => Failure::new(status, stale).into_response(),
        };
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, HeaderValue::from(1));
        Some(response)
    }

    /// Ends an event stream once the host is cut off, so that its agent looks for another.
    pub(crate) fn until_cut_off(self: &Arc<Self>, response: Response) -> Response {
        let shared = self.clone();
        let lapsed = async move { shared.freshness().lapsed().await };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(lapsed)))
    }
}

/// Stands before each message of a connection that was admitted earlier.
#[derive(Default)]
pub(crate) struct Vigil(AtomicU64);

impl Vigil {
    /// Whether the token still holds, by what the database said within the last second. A stale
    /// host waits.
    pub async fn admits(&self, who: &Principal, freshness: &Freshness) -> bool {
        if Moment::now().0 < self.0.load(Relaxed) {
            return true;
        }
        Box::pin(freshness.regained()).await;
        // In this order: a revocation is applied before the read that brought it is confirmed.
        let (until, is_valid) = (freshness.until(), who.is_valid());
        self.0.store(if is_valid { until.0 } else { 0 }, Relaxed);
        is_valid
    }
}

//! Keeps a host from serving while its tokens and policies may be out of date.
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
use vivarium_store::{Freshness, Moment, Store};

use crate::{Failure, Shared, refusal::Refusal};

/// Waits until the host has read the store recently enough, or returns the answer for a request
/// that may not go on. The health probes answer for themselves.
pub(crate) async fn refuse_if_stale(store: &Store, path: &str) -> Option<Response> {
    let is_agent = path.starts_with("/t/");
    let waited = match path {
        "/healthz" | "/readyz" => return None,
        // A page or a list must show what its reader has just changed through another host.
        _ if !is_agent && store.is_shared() => Box::pin(store.freshness().renew()).await,
        _ => store.freshness().require().await,
    };
    let stale = waited.err()?;
    let mut response = if is_agent {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, stale).into_response()
    } else {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, stale).into_response()
    };
    response
        .headers_mut()
        .insert(header::RETRY_AFTER, HeaderValue::from(1));
    Some(response)
}

/// Ends an event stream once the host is cut off, so that its agent looks for another.
pub(crate) fn until_cut_off(shared: Arc<Shared>, response: Response) -> Response {
    let lapsed = async move { shared.control.store().freshness().lapsed().await };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(lapsed)))
}

/// Checks a connection's token again before each of its messages.
#[derive(Default)]
pub(crate) struct TokenCheck {
    /// The token is known to hold until this [`Moment`].
    valid_until: AtomicU64,
}

impl TokenCheck {
    /// Returns whether the token still holds, by what the database said within the last second. A
    /// stale host waits.
    pub async fn passes(&self, who: &Principal, freshness: &Freshness) -> bool {
        if Moment::now().0 < self.valid_until.load(Relaxed) {
            return true;
        }
        Box::pin(freshness.regained()).await;
        // The time is read first, since a revocation is applied before the read that brought it is
        // confirmed.
        let until = freshness.until();
        let is_valid = who.is_valid();
        self.valid_until
            .store(if is_valid { until.0 } else { 0 }, Relaxed);
        is_valid
    }
}

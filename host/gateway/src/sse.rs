//! Messages as HTTP bodies. The bytes own their message, so it counts towards its tenant until the
//! socket has them.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{HeaderName, header},
    response::{IntoResponse as _, Response},
};
use futures_util::{Stream, StreamExt as _, stream};
use vivarium_runtime::Outgoing;

/// A silent stream says something this often, which stops proxies from giving up on it.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// An event that clients ignore.
pub(crate) const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// A message is one line, so it needs one `data` field.
pub(crate) fn event(mut message: Outgoing) -> Bytes {
    const HEAD: &str = "event: message\ndata: ";
    const END: &str = "\n\n";
    message.text.reserve_exact(HEAD.len() + END.len());
    message.text.insert_str(0, HEAD);
    message.text.push_str(END);
    message.into_bytes()
}

pub(crate) fn response(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let kept_alive = stream::unfold(Box::pin(events), async |mut events| {
        let event = tokio::time::timeout(KEEP_ALIVE, events.next())
            .await
            .unwrap_or(Some(COMMENT))?;
        Some((Ok::<_, Infallible>(event), events))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(kept_alive)).into_response()
}

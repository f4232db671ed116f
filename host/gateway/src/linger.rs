//! Reads on for a moment when a request is answered before its body has arrived.
//!
//! Closing a socket that has unread data resets it. The sender's write then fails, and it never
//! sees the refusal.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use futures_util::StreamExt as _;
use hyper::body::{Frame, Incoming, SizeHint};

const MAX_BYTES: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

/// A request's body, which holds `None` once it has ended.
pub(crate) struct Lingering(Option<Incoming>);

impl Lingering {
    pub fn body(incoming: Incoming) -> Body {
        Body::new(Self(Some(incoming)))
    }
}

impl HttpBody for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(incoming) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(incoming).poll_frame(context));
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .as_ref()
            .map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let Some(rest) = self.0.take() else {
            return;
        };
        if rest.is_end_stream() || rest.size_hint().lower() > MAX_BYTES {
            return;
        }
        let reading = async move {
            let mut chunks = Body::new(rest).into_data_stream();
            let mut read = 0;
            while read <= MAX_BYTES
                && let Some(Ok(chunk)) = chunks.next().await
            {
                read += chunk.len() as u64;
            }
        };
        tokio::spawn(async move { tokio::time::timeout(PATIENCE, reading).await });
    }
}

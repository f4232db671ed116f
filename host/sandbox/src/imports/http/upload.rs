//! The body of a guest's request.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio_util::sync::CancellationToken;
use wasmtime_wasi_http::{Error as Code, WasiBody};

/// A guest's request body, which looks complete to the server only once the guest has finished it.
pub(super) struct Upload {
    body: WasiBody,
    /// What is left of the declared length.
    remaining: Option<u64>,
    /// The last byte of the declared length, which would complete the request by itself.
    last: Option<Bytes>,
    call_ended: CancellationToken,
}

impl Upload {
    pub fn new(body: WasiBody, length: Option<u64>, call_ended: CancellationToken) -> Self {
        Self {
            body,
            remaining: length,
            last: None,
            call_ended,
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Code;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Code>>> {
        loop {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            // Dropping an instance ends its bodies as if they were finished. The token is cancelled
            // before that.
            if self.call_ended.is_cancelled() {
                return Poll::Ready(Some(Err(Code::ConnectionTerminated)));
            }
            // Trailers count as the end, and are not sent.
            let Some(Ok(mut data)) = frame.map(Frame::into_data) else {
                return Poll::Ready(self.last.take().map(|last| Ok(Frame::data(last))));
            };
            if let Some(remaining) = self.remaining {
                let remaining = remaining
                    .checked_sub(data.len() as u64)
                    .ok_or(Code::HttpRequestBodySize(None))?;
                self.remaining = Some(remaining);
                if remaining == 0 && !data.is_empty() {
                    self.last = Some(data.split_off(data.len() - 1));
                }
            }
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
    }
}

//! One request of a guest, from its checks to the last byte of its response.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, header};
use http_body::{Body, Frame};
use http_body_util::BodyExt as _;
use tokio::sync::{mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_egress::{
    BodyError, Error, Outbound, Reporter, RequestBody, ResponseBody, StrayWatch, Timeouts,
    full_body,
};
use vivarium_policy::Permit;
use vivarium_store::SubscriberId;
use wasmtime_wasi::runtime::AbortOnDropJoinHandle;
use wasmtime_wasi_http::{
    Error as Code, RequestOptions, WasiBody,
    p2::{bindings::http::types::Scheme, types::HostOutgoingRequest},
};

use super::{
    codes::{call_ended, code_of},
    upload::Upload,
};
use crate::{DeploymentContext, io::Refusals};

/// Uses the network for a call, from a task that cannot reach the call itself.
#[derive(Clone)]
pub(crate) struct Sender {
    pub context: Arc<DeploymentContext>,
    pub permit: Arc<Permit>,
    pub agent: Option<Arc<SubscriberId>>,
    pub refusals: Refusals,
    pub tracker: TaskTracker,
    pub call_ended: CancellationToken,
}

/// A part of a response's body. `None` marks the end, which tells a whole body from one whose
/// sender was stopped.
type Piece = Option<Result<Frame<Bytes>, Code>>;

impl Sender {
    /// Makes the checks that need no I/O.
    pub(super) fn prepare(
        &self,
        request: HostOutgoingRequest,
    ) -> Result<(Outbound, RequestBody), Code> {
        let method: Method =
            request
                .method
                .try_into()
                .map_err(|error: http::method::InvalidMethod| {
                    self.invalid(Code::HttpRequestMethodInvalid, &error.to_string())
                })?;
        let scheme = match request.scheme {
            Some(Scheme::Http) => "http",
            Some(Scheme::Https) | None => "https",
            Some(Scheme::Other(_)) => {
                let message = "A request's scheme must be http or https";
                return Err(self.invalid(Code::HttpRequestUriInvalid, message));
            }
        };
        let Some(authority) = request.authority else {
            let message = "A request must have an authority";
            return Err(self.invalid(Code::HttpRequestUriInvalid, message));
        };
        let target = request.path_with_query.unwrap_or_default();
        let url = format!("{scheme}://{authority}{target}");
        let mut headers = HeaderMap::from(request.headers);
        let length = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let body = match request.body {
            // Wasmtime gives out a body only if any declared length is one well-formed number.
            Some(body) => Upload::new(body, length, self.call_ended.clone())
                .map_err(|code| BodyError(Box::new(code)))
                .boxed_unsync(),
            None if length.is_some_and(|length| length > 0) => {
                let message = "A request has a length but no body";
                return Err(self.invalid(Code::HttpRequestBodySize(Some(0)), message));
            }
            None => {
                headers.remove(header::CONTENT_LENGTH);
                if !method.is_safe() {
                    headers.insert(header::CONTENT_LENGTH, 0.into());
                }
                full_body(Vec::new())
            }
        };
        let outbound = self
            .context
            .egress
            .prepare(&self.permit, method, &url, headers);
        let outbound = outbound.map_err(|error| self.report(error))?;
        let (secrets, destination) = (self.context.secrets(), outbound.destination());
        let watch = StrayWatch::new(secrets, &self.permit, destination, &self.reporter());
        Ok((outbound, watch.over(body)))
    }

    /// Sends the request, hands the response to `head`, and feeds its body until that ends.
    pub(super) async fn run(
        self,
        outbound: Outbound,
        body: RequestBody,
        options: RequestOptions,
        head: oneshot::Sender<Result<Response<WasiBody>, Code>>,
    ) {
        let timeouts = Timeouts {
            connect: options.connect_timeout,
            first_byte: options.first_byte_timeout,
            between_bytes: options.between_bytes_timeout,
        };
        let mut head = Some(head);
        let (pieces, receiver) = mpsc::channel::<Piece>(1);
        let download = Download {
            pieces: receiver,
            is_over: false,
            call_ended: self.call_ended.clone(),
        };
        let read = |response: Response<ResponseBody>| {
            let (parts, body) = response.into_parts();
            if let Some(head) = head.take() {
                let _ = head.send(Ok(Response::from_parts(parts, download.boxed_unsync())));
            }
            forward(body, &pieces)
        };
        let egress = &self.context.egress;
        let sent = egress
            .send(&self.permit, outbound, body, timeouts, read)
            .await;
        match (sent.map_err(|error| self.report(error)), head) {
            (Err(code), Some(head)) => {
                let _ = head.send(Err(code));
            }
            (Err(code), None) => {
                let _ = pieces.send(Some(Err(code))).await;
            }
            (Ok(()), _) => {
                let _ = pieces.send(None).await;
            }
        }
    }

    /// Runs work until it ends, the call does, or the handle is dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropJoinHandle<Option<T>> {
        let work = self.call_ended.clone().run_until_cancelled_owned(work);
        self.tracker.spawn(work).into()
    }

    /// WASI's codes carry no message, so that goes to the log, and to the agent if the call fails.
    /// Returns it as the guest may have it.
    pub fn note(&self, error: &Error) -> String {
        let message = self.context.explain(error).message;
        let mut text = message.clone();
        if let Error::Denied(denial) = error {
            self.context.deny(self.agent.as_deref(), denial);
            text = self.context.with_cure(text, denial);
        }
        self.refusals.add(&self.context, text);
        message
    }

    pub fn reporter(&self) -> Reporter {
        let sender = self.clone();
        Arc::new(move |error| {
            sender.note(error);
        })
    }

    fn report(&self, error: Error) -> Code {
        self.note(&error);
        code_of(error)
    }

    fn invalid(&self, code: Code, message: &str) -> Code {
        self.refusals.add(&self.context, message.into());
        code
    }
}

async fn forward(mut body: ResponseBody, pieces: &mpsc::Sender<Piece>) -> Result<(), Error> {
    while let Some(frame) = body.next().await? {
        if pieces.send(Some(Ok(frame))).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// A response's body as the guest reads it.
struct Download {
    pieces: mpsc::Receiver<Piece>,
    is_over: bool,
    call_ended: CancellationToken,
}

impl Body for Download {
    type Data = Bytes;
    type Error = Code;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        if self.is_over {
            return Poll::Ready(None);
        }
        if !self.call_ended.is_cancelled()
            && let Some(piece) = ready!(self.pieces.poll_recv(cx))
        {
            self.is_over = piece.is_none();
            return Poll::Ready(piece);
        }
        Poll::Ready(Some(Err(call_ended())))
    }
}

//! MCP's Streamable HTTP transport.

use std::{
    io,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::StreamExt as _;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use sse_stream::SseByteStream;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use vivarium_protocol::{Message, Revision};

use super::{Dialler, MAX_MESSAGE_BYTES, dialler::CONNECT_TIMEOUT};
use crate::{Error, error::root_cause, inbox::Inbox};

const SESSION_ID: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub(crate) struct Session {
    dialler: Dialler,
    inbox: Arc<Inbox>,
    id: OnceLock<HeaderValue>,
    revision: OnceLock<Revision>,
    /// Whether the server gave us an event stream, once it has answered.
    stream: OnceLock<watch::Receiver<Option<bool>>>,
}

/// Where and when to take up an event stream that the server has closed.
#[derive(Default)]
struct Resumption {
    last_event: Option<String>,
    retry_millis: Option<u64>,
}

impl Resumption {
    async fn pause(&self) {
        sleep(Duration::from_millis(
            self.retry_millis.unwrap_or(1000).clamp(50, 60_000),
        ))
        .await;
    }
}

impl Session {
    pub fn new(dialler: Dialler, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self {
            dialler,
            inbox,
            id: OnceLock::new(),
            revision: OnceLock::new(),
            stream: OnceLock::new(),
        })
    }

    pub fn set_revision(&self, revision: Revision) {
        self.revision.get_or_init(|| revision);
    }

    pub async fn post(&self, text: String) -> Result<Response, Error> {
        let request = self
            .build(Method::POST)
            .header(ACCEPT, "application/json, text/event-stream");
        let response = self
            .perform(request.header(CONTENT_TYPE, "application/json").body(text))
            .await?;
        if let Some(id) = response.headers().get(SESSION_ID) {
            self.id.get_or_init(|| id.clone());
        }
        Ok(response)
    }

    /// Fails when the server has no more to say, which matters only if the answer was not among it.
    pub async fn request(&self, text: String) -> Result<(), Error> {
        let mut response = self.post(text).await?;
        if has_type(&response, "application/json") {
            let body = body(response, MAX_MESSAGE_BYTES).await?;
            self.inbox
                .receive(str::from_utf8(&body).map_err(|error| Error::Protocol(error.to_string()))?)
                .await;
            return Err(Error::Protocol(
                "its HTTP answer is not the answer to the request".into(),
            ));
        }
        if !has_type(&response, EVENT_STREAM) {
            return Err(Error::Protocol(
                "its answer is neither JSON nor an event stream; is this an MCP endpoint?".into(),
            ));
        }
        let mut resumption = Resumption::default();
        loop {
            self.read(response, &mut resumption, false).await?;
            if resumption.last_event.is_none() {
                return Err(Error::Closed(
                    "the server closed the stream before it answered".into(),
                ));
            }
            resumption.pause().await;
            response = self.get(&resumption).await?;
        }
    }

    pub async fn listen(self: &Arc<Self>, wait: bool) {
        let stream = self.stream.get_or_init(|| {
            let (session, (opened, stream)) = (self.clone(), watch::channel(None));
            tokio::spawn(async move {
                session
                    .inbox
                    .ended
                    .run_until_cancelled(session.follow(opened))
                    .await
            });
            stream
        });
        if wait {
            // Some servers send no headers until their first event.
            let _ = timeout(
                Duration::from_secs(5),
                stream.clone().wait_for(Option::is_some),
            )
            .await;
        }
    }

    pub fn is_listening(&self) -> bool {
        self.stream
            .get()
            .is_some_and(|stream| *stream.borrow() != Some(false))
    }

    pub async fn close(&self) {
        if self.id.get().is_some() {
            // A server may refuse, and then expires the session in its own time.
            let _ = self
                .build(Method::DELETE)
                .timeout(CONNECT_TIMEOUT)
                .send()
                .await;
        }
    }

    /// Keeps the GET stream open. A server need not offer one, but losing it for good ends the
    /// session.
    async fn follow(&self, opened: watch::Sender<Option<bool>>) {
        let mut resumption = Resumption::default();
        let mut attempt = self.get(&resumption).await;
        opened.send_replace(Some(attempt.is_ok()));
        if let Err(error) = &attempt {
            return tracing::debug!("the server offers no event stream: {error}");
        }
        loop {
            if let Err(error) = async { self.read(attempt?, &mut resumption, true).await }.await {
                return self.inbox.end(error);
            }
            resumption.pause().await;
            attempt = self.get(&resumption).await;
        }
    }

    async fn get(&self, resumption: &Resumption) -> Result<Response, Error> {
        let mut request = self.build(Method::GET).header(ACCEPT, EVENT_STREAM);
        if let Some(id) = &resumption.last_event {
            request = request.header("last-event-id", id);
        }
        let response = self.perform(request).await?;
        if has_type(&response, EVENT_STREAM) {
            Ok(response)
        } else {
            Err(Error::Protocol("GET gave no event stream".into()))
        }
    }

    /// Reads events until the stream ends or breaks; either way it may be resumed.
    async fn read(
        &self,
        response: Response,
        resumption: &mut Resumption,
        unasked: bool,
    ) -> Result<(), Error> {
        // The parser buffers an event whole, so the bytes since the last one are counted on their
        // way in.
        let buffered = AtomicUsize::new(0);
        let is_too_large = || buffered.load(Ordering::Relaxed) > MAX_MESSAGE_BYTES;
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            buffered.fetch_add(chunk.len(), Ordering::Relaxed);
            if is_too_large() {
                Err(io::Error::from(io::ErrorKind::FileTooLarge))
            } else {
                Ok(chunk)
            }
        });
        let mut events = pin!(SseByteStream::new(chunks));
        while let Some(Ok(event)) = events.next().await {
            buffered.store(0, Ordering::Relaxed);
            let is_message = event
                .event
                .as_deref()
                .is_none_or(|name| matches!(name, "" | "message"));
            if let Some(data) = event.data.filter(|data| is_message && !data.is_empty()) {
                if unasked {
                    drop(self.inbox.negotiating.lock().await);
                }
                self.inbox.receive(&data).await;
            }
            resumption.retry_millis = event.retry.or(resumption.retry_millis);
            resumption.last_event = event.id.or(resumption.last_event.take());
        }
        if is_too_large() {
            Err(too_large(MAX_MESSAGE_BYTES))
        } else {
            Ok(())
        }
    }

    fn build(&self, method: Method) -> RequestBuilder {
        let mut request = self.dialler.request(method, self.dialler.address.url());
        if let Some(id) = self.id.get() {
            request = request.header(SESSION_ID, id);
        }
        match self.revision.get() {
            Some(revision) => request.header("mcp-protocol-version", revision.as_str()),
            None => request,
        }
    }

    async fn perform(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request
            .send()
            .await
            .map_err(|error| self.dialler.unreachable(&error.without_url()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::NOT_FOUND && self.id.get().is_some() {
            return Err(Error::Closed(
                "the server has ended the session (HTTP 404)".into(),
            ));
        }
        let body = body(response, MAX_REFUSAL_BYTES).await.unwrap_or_default();
        Err(
            match (
                self.dialler.refusal(status, &body),
                Message::parse(&String::from_utf8_lossy(&body), 32),
            ) {
                (
                    Error::Status { .. },
                    Ok(Message::Response {
                        outcome: Err(error),
                        ..
                    }),
                ) => Error::Rpc(error),
                (refusal, _) => refusal,
            },
        )
    }
}

fn has_type(response: &Response, wanted: &str) -> bool {
    let value = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    value
        .split(';')
        .next()
        .is_some_and(|essence| essence.trim().eq_ignore_ascii_case(wanted))
}

async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    let broken =
        |error: reqwest::Error| Error::Closed(root_cause(&error.without_url()).to_string());
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > limit {
            return Err(too_large(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn too_large(limit: usize) -> Error {
    Error::Protocol(format!("it sent a message of more than {limit} bytes"))
}

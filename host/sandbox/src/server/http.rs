//! A `wasi:http` server: each message is a POST to its handler, answered in JSON or as a stream of
//! events.
//!
//! Few handlers expect a second request, so each gets a fresh instance. A server that opens a
//! session may keep it in memory, so that one keeps its instance, and takes its requests in turn.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::{
    StreamExt as _,
    stream::{self, FuturesUnordered},
};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt as _;
use parking_lot::Mutex;
use sse_stream::SseByteStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use vivarium_egress::full_body;
use vivarium_policy::Limit;
use wasmtime::Store;
use wasmtime_wasi_http::{
    WasiBody, WasiHttpView as _,
    p2::bindings::{
        Proxy,
        http::types::{ErrorCode, Scheme},
    },
};

use super::{Line, Purpose, ServerContext, ServerOutput, into_text};
use crate::{
    Entry, ErrorKind, Failure, Fault, Instance, Stop,
    exports::{Entered, Exports},
    guest::Guest,
};

const SESSION_ID: &str = "mcp-session-id";
/// Further messages wait in the queue.
const MAX_POSTS: usize = 1024;

type Head = Result<Response<WasiBody>, ErrorCode>;

struct Handle(Mutex<Option<(Request<WasiBody>, oneshot::Sender<Head>)>>);

impl Entry for Handle {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let (request, head) = self.0.lock().take().expect("a request is handled once");
        let request = store
            .data_mut()
            .http()
            .new_incoming_request(Scheme::Http, request)?;
        let response = store.data_mut().http().new_response_outparam(head)?;
        let proxy = Proxy::new(&mut *store, &exports.instance)?;
        proxy
            .wasi_http_incoming_handler()
            .call_handle(store, request, response)
            .await
            .map(Ok)
    }
}

struct HttpServer {
    server: ServerContext,
    /// Locking this gives the right to run the server's first instance. It keeps the instance that
    /// holds a session.
    own: tokio::sync::Mutex<Option<Box<Instance>>>,
    session: OnceLock<HeaderValue>,
    /// Servers answer at `/mcp` or at `/`. The first request finds out which.
    is_at_root: OnceLock<bool>,
    has_lost_session: AtomicBool,
}

impl ServerContext {
    /// Serves until it is stopped or the server loses its session, and its I/O has ended. Returns
    /// why.
    pub async fn run_http(self, mut input: mpsc::Receiver<Line>) -> Fault {
        let http = HttpServer {
            server: self,
            own: tokio::sync::Mutex::default(),
            session: OnceLock::new(),
            is_at_root: OnceLock::new(),
            has_lost_session: AtomicBool::new(false),
        };
        let stop = http.server.stop.child_token();
        let mut fault = Fault::from(Stop::Cancelled);
        let mut posts = FuturesUnordered::new();
        let mut requests = HashMap::<u64, CancellationToken>::new();
        // What follows a notification waits for it, as it would on a pipe.
        let mut notifications = 0;
        while !http.has_lost_session.load(Relaxed) {
            tokio::select! {
                Some(line) = input.recv(), if notifications == 0 && posts.len() < MAX_POSTS => {
                    let stop = stop.child_token();
                    match line.purpose {
                        Purpose::Request(id) => {
                            requests.insert(id, stop.clone());
                        }
                        Purpose::Cancellation(id) if http.session.get().is_none() => {
                            if let Some(request) = requests.get(&id) {
                                request.cancel();
                            }
                            continue;
                        }
                        _ => notifications += 1,
                    }
                    posts.push(http.post(line, stop));
                }
                Some((purpose, outcome)) = posts.next() => {
                    if let Purpose::Request(id) = purpose {
                        requests.remove(&id);
                    } else {
                        notifications -= 1;
                    }
                    fault = outcome.unwrap_or(fault);
                }
                () = http.server.closing.cancelled() => break,
                () = stop.cancelled() => break,
            }
        }
        stop.cancel();
        while posts.next().await.is_some() {}
        if http.session.get().is_some() && http.server.closing.is_cancelled() {
            let held = http.server.context.account.hold();
            let empty = Line {
                text: String::new(),
                purpose: Purpose::Other,
                is_setting: false,
                headers: Vec::new(),
                held,
            };
            let _ = http
                .exchange(Method::DELETE, &empty, &http.server.stop)
                .await;
        }
        fault
    }
}

impl HttpServer {
    /// Returns the fault if it cost the server its session.
    async fn post(&self, line: Line, stop: CancellationToken) -> (Purpose, Option<Fault>) {
        let mut outcome = self.exchange(Method::POST, &line, &stop).await;
        let is_missing = matches!(
            &outcome,
            Err(Fault::Failed(Failure {
                kind: ErrorKind::NotFound,
                ..
            }))
        );
        if self.is_at_root.set(is_missing).is_ok() && is_missing {
            outcome = self.exchange(Method::POST, &line, &stop).await;
        }
        let Purpose::Request(id) = line.purpose else {
            return (line.purpose, None);
        };
        let why = outcome.as_ref().err().map_or(
            "The server ended its response with no answer".into(),
            Fault::to_string,
        );
        let is_harmless = |fault: &Fault| {
            matches!(
                fault,
                Fault::Failed(Failure {
                    kind: ErrorKind::Other,
                    ..
                })
            )
        };
        let loss = outcome
            .err()
            .filter(|fault| self.session.get().is_some() && !is_harmless(fault));
        self.has_lost_session.fetch_or(loss.is_some(), Relaxed);
        // After a loss it is the end of the server that fails the request, by when a retry would
        // find a new one.
        if loss.is_none() {
            self.server.emit(ServerOutput::Ended(id, why)).await;
        }
        (line.purpose, loss)
    }

    async fn exchange(
        &self,
        method: Method,
        line: &Line,
        stop: &CancellationToken,
    ) -> Result<(), Fault> {
        let server = &self.server;
        // An answer to the server's own question cannot wait for the instance that is waiting for
        // it.
        let takes_turns =
            self.session.get().is_some() && matches!(line.purpose, Purpose::Request(_));
        let (mut own, _permit) = tokio::select! {
            biased;
            () = stop.cancelled() => return Err(Stop::Cancelled.into()),
            own = self.own.lock() => (Some(own), None),
            permit = server.extra_instances.acquire(), if !takes_turns => (None, permit.ok()),
        };
        let instance = own
            .as_mut()
            .and_then(|own| own.take())
            .map_or_else(|| server.instance(), Ok)?;
        let (head, response) = oneshot::channel();
        let entry = Handle(Mutex::new(Some((
            self.request(method, line).map_err(handler_failed)?,
            head,
        ))));
        let limits = server.permit.limits();
        let abort = stop.child_token();
        let reading = async {
            let read = abort.run_until_cancelled(self.read(response, line.purpose));
            let read = match tokio::time::timeout(limits.time(Limit::WallTime), read).await {
                Ok(read) => read.unwrap_or(Ok(())),
                Err(_) => Err(limits.reached(Limit::WallTime).into()),
            };
            if matches!(read, Err(Fault::Limit(_))) {
                abort.cancel();
            }
            read
        };
        let (finished, read) = tokio::join!(server.enter(instance, entry, abort.clone()), reading);
        if let Some(own) = &mut own
            && self.session.get().is_some()
        {
            **own = finished.instance;
        }
        if matches!(read, Err(Fault::Limit(_))) {
            read
        } else {
            finished.outcome.and(read)
        }
    }

    fn request(&self, method: Method, line: &Line) -> http::Result<Request<WasiBody>> {
        let mut request = Request::builder()
            .method(method)
            .uri(if self.is_at_root.get() == Some(&true) {
                "http://localhost/"
            } else {
                "http://localhost/mcp"
            })
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, line.text.len())
            .header(header::ACCEPT, "application/json, text/event-stream");
        if let Some(id) = self.session.get() {
            request = request.header(SESSION_ID, id);
        }
        for (name, value) in &line.headers {
            request = request.header(&**name, value);
        }
        request.body(full_body(line.text.clone().into()))
    }

    async fn read(&self, response: oneshot::Receiver<Head>, purpose: Purpose) -> Result<(), Fault> {
        let during = if let Purpose::Request(id) = purpose {
            Some(id)
        } else {
            None
        };
        let (parts, body) = response
            .await
            .map_err(|_| handler_failed("no response"))?
            .map_err(handler_failed)?
            .into_parts();
        if let Some(id) = parts.headers.get(SESSION_ID) {
            let _ = self.session.set(id.clone());
        }
        let kind = parts
            .headers
            .get(header::CONTENT_TYPE)
            .map(|kind| kind.as_bytes().to_ascii_lowercase());
        let kind = kind.unwrap_or_default();
        if kind.starts_with(b"text/event-stream") {
            return self.read_events(body, during).await;
        }
        let mut chunks = body.into_data_stream();
        let mut whole = Vec::new();
        let mut held = self.server.context.account.hold();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(handler_failed)?;
            self.server
                .make_room(&mut held, whole.len() + chunk.len())
                .await?;
            whole.extend_from_slice(&chunk);
        }
        let text = into_text(whole);
        let message = format!("The server answered {}: {:.300}", parts.status, text.trim());
        if parts.status.is_success()
            || kind.starts_with(b"application/json") && parts.status != StatusCode::NOT_FOUND
        {
            self.server.emit_message(text, &mut held, during).await;
        }
        match parts.status {
            StatusCode::NOT_FOUND => Err(Failure::new(ErrorKind::NotFound, message).into()),
            status if status.is_success() => Ok(()),
            _ => Err(Failure::new(ErrorKind::Other, message).into()),
        }
    }

    async fn read_events(&self, body: WasiBody, during: Option<u64>) -> Result<(), Fault> {
        // The bytes that the parser has been given since its last event, with their part of the
        // tenant's `memory`.
        let pending = &tokio::sync::Mutex::new((0, self.server.context.account.hold()));
        let reached = &OnceLock::new();
        let chunks = stream::unfold(body.into_data_stream(), move |mut chunks| async move {
            let chunk = chunks.next().await?.ok()?;
            let (bytes, held) = &mut *pending.lock().await;
            *bytes += chunk.len();
            self.server
                .make_room(held, *bytes)
                .await
                .map_err(|limit| reached.set(limit))
                .ok()?;
            Some((Ok::<_, Infallible>(chunk), chunks))
        });
        let mut events = std::pin::pin!(SseByteStream::new(chunks.boxed()));
        while let Some(event) = events.next().await {
            let (bytes, held) = &mut *pending.lock().await;
            *bytes = 0;
            self.server
                .emit_message(
                    event.map_err(handler_failed)?.data.unwrap_or_default(),
                    held,
                    during,
                )
                .await;
        }
        match reached.get() {
            Some(reached) => Err((*reached).into()),
            None => Ok(()),
        }
    }
}

fn handler_failed(cause: impl std::fmt::Display) -> Fault {
    Failure::new(
        ErrorKind::Other,
        format!("The server's handler failed: {cause}"),
    )
    .into()
}

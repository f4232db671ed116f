//! A connection that carries one request at a time, in HTTP/1.1 or HTTP/2.
//!
//! It has no task, and moves only while a request drives it. So dropping a request's future closes
//! its socket at once, which sharing one HTTP/2 connection between requests would not allow.

use std::{future::poll_fn, pin::pin, task::Poll};

use futures_util::{
    FutureExt as _, StreamExt as _,
    future::{BoxFuture, Fuse, FusedFuture as _, join},
    stream,
};
use http::{HeaderMap, Method, Request, Response, Uri, header, uri::PathAndQuery};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use vivarium_policy::Destination;

use crate::{Error, RequestBody, dial::Connection, proxy::Proxy, ration::Ration};

/// Bounds a response's headers, and what is buffered in each direction.
pub(crate) const BUFFER_BYTES: usize = 128 << 10;
/// Only headers of under 32 bytes each reach this number before they fill the buffer.
const MAX_HEADERS: usize = 4096;
/// How much an HTTP/2 server may send ahead of its reader. That waits in the kernel, except while a
/// request's body is still being sent.
const WINDOW_BYTES: u32 = 1 << 20;
/// How much is read before the reader has its turn, in HTTP/2 and on an idle connection.
const TURN_BYTES: usize = 16 << 10;

/// A request apart from its body.
pub(crate) struct Head {
    pub destination: Destination,
    pub method: Method,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
}

pub(crate) struct HttpConnection {
    sender: Sender,
    driver: Driver,
    /// The proxy at which the connection ends, if it is one that reads requests and forwards them.
    forwarder: Option<Proxy>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

struct Driver {
    /// It drops the connection as soon as that ends, which is how hyper reports some failures.
    connection: Fuse<BoxFuture<'static, ()>>,
    ration: Ration,
    /// What it reads in each turn of a request.
    turn_bytes: usize,
}

pub(crate) struct SendFailure {
    pub error: Error,
    /// The request's body, if no byte of the request was written.
    pub unsent: Option<RequestBody>,
}

/// Hands the tasks that hyper would spawn for HTTP/2 to the connection's driver.
#[derive(Clone)]
struct Tasks(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let _ = self.0.send(Box::pin(task));
    }
}

impl Driver {
    async fn alongside<T>(
        &mut self,
        work: impl Future<Output = T>,
        is_needed: impl Fn() -> bool,
    ) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let polled = work.as_mut().poll(context);
            if polled.is_ready() || !is_needed() {
                return polled;
            }
            self.ration.set(self.turn_bytes);
            let _: Poll<()> = self.connection.poll_unpin(context);
            work.as_mut().poll(context)
        })
        .await
    }

    /// Does what the connection can do without waiting, and with this much reading.
    fn catch_up(&mut self, bytes: usize) {
        self.ration.set(bytes);
        (&mut self.connection).now_or_never();
    }
}

impl HttpConnection {
    pub async fn start(connection: Connection) -> hyper::Result<Self> {
        let ration = Ration::default();
        let io = TokioIo::new(ration.over(connection.stream));
        let (sender, driver) = if connection.is_http2 {
            let (tasks, mut spawned) = mpsc::unbounded_channel();
            let handshake = http2::Builder::new(Tasks(tasks))
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .max_header_list_size(BUFFER_BYTES as u32)
                .max_send_buf_size(BUFFER_BYTES)
                .handshake(io);
            let (sender, driver) = handshake.await?;
            let spawned = stream::poll_fn(move |context| spawned.poll_recv(context));
            let driver = join(driver.boxed(), spawned.for_each_concurrent(None, run));
            (Sender::Http2(sender), driver.map(drop).boxed())
        } else {
            let handshake = http1::Builder::new()
                .max_buf_size(BUFFER_BYTES)
                .max_headers(MAX_HEADERS)
                .handshake(io);
            let (sender, driver) = handshake.await?;
            (Sender::Http1(sender), driver.map(drop).boxed())
        };
        Ok(Self {
            sender,
            driver: Driver {
                connection: driver.fuse(),
                ration,
                turn_bytes: if connection.is_http2 {
                    TURN_BYTES
                } else {
                    usize::MAX
                },
            },
            forwarder: connection.forwarder,
        })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// Sends a request, and waits for the head of its response.
    pub async fn send(
        &mut self,
        head: &Head,
        body: RequestBody,
    ) -> Result<Response<Incoming>, SendFailure> {
        let request = self.request(head, body).map_err(|error| SendFailure {
            error,
            unsent: None,
        })?;
        let sent = match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).left_future(),
            Sender::Http2(sender) => sender.try_send_request(request).right_future(),
        };
        let response = self.driver.alongside(sent, || true).await;
        response.map_err(|mut failure| SendFailure {
            unsent: failure.take_message().map(Request::into_body),
            error: Error::from_hyper(&head.destination, failure.error()),
        })
    }

    fn request(&self, head: &Head, body: RequestBody) -> Result<Request<RequestBody>, Error> {
        let mut request = Request::new(body);
        *request.method_mut() = head.method.clone();
        *request.headers_mut() = head.headers.clone();
        *request.uri_mut() = if self.is_http2() || self.forwarder.is_some() {
            let absolute = Uri::try_from(format!("{}{}", head.destination, head.target));
            absolute.map_err(|error| Error::InvalidUrl(error.to_string()))?
        } else {
            head.target.clone().into()
        };
        if self.is_http2() {
            request.headers_mut().remove(header::HOST);
        }
        let credentials = self
            .forwarder
            .as_ref()
            .and_then(|it| it.credentials.clone());
        if let Some(credentials) = credentials {
            let headers = request.headers_mut();
            headers.insert(header::PROXY_AUTHORIZATION, credentials);
        }
        Ok(request)
    }

    /// Does work that reads the response's body. HTTP/2 does not stop for a slow reader by itself,
    /// so it moves only while `is_awaited`.
    pub async fn alongside<T>(
        &mut self,
        work: impl Future<Output = T>,
        is_awaited: impl Fn() -> bool,
    ) -> T {
        let is_http2 = self.is_http2();
        self.driver
            .alongside(work, || !is_http2 || is_awaited())
            .await
    }

    /// Whether it can take a request now. One on which the server has sent much unasked cannot.
    pub fn is_ready(&mut self) -> bool {
        self.driver.catch_up(TURN_BYTES);
        !self.driver.connection.is_terminated()
            && !self.driver.ration.is_spent()
            && match &self.sender {
                Sender::Http1(sender) => sender.is_ready(),
                Sender::Http2(sender) => sender.is_ready(),
            }
    }

    /// Ends an idle connection in good order, where dropping it would reset it.
    pub fn close(self) {
        let Self {
            sender, mut driver, ..
        } = self;
        drop(sender);
        // In HTTP/2, one task tells another of the end.
        driver.catch_up(0);
        driver.catch_up(0);
    }
}

fn run(task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
    task
}

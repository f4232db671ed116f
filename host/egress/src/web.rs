//! Serves a guest that speaks HTTP/1.1 on what it takes for a socket. Each of its requests leaves as
//! any other does, so a library needs no `tcp://` rule merely because it does its own HTTP.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt as _, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader, DuplexStream},
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use vivarium_policy::{Destination, Limit, Permit, Scheme};

use crate::{
    BodyError, Client, Error, ResponseBody, Socket, StrayWatch, Timeouts, full_body, header_map,
    is_reserved_header, socket::Bridge,
};

const BUFFER_BYTES: usize = 64 * 1024;
/// A guest that is silent for this long is waiting for the server to speak first, as no HTTP client
/// does.
const SILENCE: Duration = Duration::from_secs(1);
/// The same where a request would be allowed, and a slow guest must not be mistaken.
const SILENCE_IF_ALLOWED: Duration = Duration::from_secs(5);

/// Takes what went wrong in a task, for the log and the guest.
pub type Reporter = Arc<dyn Fn(&Error) + Send + Sync>;

type Reply = Response<UnsyncBoxBody<Bytes, Unanswered>>;
type Headers = Vec<(String, Vec<u8>)>;
type Asked = (Request<Incoming>, oneshot::Sender<Reply>);

/// Has hyper break the guest's connection.
#[derive(Debug, thiserror::Error)]
#[error("the request failed")]
struct Unanswered;

pub struct WebConnection<'a> {
    pub client: &'a Client,
    pub permit: &'a Arc<Permit>,
    pub destination: &'a Destination,
    /// Takes the failure that ends the connection, before the guest can see the end.
    pub fail: Reporter,
    /// Takes the denials that the connection outlives.
    pub warn: Reporter,
}

impl WebConnection<'_> {
    /// Runs until the guest closes the stream, or a request fails.
    pub async fn serve(&self, stream: DuplexStream) {
        let mut stream = BufReader::new(stream);
        let patience = if self.permit.has_rule_for(self.destination) {
            SILENCE_IF_ALLOWED
        } else {
            SILENCE
        };
        match timeout(patience, stream.fill_buf()).await {
            Ok(Ok([]) | Err(_)) => return,
            Ok(Ok(first)) if may_be_http(first) => {}
            _ => return (self.fail)(&self.not_http()),
        }
        let (ask, mut asked) = mpsc::channel::<Asked>(1);
        let service = service_fn(move |request| {
            let ask = ask.clone();
            async move {
                let (answer, reply) = oneshot::channel();
                ask.send((request, answer)).await.map_err(|_| Unanswered)?;
                reply.await.map_err(|_| Unanswered)
            }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .half_close(true)
                .auto_date_header(false)
                .header_read_timeout(None)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        let is_upgraded = AtomicBool::new(false);
        let mut answering = pin!(async {
            while let Some((request, answer)) = asked.recv().await {
                if is_websocket(request.headers()) {
                    is_upgraded.store(true, Relaxed);
                    return self.upgrade(request, answer).await;
                }
                self.relay(request, answer).await;
            }
        });
        let ended = tokio::select! {
            ended = &mut connection => ended,
            () = &mut answering => return,
        };
        match ended {
            // A WebSocket goes on after hyper has handed over its stream.
            Ok(()) if is_upgraded.load(Relaxed) => answering.await,
            Err(error) if error.is_parse() && !error.is_parse_too_large() => {
                (self.fail)(&self.not_http());
            }
            Ok(()) | Err(_) => {}
        }
    }

    /// Explains why bytes that are not HTTP go nowhere.
    fn not_http(&self) -> Error {
        let raw = self.destination.with_scheme(Scheme::Raw);
        let checked = self.permit.require_destination(&raw);
        match checked.and_then(|()| self.permit.require_no_secret_at(&raw, None)) {
            Err(denial) => denial.into(),
            Ok(()) => Error::InvalidMessage(format!(
                "What was sent to {} is not HTTP/1.1",
                self.destination
            )),
        }
    }

    /// The URL of a request, and the headers that a guest may set.
    fn head_of<B>(&self, request: &Request<B>) -> Result<(String, Headers), Error> {
        crate::check_method(self.permit, request.method())?;
        let uri = request.uri();
        if uri.authority().is_some() {
            return Err(Error::InvalidUrl(
                "A server cannot use a proxy of its own. Give the proxy to the host".into(),
            ));
        }
        let headers = request
            .headers()
            .iter()
            .filter(|(name, _)| !is_reserved_header(name) && **name != header::EXPECT)
            .map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        let target = if uri.path().starts_with('/') {
            uri.to_string()
        } else {
            "/".into()
        };
        Ok((format!("{}{target}", self.destination), headers.collect()))
    }

    async fn relay(&self, request: Request<Incoming>, answer: oneshot::Sender<Reply>) {
        let (pieces, mut receiver) = mpsc::channel(1);
        let frames = stream::poll_fn(move |context| receiver.poll_recv(context));
        let mut answer = Some(answer);
        let read = |response: Response<ResponseBody>| {
            let (mut head, body) = response.into_parts();
            head.headers = without_reserved(&head.headers);
            if let Some(answer) = answer.take() {
                let body = StreamBody::new(frames).boxed_unsync();
                let _ = answer.send(Response::from_parts(head, body));
            }
            forward(body, &pieces)
        };
        if let Err(error) = self.send(request, read).await {
            (self.fail)(&error);
            let _ = pieces.send(Err(Unanswered)).await;
        }
    }

    async fn send<F: Future<Output = Result<(), Error>>>(
        &self,
        request: Request<Incoming>,
        read: impl FnOnce(Response<ResponseBody>) -> F,
    ) -> Result<(), Error> {
        let (url, headers) = self.head_of(&request)?;
        let mut headers = header_map(&headers)?;
        let (head, body) = request.into_parts();
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            headers.remove(header::CONTENT_LENGTH);
        } else if body.is_end_stream() && !head.method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let client = self.client;
        let outbound = client.prepare(self.permit, head.method, &url, headers)?;
        let secrets = client.secrets.get();
        let watch = StrayWatch::new(secrets, self.permit, self.destination, &self.warn);
        let body = watch.over(body.map_err(|error| BodyError(error.into())).boxed_unsync());
        client
            .send(self.permit, outbound, body, Timeouts::default(), read)
            .await
    }

    async fn upgrade(&self, mut request: Request<Incoming>, answer: oneshot::Sender<Reply>) {
        let upgrading = hyper::upgrade::on(&mut request);
        let request = request.map(drop);
        let (socket, accept) = match self.open_socket(&request).await {
            Ok(opened) => opened,
            Err(error) => return (self.fail)(&error),
        };
        let mut reply = Response::new(full_body(Vec::new()));
        *reply.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let headers = reply.headers_mut();
        *headers = without_reserved(&socket.accepted);
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(header::SEC_WEBSOCKET_ACCEPT, accept);
        let _ = answer.send(reply);
        let Ok(upgraded) = upgrading.await else {
            return;
        };
        let stream = Box::new(TokioIo::new(upgraded));
        let most = self.client.limits.size(Limit::MessageSize);
        let mut bridge = Bridge::new(stream, most, &self.client.account).await;
        if let Err(error) = bridge.run(socket, self.permit, &self.warn).await {
            (self.fail)(&error);
        }
    }

    /// Also returns the answer to the guest's key. The host's own handshake has another key, and no
    /// extension, since compression would hide a secret from redaction.
    async fn open_socket(&self, request: &Request<()>) -> Result<(Socket, HeaderValue), Error> {
        let key = request.headers().get(header::SEC_WEBSOCKET_KEY);
        let accept = key.and_then(|key| derive_accept_key(key.as_bytes()).try_into().ok());
        let accept = accept.ok_or_else(|| {
            Error::InvalidMessage("A WebSocket's handshake needs a Sec-WebSocket-Key".into())
        })?;
        let (url, mut headers) = self.head_of(request)?;
        headers.retain(|(name, _)| {
            let is_handshake = name.starts_with("sec-websocket-") || name == "content-length";
            !is_handshake || name == "sec-websocket-protocol"
        });
        let socket = self.client.connect_socket(self.permit, &url, &headers);
        Ok((socket.await?, accept))
    }
}

/// A request starts with a method in capitals, and then a space.
fn may_be_http(first: &[u8]) -> bool {
    let mut method = first.iter().take_while(|byte| **byte != b' ');
    first[0] != b' ' && method.all(|byte| byte.is_ascii_uppercase() || *byte == b'-')
}

fn is_websocket(headers: &HeaderMap) -> bool {
    let upgrade = headers.get(header::UPGRADE);
    upgrade.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn without_reserved(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !is_reserved_header(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

async fn forward(
    mut body: ResponseBody,
    pieces: &mpsc::Sender<Result<Frame<Bytes>, Unanswered>>,
) -> Result<(), Error> {
    while let Some(frame) = body.next().await? {
        if frame.is_data() && pieces.send(Ok(frame)).await.is_err() {
            break;
        }
    }
    Ok(())
}

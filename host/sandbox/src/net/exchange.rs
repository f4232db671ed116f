//! One HTTP/1.1 request and its response, on a connection of their own.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body::Frame;
use http_body_util::{BodyExt as _, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use vivarium_policy::{Destination, Limit, Permit};
use wasmtime_wasi_http::{Error as Code, RequestOptions, WasiBody};

use super::{NetError, Outbound, dial::Dial};
use crate::{
    Enclosure, ErrorKind, Failure,
    secrets::{Sieve, Swap},
};

/// Bounds a response's headers, and what is buffered in each direction.
const BUFFER_BYTES: usize = 128 * 1024;
/// For a server to send anything at all, unless the guest says otherwise.
const SILENCE: Duration = Duration::from_secs(600);

/// Does the work while driving the connection that it uses, and drops the connection with it.
pub(super) async fn alongside<T>(
    connection: BoxFuture<'static, hyper::Result<()>>,
    work: impl Future<Output = T>,
) -> T {
    // The connection is dropped as soon as it ends, which is how hyper reports some failures.
    match select(connection, pin!(work)).await {
        Either::Left((_, work)) => work.await,
        Either::Right((output, _)) => output,
    }
}

impl Outbound {
    /// Sends the request and hands the response to `read`. The connection is closed when this
    /// returns.
    pub async fn send<T, F: Future<Output = Result<T, NetError>>>(
        mut self,
        enclosure: &Enclosure,
        permit: &Permit,
        body: WasiBody,
        options: RequestOptions,
        read: impl FnOnce(Response<Download>) -> F,
    ) -> Result<T, NetError> {
        let body = self.prepare(enclosure, permit, body).await?;
        let Self {
            destination,
            method,
            target,
            mut headers,
            slot: _slot,
        } = self;
        let dial = Dial {
            meters: &enclosure.net,
            permit,
            destination: &destination,
            needs_tunnel: false,
        };
        let (stream, forwarder) = dial.connect(options.connect_timeout).await?;
        let mut uri = Uri::from(target);
        if let Some(proxy) = forwarder {
            let absolute = format!("{destination}{uri}").parse();
            uri =
                absolute.map_err(|error| NetError::invalid(Code::HttpRequestUriInvalid, error))?;
            headers.extend(
                proxy
                    .credentials
                    .map(|credentials| (header::PROXY_AUTHORIZATION, credentials)),
            );
        }
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        let mut request = Request::new(body);
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (method.clone(), uri, headers);

        let broken = |error: hyper::Error| NetError::broken(&destination, &error);
        let handshake = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(broken)?;
        alongside(Box::pin(connection), async {
            let response = timeout(
                options.first_byte_timeout.unwrap_or(SILENCE),
                sender.send_request(request),
            )
            .await;
            let (mut head, body) = response
                .map_err(|_| silent(&destination))?
                .map_err(broken)?
                .into_parts();
            let sieve = enclosure.secrets().sieve();
            if sieve.is_some() && method != Method::HEAD && head.status != StatusCode::NOT_MODIFIED
            {
                require_plain(&destination, head.status, &head.headers)?;
                // Redaction may change it.
                head.headers.remove(header::CONTENT_LENGTH);
            }
            let patience = options.between_bytes_timeout.unwrap_or(SILENCE);
            let download = Download {
                body,
                sieve,
                trailers: None,
                destination: destination.clone(),
                patience,
            };
            // Built afresh, since hyper keeps the server's reason phrase among the extensions.
            let mut response = Response::new(download);
            *response.status_mut() = head.status;
            *response.headers_mut() = enclosure.secrets().redact_headers(head.headers);
            read(response).await
        })
        .await
    }

    /// Streams the body, unless it must be whole first: to swap a JSON field, or because the
    /// headers alone would complete the request.
    async fn prepare(
        &mut self,
        enclosure: &Enclosure,
        permit: &Permit,
        mut body: WasiBody,
    ) -> Result<WasiBody, NetError> {
        let swap = Swap {
            secrets: &enclosure.secrets(),
            permit,
            destination: &self.destination,
        };
        let may_hold_secrets = is_json(&self.headers) && swap.has_json_fields();
        let must_be_whole = match self.headers.get(header::CONTENT_LENGTH) {
            Some(length) => {
                may_hold_secrets || length.as_bytes().iter().all(|digit| *digit == b'0')
            }
            // hyper sends no body with these.
            None => may_hold_secrets && ![Method::GET, Method::HEAD].contains(&self.method),
        };
        if !must_be_whole {
            return Ok(body);
        }
        let limits = &enclosure.limits;
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|code| NetError::invalid(code, "The request's body was not finished"))?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            if bytes.len() > limits.size(Limit::MessageSize) {
                return Err(limits.reached(Limit::MessageSize).into());
            }
        }
        if may_hold_secrets {
            bytes = match String::from_utf8(bytes) {
                Ok(text) => swap.json(text)?.into_bytes(),
                Err(binary) => binary.into_bytes(),
            };
        }
        self.headers
            .insert(header::CONTENT_LENGTH, bytes.len().into());
        Ok(whole(bytes))
    }
}

pub(crate) fn whole(bytes: Vec<u8>) -> WasiBody {
    Full::new(Bytes::from(bytes))
        .map_err(Code::from)
        .boxed_unsync()
}

/// Under any other type, a server could read the declared field as part of some free text.
fn is_json(headers: &HeaderMap) -> bool {
    let mut types = headers.get_all(header::CONTENT_TYPE).iter();
    let (Some(Ok(only)), None) = (types.next().map(HeaderValue::to_str), types.next()) else {
        return false;
    };
    let essence = only
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase();
    let subtype = essence.strip_prefix("application/").unwrap_or_default();
    !only.contains(',') && (subtype == "json" || subtype.ends_with("+json"))
}

/// Refuses a body in which redaction could miss an echo. The request asked for none of these.
fn require_plain(
    destination: &Destination,
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<(), NetError> {
    let only = |name, plain: &[u8]| {
        headers
            .get_all(name)
            .iter()
            .all(|value| value.as_bytes().eq_ignore_ascii_case(plain))
    };
    let flaw = if status == StatusCode::PARTIAL_CONTENT {
        "partial"
    } else if !only(header::CONTENT_ENCODING, b"identity")
        || !only(header::TRANSFER_ENCODING, b"chunked")
    {
        "compressed"
    } else {
        return Ok(());
    };
    let message = format!(
        "{destination} sent a {flaw} response unasked, which the host cannot search for secrets. \
         Only a deployment without secrets may read one"
    );
    Err(Failure::new(ErrorKind::Denied, message).into())
}

fn silent(destination: &Destination) -> NetError {
    NetError::unavailable(
        Code::ConnectionReadTimeout,
        destination,
        "reading timed out",
    )
}

/// A response's body, redacted.
pub(crate) struct Download {
    body: Incoming,
    sieve: Option<Sieve>,
    trailers: Option<HeaderMap>,
    destination: Destination,
    patience: Duration,
}

impl Download {
    /// After an error, what was held back is lost: it may be most of a secret.
    pub async fn next(&mut self, enclosure: &Enclosure) -> Result<Option<Frame<Bytes>>, NetError> {
        while let Some(frame) = timeout(self.patience, self.body.frame())
            .await
            .map_err(|_| silent(&self.destination))?
        {
            match (
                frame
                    .map_err(|error| NetError::broken(&self.destination, &error))?
                    .into_data(),
                &mut self.sieve,
            ) {
                (Ok(data), None) => return Ok(Some(Frame::data(data))),
                (Ok(data), Some(sieve)) => match sieve.push(&data) {
                    clean if clean.is_empty() => {}
                    clean => return Ok(Some(Frame::data(clean.into()))),
                },
                (Err(frame), _) => self.trailers = frame.into_trailers().ok(),
            }
        }
        Ok(
            match self
                .sieve
                .take()
                .map(Sieve::finish)
                .filter(|rest| !rest.is_empty())
            {
                Some(rest) => Some(Frame::data(rest.into())),
                None => self
                    .trailers
                    .take()
                    .map(|trailers| Frame::trailers(enclosure.secrets().redact_headers(trailers))),
            },
        )
    }
}

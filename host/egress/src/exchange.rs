//! One HTTP/1.1 request and its response, on a connection of their own.

use std::{pin::pin, time::Duration};

use futures_util::future::{BoxFuture, Either, select};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt as _;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use vivarium_policy::{Destination, Limit, Limits, Permit};

use crate::{
    CurrentSecrets, Error, Outbound, RequestBody, ResponseBody, dial::Dialer, full_body,
    secrets::Swap,
};

/// Bounds a response's headers, and what is buffered in each direction.
const BUFFER_BYTES: usize = 128 * 1024;
/// A server may send nothing for this long, unless the request's [`Timeouts`] say otherwise.
const SILENCE: Duration = Duration::from_secs(600);

/// How long a request waits at each of its steps. `None` leaves a step its default.
#[derive(Clone, Copy, Default)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    pub first_byte: Option<Duration>,
    pub between_bytes: Option<Duration>,
}

pub(crate) struct Exchange<'a> {
    pub dialer: &'a Dialer,
    pub secrets: &'a CurrentSecrets,
    pub limits: &'a Limits,
    pub permit: &'a Permit,
    pub timeouts: Timeouts,
}
/// Does the work while driving the connection that it uses, and drops the connection with it.
pub(crate) async fn alongside<T>(
    connection: BoxFuture<'static, hyper::Result<()>>,
    work: impl Future<Output = T>,
) -> T {
    // The connection is dropped as soon as it ends, which is how hyper reports some failures.
    match select(connection, pin!(work)).await {
        Either::Left((_, work)) => work.await,
        Either::Right((output, _)) => output,
    }
}

impl Exchange<'_> {
    pub async fn run<T, F: Future<Output = Result<T, Error>>>(
        self,
        mut outbound: Outbound,
        body: RequestBody,
        read: impl FnOnce(Response<ResponseBody>) -> F,
    ) -> Result<T, Error> {
        let body = self.prepare_body(&mut outbound, body).await?;
        let Outbound {
            destination,
            method,
            target,
            mut headers,
            slot: _slot,
        } = outbound;
        let connection = self
            .dialer
            .connect(self.permit, &destination, self.timeouts.connect)
            .await?;
        let mut uri = Uri::from(target);
        if let Some(proxy) = connection.forwarder {
            let absolute = Uri::try_from(format!("{destination}{uri}"));
            uri = absolute.map_err(|error| Error::InvalidUrl(error.to_string()))?;
            if let Some(credentials) = proxy.credentials {
                headers.insert(header::PROXY_AUTHORIZATION, credentials);
            }
        }
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        let is_head = method == Method::HEAD;
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;

        let broken = |error: hyper::Error| Error::from_hyper(&destination, &error);
        let handshake = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(connection.stream));
        let (mut sender, connection) = handshake.await.map_err(broken)?;
        alongside(Box::pin(connection), async {
            let patience = self.timeouts.first_byte.unwrap_or(SILENCE);
            let Ok(response) = timeout(patience, sender.send_request(request)).await else {
                return Err(Error::read_timeout(&destination));
            };
            let response = self.redact(response.map_err(broken)?, &destination, is_head)?;
            read(response).await
        })
        .await
    }

    /// Streams the body, unless it must be whole first: to swap a JSON field, or because the
    /// headers alone would complete the request.
    async fn prepare_body(
        &self,
        request: &mut Outbound,
        mut body: RequestBody,
    ) -> Result<RequestBody, Error> {
        let secrets = self.secrets.get();
        let swap = Swap::new(&secrets, self.permit, &request.destination);
        let may_hold_secrets = is_json(&request.headers) && swap.has_json_fields();
        let must_be_whole = match request.headers.get(header::CONTENT_LENGTH) {
            Some(length) => {
                may_hold_secrets || length.as_bytes().iter().all(|digit| *digit == b'0')
            }
            // hyper sends no body of unknown length with GET or HEAD.
            None => may_hold_secrets && ![Method::GET, Method::HEAD].contains(&request.method),
        };
        if !must_be_whole {
            return Ok(body);
        }
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(Error::UnfinishedBody)?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            if bytes.len() > self.limits.size(Limit::MessageSize) {
                return Err(self.limits.reached(Limit::MessageSize).into());
            }
        }
        if may_hold_secrets {
            bytes = match String::from_utf8(bytes) {
                Ok(text) => swap.json(text)?.into_bytes(),
                Err(binary) => binary.into_bytes(),
            };
        }
        request
            .headers
            .insert(header::CONTENT_LENGTH, bytes.len().into());
        Ok(full_body(bytes))
    }

    fn redact(
        &self,
        response: Response<Incoming>,
        destination: &Destination,
        is_head: bool,
    ) -> Result<Response<ResponseBody>, Error> {
        let (mut head, incoming) = response.into_parts();
        let secrets = self.secrets.get();
        let redactor = secrets.stream_redactor();
        if redactor.is_some() && !is_head && head.status != StatusCode::NOT_MODIFIED {
            require_plain(destination, head.status, &head.headers)?;
            // Redaction may change the length.
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let patience = self.timeouts.between_bytes.unwrap_or(SILENCE);
        let body = ResponseBody::new(
            incoming,
            self.secrets.clone(),
            redactor,
            destination.clone(),
            patience,
        );
        // The response is built afresh, since hyper keeps the server's reason phrase among the
        // extensions.
        let mut response = Response::new(body);
        *response.status_mut() = head.status;
        *response.headers_mut() = secrets.redact_headers(head.headers);
        Ok(response)
    }
}
/// Whether the body is declared to be JSON and nothing else. Under any other type, a server could
/// read the declared field as part of some free text.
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
) -> Result<(), Error> {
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
    Err(Error::Unredactable(format!(
        "{destination} sent a {flaw} response unasked, which the host cannot search for secrets. \
         Only a deployment without secrets may read one"
    )))
}

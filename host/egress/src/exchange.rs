//! One request and its response.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use tokio::time::timeout;
use vivarium_policy::{Destination, Limit, Limits, Permit};

use crate::{
    CurrentSecrets, Error, Outbound, RequestBody, ResponseBody,
    dial::{Dialer, Traffic},
    full_body,
    http_connection::{Head, HttpConnection},
    pool::{Pool, idle_time},
    secrets::Swap,
};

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
    pub pool: &'a Arc<Pool>,
    pub secrets: &'a CurrentSecrets,
    pub limits: &'a Limits,
    pub permit: &'a Permit,
    pub timeouts: Timeouts,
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
            headers,
            slot: _slot,
        } = outbound;
        let head = Head {
            destination,
            method,
            target,
            headers,
        };
        // hyper drops the body, and this clone with it, once all of it has been written.
        let uploading = Arc::new(());
        let in_body = uploading.clone();
        let body = body.map_err(move |error| {
            let _kept = &in_body;
            error
        });

        let generation = self.pool.generation();
        let (mut connection, response) = self.send(&head, body.boxed_unsync()).await?;
        let idle_time = idle_time(&connection, response.headers());
        let response = self.redact(response, &head.destination, head.method == Method::HEAD)?;
        let progress = response.body().progress();
        let is_uploading = || Arc::strong_count(&uploading) > 1;
        let is_awaited = || progress.is_waiting.load(Relaxed) || is_uploading();
        let output = connection.alongside(read(response), is_awaited).await?;
        if progress.has_ended.load(Relaxed) && connection.is_ready() && !is_uploading() {
            let owner = (self.permit, head.destination);
            self.pool.keep(connection, owner, generation, idle_time);
        }
        Ok(output)
    }

    /// Uses an idle connection if there is one. The server may have closed that meanwhile, so the
    /// request goes again on a new one, unless that could repeat its effect.
    async fn send(
        &self,
        head: &Head,
        mut body: RequestBody,
    ) -> Result<(HttpConnection, Response<Incoming>), Error> {
        let (destination, patience) = (&head.destination, self.timeouts.first_byte);
        let is_repeatable = head.method.is_safe() && body.is_end_stream();
        let mut idle = self.pool.take(self.permit, destination);
        loop {
            let was_idle = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => self.connect(destination).await?,
            };
            let sent = timeout(patience.unwrap_or(SILENCE), connection.send(head, body)).await;
            let failure = match sent.map_err(|_| Error::read_timeout(destination))? {
                Ok(response) => return Ok((connection, response)),
                Err(failure) => failure,
            };
            body = match failure.unsent {
                Some(unsent) if was_idle => unsent,
                None if was_idle && is_repeatable => full_body(Vec::new()),
                _ => return Err(failure.error),
            };
        }
    }

    async fn connect(&self, destination: &Destination) -> Result<HttpConnection, Error> {
        let patience = self.timeouts.connect;
        let dialling = self
            .dialer
            .connect(self.permit, destination, Traffic::AnyHttp, patience);
        let starting = Box::pin(HttpConnection::start(dialling.await?));
        let started = starting.await;
        started.map_err(|error| Error::from_hyper(destination, &error))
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
            // A body of unknown length goes with neither of these, as in HTTP/1.1 it would not.
            None if [Method::GET, Method::HEAD].contains(&request.method) => {
                return Ok(full_body(Vec::new()));
            }
            None => may_hold_secrets,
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

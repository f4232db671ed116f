//! One request and its response.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use jiff::Timestamp;
use tokio::time::timeout;
use vivarium_policy::{Destination, Limits, Permit};

use crate::{
    CurrentSecrets, Error, Outbound, RequestBody, ResponseBody,
    dial::{Dialer, Traffic},
    full_body,
    http_connection::{Head, HttpConnection},
    pool::{Pool, idle_time},
    request_body::{Body, Fields},
    secrets::{Swap, sigv4},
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
        let mut body = Body::read(body, &outbound, self.permit, self.limits).await?;
        let mut tokens = outbound.add_tokens(self.secrets, self.permit).await?;
        let Outbound {
            mut head,
            signer,
            slot: _slot,
            ..
        } = outbound;
        if let Body::Whole(bytes) = &mut body {
            if let Some(fields) = Fields::declared(&head, self.permit)
                && let Ok(text) = str::from_utf8(bytes)
            {
                let (route, fill) = ((self.permit, &head.destination), |swap: &Swap| {
                    fields.swap(swap, text)
                });
                *bytes = self.secrets.swap(route, &mut tokens, fill).await?.into();
            }
            head.headers
                .insert(header::CONTENT_LENGTH, bytes.len().into());
        }
        if let Some(name) = signer {
            let secrets = self.secrets.get();
            let key = secrets.expose(&name).unwrap_or_default();
            sigv4::sign(&mut head, body.bytes(), key, Timestamp::now())?;
        }
        let body = body.into_stream();
        // hyper drops the body, and this clone with it, once all of it has been written.
        let uploading = Arc::new(());
        let in_body = uploading.clone();
        let body = body.map_err(move |error| {
            let _kept = &in_body;
            error
        });

        let generation = self.pool.generation();
        let (mut connection, response) = self.send(&head, body.boxed_unsync()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            tokens.note_refusal();
        }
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

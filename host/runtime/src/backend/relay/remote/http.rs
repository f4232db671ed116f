//! One HTTP request to a remote server, with its credentials, its session and its redirects.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use vivarium_egress::{Error, Metering, ResponseBody, Timeouts, full_body, header_map};
use vivarium_protocol::{Printable, RpcError};

use super::{events::EventStream, upstream::Upstream};

const SESSION_ID: &str = "mcp-session-id";
const MAX_REDIRECTS: usize = 5;
/// About what the buffers of HTTP and TLS take for an open request.
const REQUEST_WEIGHT: usize = 64 << 10;
const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub(super) struct HttpClient<'a> {
    pub upstream: &'a Upstream,
    session: OnceLock<HeaderValue>,
    /// Where on its own origin the server sends POSTs on to, as many do to add a final slash.
    moved: OnceLock<Url>,
}

pub(super) struct HttpRequest<'a> {
    pub method: Method,
    /// With none, it goes to the server's own address.
    pub url: Option<&'a Url>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: &'a str,
}

pub(super) enum Reply {
    /// A stream of events, which has ended or given its answer.
    Streamed,
    Body(String),
    Refused(Refusal),
}

/// A response whose status is no success.
pub(super) struct Refusal {
    pub status: StatusCode,
    headers: HeaderMap,
    text: String,
}

/// A JSON-RPC error, as the body of a refusal.
#[derive(Deserialize)]
pub(super) struct StatedError {
    #[serde(default)]
    pub id: Value,
    pub error: RpcError,
}

impl<'a> HttpRequest<'a> {
    pub fn post(body: &'a str) -> Self {
        let headers = [
            ("content-type", "application/json".into()),
            ("content-length", body.len().to_string()),
            ("accept", "application/json, text/event-stream".into()),
        ];
        Self {
            method: Method::POST,
            url: None,
            headers: Vec::from(headers.map(|(name, value)| (name.into(), value.into_bytes()))),
            body,
        }
    }

    /// The request that opens a stream, or takes it up where it broke off.
    pub fn get(events: &EventStream) -> Self {
        let mut headers = vec![("accept".into(), "text/event-stream".into())];
        let last = events.last_id.clone();
        headers.extend(last.map(|id| ("last-event-id".into(), id.into_bytes())));
        Self {
            method: Method::GET,
            url: None,
            headers,
            body: "",
        }
    }
}

impl<'a> HttpClient<'a> {
    pub fn new(upstream: &'a Upstream) -> Self {
        Self {
            upstream,
            session: OnceLock::new(),
            moved: OnceLock::new(),
        }
    }

    pub fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    pub async fn end_session(&self) {
        if self.has_session() {
            let request = HttpRequest {
                method: Method::DELETE,
                url: None,
                headers: Vec::new(),
                body: "",
            };
            let _ = self.send(request, &mut EventStream::default()).await;
        }
    }

    /// Sends a request, and reads its response. Each redirect is checked against the permit, and
    /// only the server's own origin gets its credentials.
    pub async fn send(
        &self,
        request: HttpRequest<'_>,
        events: &mut EventStream,
    ) -> Result<Reply, Error> {
        let (upstream, own) = (self.upstream, self.upstream.address.url());
        let permit = upstream.link.permit();
        let _held = upstream.link.account().reserve(REQUEST_WEIGHT)?;
        let mut url = request.url.or(self.moved.get()).unwrap_or(own).clone();
        let mut can_renew = upstream.credentials.can_renew;
        for _ in 0..=MAX_REDIRECTS {
            let (target, headers) = self.head_for(&request, &url)?;
            let (egress, method) = (upstream.egress(), request.method.clone());
            let outbound =
                egress.prepare_as(Metering::Relayed, permit, method, target.as_str(), headers)?;
            let body = full_body(request.body.into());
            let reply = egress.send(permit, outbound, body, Timeouts::default(), |response| {
                self.read(response, events)
            });
            let reply = reply.await?;
            let is_unauthorized =
                matches!(&reply, Reply::Refused(it) if it.status == StatusCode::UNAUTHORIZED);
            if is_unauthorized && std::mem::take(&mut can_renew) {
                continue;
            }
            let Some(next) = reply.redirect(&request.method, &url) else {
                return Ok(reply);
            };
            if request.method == Method::POST && url == *own && next.origin() == own.origin() {
                let _ = self.moved.set(next.clone());
            }
            url = next;
        }
        Err(Error::InvalidUrl(format!(
            "The server redirected more than {MAX_REDIRECTS} times"
        )))
    }

    fn head_for(&self, request: &HttpRequest<'_>, url: &Url) -> Result<(Url, HeaderMap), Error> {
        let (upstream, mut headers) = (self.upstream, header_map(&request.headers)?);
        if let Some(revision) = upstream.link.revision() {
            let revision = HeaderValue::from_static(revision.as_str());
            headers.insert("mcp-protocol-version", revision);
        }
        if let Some(id) = self.session.get() {
            headers.insert(SESSION_ID, id.clone());
        }
        if url.origin() != upstream.address.url().origin() {
            return Ok((url.clone(), headers));
        }
        headers.extend(header_map(&upstream.credentials.headers)?);
        Ok((upstream.credentials.added_to(url), headers))
    }

    async fn read(
        &self,
        response: Response<ResponseBody>,
        events: &mut EventStream,
    ) -> Result<Reply, Error> {
        let (head, mut body) = response.into_parts();
        let is_success = head.status.is_success();
        if let Some(id) = head.headers.get(SESSION_ID).filter(|_| is_success) {
            self.session.get_or_init(|| id.clone());
        }
        let kind = head.headers.get(header::CONTENT_TYPE);
        let kind = kind.map(|kind| kind.as_bytes().to_ascii_lowercase());
        if is_success && kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            events.read(self.upstream, body).await?;
            return Ok(Reply::Streamed);
        }
        let (mut whole, mut held) = (Vec::new(), self.upstream.link.account().hold());
        while let Some(frame) = body.next().await? {
            let chunk = frame.into_data().unwrap_or_default();
            let size = whole.len() + chunk.len();
            if !is_success && size > MAX_REFUSAL_BYTES {
                break;
            }
            self.upstream.output.make_room(&mut held, size).await?;
            whole.extend_from_slice(&chunk);
        }
        let text = String::from_utf8_lossy(&whole).into_owned();
        if is_success {
            return Ok(Reply::Body(text));
        }
        Ok(Reply::Refused(Refusal {
            status: head.status,
            headers: head.headers,
            text,
        }))
    }
}

impl Reply {
    /// Where the request should go instead. Only 307 and 308 ask for the same POST again.
    fn redirect(&self, method: &Method, from: &Url) -> Option<Url> {
        let Self::Refused(refusal) = self else {
            return None;
        };
        let status = refusal.status.as_u16();
        let is_followed = matches!(status, 307 | 308) || method.is_safe() && status / 100 == 3;
        from.join(refusal.header(header::LOCATION).filter(|_| is_followed)?)
            .ok()
    }
}

impl Refusal {
    fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.text.to_ascii_lowercase().contains(word)
    }

    pub fn stated_error(&self) -> Option<StatedError> {
        serde_json::from_str(&self.text).ok()
    }

    pub fn explain(&self, upstream: &Upstream) -> String {
        let mut text = format!("The remote server answered {}", self.status);
        let words = self.stated_error().map(|stated| stated.error.message);
        let words = upstream
            .address
            .mask(words.as_deref().unwrap_or(&self.text).trim());
        // A page of HTML says nothing in its first lines.
        if !words.is_empty() && !words.starts_with('<') {
            text += &format!(": {}", Printable::line(&format!("{words:.300}")));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            text += &format!("\n{}", upstream.advice_on_credentials());
        } else if let Some(wait) = self.header(header::RETRY_AFTER) {
            text += &format!(", with Retry-After: {wait:.40}");
        } else if let Some(location) = self.header(header::LOCATION) {
            let place = upstream
                .address
                .mask(location.split('?').next().unwrap_or_default());
            text += &format!(", and points to {place:.200}");
        }
        text
    }
}

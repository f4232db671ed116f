//! The POSTs that carry events to a URL. They are the host's own, so they hold no plugin's secrets.

mod connection;
mod reach;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use tokio::time::timeout;
use url::Position;
use vivarium_policy::CallbackUrl;
use vivarium_protocol::FROM_PLUGIN;
use vivarium_quota::Account;

use self::connection::KeptConnection;
pub use self::reach::{CallbackReach, OwnAddress};
use crate::{Dialer, Error, outbound::USER_AGENT};

/// The time for connecting, sending and the head of the answer together.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// The time for the answer's body, without which the answer still counts.
const BODY_TIME: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 16 << 10;

/// Sends POSTs to one URL, one at a time, on a connection that it keeps. It follows no redirect.
pub struct Poster {
    url: CallbackUrl,
    reach: CallbackReach,
    dialer: Arc<Dialer>,
    account: Arc<Account>,
    kept: Option<KeptConnection>,
}

pub struct PostAnswer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// The body, which is empty if it was long, slow or cut short.
    pub body: Bytes,
}

impl Poster {
    pub fn new(
        url: CallbackUrl,
        reach: CallbackReach,
        dialer: Arc<Dialer>,
        account: Arc<Account>,
    ) -> Self {
        Self {
            url,
            reach,
            dialer,
            account,
            kept: None,
        }
    }

    pub fn url(&self) -> &CallbackUrl {
        &self.url
    }

    /// Sends a JSON body. Dropping the future closes the connection.
    pub async fn post(
        &mut self,
        headers: &[(&'static str, String)],
        body: Bytes,
    ) -> Result<PostAnswer, Error> {
        let Ok(answered) = timeout(ANSWER_TIME, self.send(headers, body)).await else {
            return Err(Error::read_timeout(self.url.destination()));
        };
        let (connection, response) = answered?;
        let (head, body) = response.into_parts();
        let mut answer = PostAnswer {
            status: head.status,
            retry_after: retry_after(&head.headers),
            body: Bytes::new(),
        };
        let reading = Limited::new(body, MAX_BODY_BYTES).collect();
        if let Ok(Ok(body)) = timeout(BODY_TIME, reading).await {
            answer.body = body.to_bytes();
            self.kept = Some(connection);
        }
        Ok(answer)
    }

    async fn send(
        &mut self,
        headers: &[(&'static str, String)],
        body: Bytes,
    ) -> Result<(KeptConnection, Response<Incoming>), Error> {
        // A server may close an idle connection just as it is used, which is no failure of its own.
        if let Some(mut kept) = self.kept.take() {
            let request = self.request(&kept, headers, body.clone())?;
            if let Ok(response) = kept.send(request).await {
                return Ok((kept, response));
            }
        }
        let destination = self.url.destination();
        let opening = KeptConnection::open(&self.dialer, &self.reach, destination, &self.account);
        let mut fresh = opening.await?;
        let request = self.request(&fresh, headers, body)?;
        match fresh.send(request).await {
            Ok(response) => Ok((fresh, response)),
            Err(error) => Err(Error::from_hyper(self.url.destination(), &error)),
        }
    }

    fn request(
        &self,
        connection: &KeptConnection,
        headers: &[(&'static str, String)],
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>, Error> {
        let url = self.url.url();
        let mut request = match connection.forwarder() {
            None => Request::post(&url[Position::BeforePath..]),
            Some(proxy) => {
                let request = Request::post(url.as_str());
                match &proxy.credentials {
                    Some(credentials) => request.header(header::PROXY_AUTHORIZATION, credentials),
                    None => request,
                }
            }
        };
        let host = &url[Position::BeforeHost..Position::AfterPort];
        request = request
            .header(header::HOST, host)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::CONTENT_TYPE, "application/json")
            .header(FROM_PLUGIN, "1");
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        request
            .body(Full::new(body))
            .map_err(|cause| Error::InvalidMessage(format!("The POST cannot be made: {cause}")))
    }
}

/// Reads either form of the header: seconds, or a date (RFC 9110 §10.2.3).
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    date.duration_since(SystemTime::now()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_to_come() {
        let read = |text: &str| {
            retry_after(&HeaderMap::from_iter([(
                header::RETRY_AFTER,
                text.parse().unwrap(),
            )]))
        };
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
        assert!((500..=600).contains(&read(&soon).unwrap().as_secs()));
        for useless in ["-1", "soon", "Thu, 01 Jan 2015 00:00:00 GMT"] {
            assert_eq!(read(useless), None, "{useless}");
        }
    }
}

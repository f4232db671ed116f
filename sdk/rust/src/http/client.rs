//! Requests that are sent at once, during the call.

use std::{
    io::Read,
    time::{Duration, Instant},
};

use url::Url;

use super::{
    Incoming, Request, Response,
    exchange::{self, Patience},
    redirect,
};
use crate::{Error, ErrorKind, Result};

impl Request {
    /// Sends the request now, with a default [`Client`], and reads the whole response.
    pub fn send(self) -> Result<Response> {
        Client::new().send(self)
    }
}

/// How requests are sent. It holds no connection.
///
/// A 404 or a 500 is a response, not an error. A request is not undone if the call fails.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Client {
    timeout: Option<Duration>,
    idle_timeout: Duration,
    redirects: u8,
    max_body: usize,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    pub const fn new() -> Self {
        Self {
            timeout: None,
            idle_timeout: Duration::from_secs(30),
            redirects: 0,
            max_body: 8 << 20,
        }
    }

    /// Bounds the whole exchange, redirects and the body included. By default only the call's own limit does.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Bounds each wait for the server; 30 seconds by default.
    pub const fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            ..self
        }
    }

    /// Follows up to this many redirects, and fails at the next. By default a redirect is returned as it is.
    ///
    /// The host checks each hop. Another origin gets only the headers that cannot be credentials.
    pub const fn follow_redirects(self, redirects: u8) -> Self {
        Self { redirects, ..self }
    }

    /// Bounds a body that is read into memory; 8 MiB by default. [`Read`] on an [`Incoming`] has no bound.
    pub const fn max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// Sends the request and reads the whole response.
    pub fn send(&self, request: Request) -> Result<Response> {
        self.open(request)?.into_response()
    }

    /// Sends the request, and returns when the response's headers have come.
    pub fn open(&self, mut request: Request) -> Result<Incoming> {
        let patience = self.patience();
        let mut url = parse(&request.url)?;
        for _ in 0..=self.redirects {
            let has_body =
                !request.body.is_empty() || ["POST", "PUT", "PATCH"].contains(&&*request.method);
            request.remove_header("content-length");
            if has_body {
                request.headers.push((
                    "content-length".into(),
                    request.body.len().to_string().into(),
                ));
            }
            let mut body = request.body.as_slice();
            let (head, body) =
                exchange::start(&url, &request, has_body.then_some(&mut body), patience)?;
            match redirect::location(&head).filter(|_| self.redirects > 0) {
                Some(location) => {
                    url = redirect::follow(&mut request, &url, head.status, &location)?
                }
                None => return Ok(Incoming::new(url, head, body, self.max_body)),
            }
        }
        Err(Error::new(
            ErrorKind::Limit,
            format_args!(
                "{} redirects more than {} times",
                request.url, self.redirects
            ),
        ))
    }

    /// Sends the request with a body that is streamed from `body`, in chunks unless it has a `content-length` header.
    ///
    /// No redirect is followed, because the body cannot be read twice. If reading fails, the server sees a broken upload.
    pub fn upload(&self, request: Request, mut body: impl Read) -> Result<Incoming> {
        if !request.body.is_empty() {
            return Err(Error::invalid(
                "the request already has a body; use `send` or `open`, or leave it out",
            ));
        }
        let url = parse(&request.url)?;
        let (head, body) = exchange::start(&url, &request, Some(&mut body), self.patience())?;
        Ok(Incoming::new(url, head, body, self.max_body))
    }

    fn patience(&self) -> Patience {
        let deadline = self
            .timeout
            .and_then(|timeout| Some((Instant::now().checked_add(timeout)?, timeout)));
        Patience {
            idle: self.idle_timeout,
            deadline,
        }
    }
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| {
        Error::invalid(format_args!(
            "{url:?} is not a URL ({error}); one looks like https://example.com/page"
        ))
    })
}

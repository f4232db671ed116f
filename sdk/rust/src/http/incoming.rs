//! A response whose body is still arriving.

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use url::Url;

use super::{Response, exchange::Body};
use crate::{Error, ErrorKind, Result};

/// Read its body with [`Read`], or all at once within [`Client::max_body`](super::Client::max_body).
///
/// A body that is cut short is an error, never an early end. It works only during the call that made it.
pub struct Incoming {
    url: Url,
    head: Response,
    body: Body,
    max_body: usize,
}

impl Incoming {
    pub(super) fn new(url: Url, head: Response, body: Body, max_body: usize) -> Self {
        Self {
            url,
            head,
            body,
            max_body,
        }
    }

    /// Where the response came from, after any redirects.
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn status(&self) -> u16 {
        self.head.status
    }

    /// The status and headers, with an empty body.
    pub fn head(&self) -> &Response {
        &self.head
    }

    pub fn into_response(mut self) -> Result<Response> {
        let mut body = Vec::new();
        let max_body = self.max_body;
        self.by_ref()
            .take((max_body as u64).saturating_add(1))
            .read_to_end(&mut body)?;
        if body.len() > max_body {
            let origin = self.url.origin().ascii_serialization();
            let message = format!(
                "the response from {origin} is over the {max_body} bytes that may be held in memory"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(self.head.with_body(body))
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        Ok(self.into_response()?.body)
    }

    /// Fails unless the body is UTF-8.
    pub fn text(self) -> Result<String> {
        self.into_response()?.text().map(Into::into)
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.into_response()?.json()
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| {
            let message = format!(
                "reading from {} failed: {error}",
                self.url.origin().ascii_serialization()
            );
            io::Error::other(Error::new(error.kind(), message).into_host())
        })
    }
}

//! HTTP messages that are held in memory.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

pub use crate::host::types::{HttpRequest as Request, HttpResponse as Response};
use crate::{Error, ErrorKind, Result};

/// Percent-encodes text for one path segment, or one key or value of a query.
///
/// No encoding protects the segments `.` and `..`: refuse those.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    pub fn put(url: impl Into<String>) -> Self {
        Self::new("PUT", url)
    }

    pub fn patch(url: impl Into<String>) -> Self {
        Self::new("PATCH", url)
    }

    pub fn delete(url: impl Into<String>) -> Self {
        Self::new("DELETE", url)
    }

    pub fn head(url: impl Into<String>) -> Self {
        Self::new("HEAD", url)
    }

    /// Adds `key=value` to the query, escaped.
    pub fn with_query(mut self, key: &str, value: impl Display) -> Self {
        let end = self.url.find('#').unwrap_or(self.url.len());
        let separator = if self.url[..end].contains('?') {
            '&'
        } else {
            '?'
        };
        self.url.insert_str(
            end,
            &format!("{separator}{}={}", escape(key), escape(&value.to_string())),
        );
        self
    }

    /// Sets `authorization`. The token is usually a placeholder from [`secret`](crate::settings::secret).
    pub fn with_bearer(mut self, token: impl Display) -> Self {
        self.remove_header("authorization");
        self.with_header("authorization", format!("Bearer {token}"))
    }
}

impl Response {
    pub fn new(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Turns any status but 2xx into an error that quotes the start of the body.
    pub fn error_for_status(self) -> Result<Self> {
        let kind = match self.status {
            200..300 => return Ok(self),
            404 | 410 => ErrorKind::NotFound,
            408 | 429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(300)]);
        Err(Error::new(
            kind,
            format_args!(
                "the server answered HTTP {}: {:?}",
                self.status,
                start.trim()
            ),
        ))
    }
}

macro_rules! headers_and_body {
    ($($message:ty),*) => {$(
        impl $message {
            pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
                self.headers.push((name.into(), value.into()));
                self
            }

            /// Removes every header of this name, in any letter case.
            pub fn remove_header(&mut self, name: &str) {
                self.headers.retain(|(found, _)| !found.eq_ignore_ascii_case(name));
            }

            pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
                self.body = body.into();
                self
            }

            /// Sets the body and its `content-type`.
            pub fn with_json(mut self, body: &impl Serialize) -> Result<Self> {
                self.remove_header("content-type");
                Ok(self.with_header("content-type", "application/json").with_body(serde_json::to_vec(body)?))
            }

            /// The first header of this name, in any letter case, if its value is UTF-8.
            pub fn header(&self, name: &str) -> Option<&str> {
                let (_, value) = self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name))?;
                str::from_utf8(value).ok()
            }

            pub fn text(&self) -> Result<&str> {
                str::from_utf8(&self.body).map_err(|error| Error::invalid(format!("the body is not text: {error}")))
            }

            pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
                serde_json::from_slice(&self.body)
                    .map_err(|error| Error::invalid(format!("the body is not the expected JSON: {error}")))
            }
        }
    )*};
}

headers_and_body!(Request, Response);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_value_stays_text() {
        let request = Request::get("https://a.example/p#top?")
            .with_query("q", "a&b=c #é+")
            .with_query("n", 2);
        assert_eq!(
            request.url,
            "https://a.example/p?q=a%26b%3Dc%20%23%C3%A9%2B&n=2#top?"
        );
    }

    #[test]
    fn a_failing_status_becomes_an_error_that_quotes_the_body() {
        assert_eq!(
            Response::new(204).error_for_status(),
            Ok(Response::new(204))
        );
        let error = Response::new(404)
            .with_body("no such page\n")
            .error_for_status()
            .unwrap_err();
        assert_eq!(
            error,
            Error::not_found("the server answered HTTP 404: \"no such page\"")
        );
    }
}

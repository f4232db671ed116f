//! The request that a redirect asks for (RFC 9110 §15.4).

use std::borrow::Cow;

use url::Url;

use super::{Request, Response};
use crate::{Error, Result};

/// A credential can be in a header of any name, so another origin gets only these.
const HARMLESS: [&str; 7] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "content-encoding",
    "content-type",
    "range",
    "user-agent",
];

pub(super) fn location(response: &Response) -> Option<Cow<'_, str>> {
    let is_redirect = matches!(response.status, 301 | 302 | 303 | 307 | 308);
    let (_, value) = response
        .headers
        .iter()
        .find(|(name, _)| is_redirect && name.eq_ignore_ascii_case("location"))?;
    Some(String::from_utf8_lossy(value))
}

/// Changes the request's method, headers and body for the next hop, and gives that hop's URL.
pub(super) fn follow(
    request: &mut Request,
    from: &Url,
    status: u16,
    location: &str,
) -> Result<Url> {
    let to = from.join(location).map_err(|error| {
        Error::other(format_args!(
            "{from} redirects to {location:?}, which is not a URL: {error}"
        ))
    })?;
    if matches!(
        (status, request.method.as_str()),
        (301 | 302, "POST") | (303, _)
    ) && request.method != "HEAD"
    {
        request.method = "GET".into();
        request.body.clear();
        request
            .headers
            .retain(|(name, _)| !name.to_ascii_lowercase().starts_with("content-"));
    }
    if to.origin() != from.origin() {
        request.headers.retain(|(name, _)| {
            HARMLESS
                .iter()
                .any(|harmless| name.eq_ignore_ascii_case(harmless))
        });
    }
    Ok(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(method: &str, status: u16, location: &str) -> (Request, Url) {
        let mut request = Request::new(method, "https://a.example/x/y")
            .with_bearer("t")
            .with_header("X-Api-Key", "k")
            .with_header("Accept", "*/*")
            .with_json(&1)
            .unwrap();
        let from = request.url.parse().unwrap();
        let to = follow(&mut request, &from, status, location).unwrap();
        (request, to)
    }

    #[test]
    fn credentials_stay_within_their_origin() {
        let (request, to) = after("GET", 302, "../z?q");
        assert_eq!(to.as_str(), "https://a.example/z?q");
        assert_eq!(request.header("authorization"), Some("Bearer t"));
        for elsewhere in [
            "//b.example/",
            "http://a.example/",
            "https://a.example:444/",
            "https://sub.a.example/",
        ] {
            let (request, _) = after("GET", 302, elsewhere);
            let names: Vec<_> = request
                .headers
                .iter()
                .map(|(name, _)| name.as_str())
                .collect();
            assert_eq!(names, ["Accept", "content-type"], "{elsewhere}");
        }
    }

    #[test]
    fn the_status_decides_whether_the_method_and_body_survive() {
        for (method, status, expected) in [
            ("POST", 302, "GET"),
            ("PUT", 303, "GET"),
            ("HEAD", 303, "HEAD"),
            ("PUT", 301, "PUT"),
            ("POST", 307, "POST"),
        ] {
            let (request, _) = after(method, status, "/");
            assert_eq!(request.method, expected);
            assert_eq!(request.body.is_empty(), expected == "GET");
            assert_eq!(request.header("content-type").is_none(), expected == "GET");
        }
    }
}

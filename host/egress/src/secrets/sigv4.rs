//! Signs a request with AWS Signature Version 4, for a guest that lacks the key.
//!
//! The guest's `Authorization` header says whose key it is, for which region and service. An AWS SDK
//! writes one by signing with the key's placeholder. The host signs again, at its own time.

use std::collections::BTreeSet;

use aws_lc_rs::{digest, hmac};
use http::{HeaderMap, HeaderValue, header};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Secrets;
use crate::{Error, http_connection::Head};

const SCHEME: &str = "AWS4-HMAC-SHA256";
const CONTENT_HASH: &str = "x-amz-content-sha256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const ESCAPED_IN_PATHS: &AsciiSet = &ESCAPED.remove(b'/');

/// Whether the request asks to be signed.
pub(crate) fn is_wanted(headers: &HeaderMap) -> bool {
    let authorization = headers.get(header::AUTHORIZATION);
    authorization.is_some_and(|it| it.as_bytes().starts_with(SCHEME.as_bytes()))
}

/// Signing takes `Authorization` apart, and the echo of a secret's part would not be redacted. So
/// only a secret that is one word, as a key's id is, may have its placeholder there.
pub(crate) fn require_whole_secrets(unswapped: &HeaderMap, secrets: &Secrets) -> Result<(), Error> {
    let is_word = |value: &str| value.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let values = unswapped.get_all(header::AUTHORIZATION).into_iter();
    let mut names = values.flat_map(|value| secrets.placeholders_in(value.as_bytes()));
    match names.find(|name| !secrets.expose(name).is_some_and(is_word)) {
        Some(name) => Err(Error::InvalidSecret(format!(
            "The secret {name} is no key's id, so it cannot be part of a signature"
        ))),
        None => Ok(()),
    }
}

/// Whether signing takes the whole body, since the request states no hash of it.
pub(crate) fn needs_body(headers: &HeaderMap) -> bool {
    !headers.contains_key(CONTENT_HASH)
}

/// `body` is the whole body, if [`needs_body`].
pub(crate) fn sign(head: &mut Head, body: &[u8], key: &str, now: Timestamp) -> Result<(), Error> {
    let invalid = |text: &str| Error::InvalidMessage(text.into());
    let asked = head.headers.remove(header::AUTHORIZATION);
    let asked = asked.as_ref().and_then(|it| it.to_str().ok());
    let field = |name: &str| {
        asked?
            .split([' ', ','])
            .find_map(|it| it.strip_prefix(name))
    };
    let credential = Vec::from_iter(field("Credential=").unwrap_or_default().split('/'));
    let ([id, region, service] | [id, _, region, service, "aws4_request"]) = credential[..] else {
        return Err(invalid(
            "To have a request signed, send Authorization: AWS4-HMAC-SHA256 \
             Credential=KEY-ID/REGION/SERVICE",
        ));
    };
    let hash = match head.headers.get(CONTENT_HASH) {
        Some(stated) => String::from_utf8_lossy(stated.as_bytes()).into_owned(),
        None => sha256(body),
    };
    if hash.starts_with("STREAMING-AWS4") {
        return Err(invalid("The host cannot sign each chunk of a body"));
    }
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let value =
        |text: &str| HeaderValue::try_from(text).map_err(|_| invalid("A signature is not ASCII"));
    head.headers.insert("x-amz-date", value(&time)?);
    if service == "s3" {
        head.headers.insert(CONTENT_HASH, value(&hash)?);
    }

    let listed = Vec::from_iter(field("SignedHeaders=").unwrap_or_default().split(';'));
    let is_signed =
        |name: &&str| *name == "host" || name.starts_with("x-amz-") || listed.contains(name);
    let names = BTreeSet::from_iter(head.headers.keys().map(|it| it.as_str()).filter(is_signed));
    let signed = Vec::from_iter(names.iter().copied()).join(";");
    let request = [
        head.method.as_str(),
        &canonical_path(head.target.path(), service),
        &canonical_query(head.target.query().unwrap_or_default()),
        &String::from_iter(names.iter().map(|it| canonical_header(&head.headers, it))),
        &signed,
        &hash,
    ]
    .join("\n");
    let scope = [&time[..8], region, service, "aws4_request"];
    let text = format!(
        "{SCHEME}\n{time}\n{}\n{}",
        scope.join("/"),
        sha256(request.as_bytes())
    );
    let steps = scope.into_iter().chain([&*text]);
    let signature = steps.fold(format!("AWS4{key}").into_bytes(), |key, step| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        hmac::sign(&key, step.as_bytes()).as_ref().into()
    });
    let (scope, signature) = (scope.join("/"), hex::encode(signature));
    let mut authorization = value(&format!(
        "{SCHEME} Credential={id}/{scope}, SignedHeaders={signed}, Signature={signature}"
    ))?;
    authorization.set_sensitive(true);
    head.headers.insert(header::AUTHORIZATION, authorization);
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn escaped_once(text: &str, escaped: &'static AsciiSet) -> String {
    percent_encode(&Vec::from_iter(percent_decode_str(text)), escaped).to_string()
}

/// S3 takes a path as it is. Every other service drops its empty segments, and escapes it again.
fn canonical_path(path: &str, service: &str) -> String {
    if service == "s3" {
        let segments = path.split('/').map(|it| escaped_once(it, ESCAPED));
        return Vec::from_iter(segments).join("/");
    }
    let mut path = path.as_bytes().to_vec();
    path.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
    percent_encode(&path, ESCAPED_IN_PATHS).to_string()
}

fn canonical_query(query: &str) -> String {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let escape = |text: &str| escaped_once(&text.replace('+', " "), ESCAPED);
    let mut pairs = Vec::from_iter(pairs.map(|(key, value)| [escape(key), escape(value)]));
    pairs.sort();
    Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
}

fn canonical_header(headers: &HeaderMap, name: &str) -> String {
    let tidy = |value: &HeaderValue| {
        let text = String::from_utf8_lossy(value.as_bytes());
        Vec::from_iter(text.split_ascii_whitespace()).join(" ")
    };
    let values = Vec::from_iter(headers.get_all(name).iter().map(tidy));
    format!("{name}:{}\n", values.join(","))
}

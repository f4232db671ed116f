//! The steps of a `wasi:http` request.

use std::{collections::BTreeMap, fmt::Debug};

use vivarium_sdk::{Context as _, Error, Result, serde_json::Value};
use wasip2::{
    http::{
        outgoing_handler,
        types::{
            Fields, FutureIncomingResponse, IncomingResponse, Method, OutgoingRequest, Scheme,
        },
    },
    io::streams::{InputStream, OutputStream, StreamError},
};

pub type Headers = BTreeMap<String, String>;

pub fn failed(error: impl Debug) -> Error {
    Error::other(format!("{error:?}"))
}

/// Splits the URL without judging it.
pub fn request(method: &str, url: &str, headers: &Headers) -> Result<OutgoingRequest> {
    let (scheme, rest) = url.split_once("://").context("no scheme")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| (name.clone(), value.clone().into_bytes()))
        .collect();
    let request = OutgoingRequest::new(Fields::from_list(&headers).map_err(failed)?);
    request
        .set_method(&Method::Other(method.into()))
        .ok()
        .context("bad method")?;
    request
        .set_scheme(Some(if scheme == "http" {
            &Scheme::Http
        } else {
            &Scheme::Https
        }))
        .map_err(failed)?;
    request
        .set_authority(Some(authority))
        .ok()
        .context("bad authority")?;
    request
        .set_path_with_query(Some(path))
        .ok()
        .context("bad path")?;
    Ok(request)
}

pub fn start(request: OutgoingRequest) -> Result<FutureIncomingResponse> {
    outgoing_handler::handle(request, None).map_err(failed)
}

pub fn write(stream: &OutputStream, bytes: &[u8]) -> Result<()> {
    bytes
        .chunks(4096)
        .try_for_each(|chunk| stream.blocking_write_and_flush(chunk))
        .map_err(failed)
}

pub fn await_response(pending: &FutureIncomingResponse) -> Result<IncomingResponse> {
    pending.subscribe().block();
    pending
        .get()
        .context("no response")?
        .map_err(failed)?
        .map_err(failed)
}

/// An error carries what had been read.
pub fn read_to_end(stream: &InputStream) -> Result<String> {
    let mut text = String::new();
    loop {
        match stream.blocking_read(1 << 16) {
            Ok(bytes) => text.push_str(&String::from_utf8_lossy(&bytes)),
            Err(StreamError::Closed) => return Ok(text),
            Err(StreamError::LastOperationFailed(error)) => {
                return Err(Error::other(format!(
                    "broke after {text:?}: {}",
                    error.to_debug_string()
                )));
            }
        }
    }
}

pub fn listed(headers: Vec<(String, Vec<u8>)>) -> Value {
    headers
        .into_iter()
        .map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned()))
        .collect()
}

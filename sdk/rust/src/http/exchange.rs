//! One request and its response, on `wasi:http`.

use std::{
    io::{self, Read},
    time::{Duration, Instant},
};

use url::{Position, Url};
use wasip2::{
    clocks::monotonic_clock,
    http::{
        outgoing_handler,
        types::{
            Fields, FutureIncomingResponse, HeaderError, IncomingBody, IncomingResponse, Method,
            OutgoingBody, OutgoingRequest, RequestOptions, Scheme, http_error_code,
        },
    },
    io::{
        poll::{Pollable, poll},
        streams::{InputStream, StreamError},
    },
};

use super::{Request, Response, failure::explain};
use crate::{Context as _, Error, ErrorKind, Result};

const CHUNK: usize = 64 << 10;

/// How long to wait for the server.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub idle: Duration,
    /// With the timeout that it came from.
    pub deadline: Option<(Instant, Duration)>,
}

impl Patience {
    /// The time that the next wait may take.
    fn allowance(&self) -> Result<Duration> {
        let Some((deadline, timeout)) = self.deadline else {
            return Ok(self.idle);
        };
        match deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("timed out after {timeout:?}"),
            )),
            left => Ok(left.min(self.idle)),
        }
    }

    fn wait(&self, for_any: &[&Pollable]) -> Result<()> {
        let timer = monotonic_clock::subscribe_duration(nanos(self.allowance()?));
        if poll(&[for_any, &[&timer]].concat()) != [for_any.len() as u32] {
            return Ok(());
        }
        self.allowance()?;
        Err(Error::new(
            ErrorKind::Unavailable,
            format_args!("timed out: the server was silent for {:?}", self.idle),
        ))
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Sends the request with `body` in place of its own, and waits for the response's head.
pub(super) fn start(
    url: &Url,
    request: &Request,
    body: Option<&mut dyn Read>,
    patience: Patience,
) -> Result<(Response, Body)> {
    let outgoing = prepare(url, request)?;
    let response = transmit(outgoing, body, patience).context(format_args!(
        "the request to {} failed",
        url.origin().ascii_serialization()
    ))?;
    let head = Response {
        status: response.status(),
        headers: response.headers().entries(),
        body: Vec::new(),
    };
    let owner = response.consume().map_err(taken)?;
    Ok((
        head,
        Body {
            stream: owner.stream().map_err(taken)?,
            _owner: owner,
            failure: None,
            patience,
        },
    ))
}

fn taken((): ()) -> Error {
    Error::other("the host would not hand over the body")
}

fn prepare(url: &Url, request: &Request) -> Result<OutgoingRequest> {
    let scheme = match url.scheme() {
        "http" => Scheme::Http,
        "https" => Scheme::Https,
        other => {
            return Err(Error::invalid(format_args!(
                "a URL must start with http:// or https://, not {other}:"
            )));
        }
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid(
            "a URL cannot hold a user name or password; they go in an Authorization header",
        ));
    }
    let headers = Fields::new();
    for (name, value) in &request.headers {
        headers.append(name, value).map_err(|error| match error {
            HeaderError::InvalidSyntax => Error::invalid(format_args!(
                "the header {name:?} has a character that its name or value cannot hold"
            )),
            _ => Error::invalid(format_args!("only the host may set the header {name:?}")),
        })?;
    }
    let outgoing = OutgoingRequest::new(headers);
    let refused = |part: &'static str| {
        move |()| Error::invalid(format_args!("the request's {part} is malformed"))
    };
    outgoing
        .set_method(&method(&request.method))
        .map_err(refused("method"))?;
    outgoing
        .set_scheme(Some(&scheme))
        .map_err(refused("scheme"))?;
    outgoing
        .set_authority(Some(&url[Position::BeforeHost..Position::AfterPort]))
        .map_err(refused("host"))?;
    let target = &url[Position::BeforePath..Position::AfterQuery];
    outgoing
        .set_path_with_query(Some(target))
        .map_err(refused("path or query"))?;
    Ok(outgoing)
}

fn method(name: &str) -> Method {
    match name {
        "GET" => Method::Get,
        "HEAD" => Method::Head,
        "POST" => Method::Post,
        "PUT" => Method::Put,
        "PATCH" => Method::Patch,
        "DELETE" => Method::Delete,
        "OPTIONS" => Method::Options,
        other => Method::Other(other.into()),
    }
}

fn transmit(
    request: OutgoingRequest,
    body: Option<&mut dyn Read>,
    patience: Patience,
) -> Result<IncomingResponse> {
    let upload = body
        .map(|source| request.body().map(|sink| (source, sink)))
        .transpose()
        .map_err(taken)?;
    // `Patience` keeps the time. This lifts the host's defaults out of its way, where the host agrees.
    let options = RequestOptions::new();
    let longer = Some(nanos(patience.idle.saturating_mul(2)));
    let _ = options.set_between_bytes_timeout(longer);
    if upload.is_none() {
        let _ = options.set_first_byte_timeout(longer);
    }
    let future = outgoing_handler::handle(request, Some(options)).map_err(explain)?;
    if let Some((source, sink)) = upload
        && let Some(early) = send_body(source, sink, &future, patience)?
    {
        return Ok(early);
    }
    loop {
        if let Some(response) = arrived(&future)? {
            return Ok(response);
        }
        patience.wait(&[&future.subscribe()])?;
    }
}

fn arrived(future: &FutureIncomingResponse) -> Result<Option<IncomingResponse>> {
    future
        .get()
        .map(|outcome| outcome.map_err(taken)?.map_err(explain))
        .transpose()
}

/// Gives the response if it came before the body's end. Returning without `finish` breaks the upload off.
fn send_body(
    source: &mut dyn Read,
    sink: OutgoingBody,
    future: &FutureIncomingResponse,
    patience: Patience,
) -> Result<Option<IncomingResponse>> {
    let stream = sink.write().map_err(taken)?;
    let mut early = None;
    let mut buffer = vec![0; CHUNK];
    loop {
        patience.allowance()?;
        // When the other side stops reading, the response or its error says why.
        let Ok(room) = stream.check_write() else {
            return Ok(early);
        };
        if room == 0 {
            if early.is_some() {
                patience.wait(&[&stream.subscribe()])?;
                continue;
            }
            patience.wait(&[&stream.subscribe(), &future.subscribe()])?;
            early = arrived(future)?;
            // A server that has refused may never read the rest (RFC 9112 §9.5).
            if early
                .as_ref()
                .is_some_and(|response| response.status() >= 300)
            {
                return Ok(early);
            }
            continue;
        }
        let length = match source.read(&mut buffer[..room.min(CHUNK as u64) as usize]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            outcome => outcome.context("cannot read the body to send")?,
        };
        if length == 0 {
            break;
        }
        match stream.write(&buffer[..length]) {
            Ok(()) => {}
            Err(StreamError::Closed) => return Ok(early),
            Err(StreamError::LastOperationFailed(error)) => return Err(stream_failure(&error)),
        }
    }
    drop(stream);
    OutgoingBody::finish(sink, None).map_err(explain)?;
    Ok(early)
}

fn stream_failure(error: &wasip2::io::error::Error) -> Error {
    http_error_code(error).map_or_else(
        || Error::new(ErrorKind::Unavailable, error.to_debug_string()),
        explain,
    )
}

pub(super) struct Body {
    // Fields drop in order, and the host traps if a stream outlives its body.
    stream: InputStream,
    _owner: IncomingBody,
    /// WASI reports a failure once, and after that an ordinary end.
    failure: Option<Error>,
    patience: Patience,
}

impl Body {
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        while !buffer.is_empty() {
            self.patience.allowance()?;
            match self.stream.read(buffer.len() as u64) {
                Ok(bytes) if bytes.is_empty() => self.patience.wait(&[&self.stream.subscribe()])?,
                Ok(bytes) => return Ok(bytes.as_slice().read(buffer)?),
                Err(StreamError::Closed) => break,
                Err(StreamError::LastOperationFailed(error)) => {
                    return Err(self.failure.insert(stream_failure(&error)).clone());
                }
            }
        }
        Ok(0)
    }
}

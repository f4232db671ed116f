//! Sends whatever it is told to. It uses `wasi:http` directly and checks nothing, and no tool is in the feature set
//! that opens the network, so whatever refuses a request is the sandbox.

mod relayed;
mod wire;

use std::{
    cell::RefCell,
    io::{BufRead as _, BufReader, Write as _},
    net::TcpStream,
};

use vivarium_sdk::{
    Context as _, Error, Result,
    serde_json::{Value, json},
    settings, tool,
};
use wasip2::{
    http::types::{FutureIncomingResponse, IncomingBody, OutgoingBody},
    io::streams::InputStream,
};

use crate::wire::{Headers, await_response, failed, listed, read_to_end, request, start, write};

thread_local! {
    static HELD: RefCell<Option<(InputStream, IncomingBody, FutureIncomingResponse)>> = const { RefCell::new(None) };
}

/// What stands for the token.
#[tool]
fn placeholder() -> Result<String> {
    settings::secret("token")
}

/// Send a request, and give the response as JSON.
#[tool]
fn send(
    url: String,
    #[default("GET")] method: String,
    #[default] headers: Headers,
    body: Option<String>,
) -> Result<String> {
    let request = request(&method, &url, &headers)?;
    let outgoing = body
        .as_ref()
        .map(|_| request.body())
        .transpose()
        .map_err(failed)?;
    let pending = start(request)?;
    if let Some((outgoing, text)) = outgoing.zip(body) {
        // The response says why a write failed.
        let _ = write(&outgoing.write().map_err(failed)?, text.as_bytes());
        let _ = OutgoingBody::finish(outgoing, None);
    }
    let response = await_response(&pending)?;
    let incoming = response.consume().map_err(failed)?;
    let body = read_to_end(&incoming.stream().map_err(failed)?)?;
    let trailers = IncomingBody::finish(incoming);
    trailers.subscribe().block();
    let trailers = trailers
        .get()
        .context("no trailers")?
        .map_err(failed)?
        .map_err(failed)?;
    let trailers = trailers.map_or(Value::Null, |trailers| listed(trailers.entries()));
    let headers = listed(response.headers().entries());
    Ok(json!({"status": response.status(), "headers": headers, "body": body, "trailers": trailers}).to_string())
}

/// POST "0123456789", fetch `cue`, and then never finish the body.
#[tool]
fn abandon(
    url: String,
    #[default] headers: Headers,
    cue: String,
    /// `drop` the body, `return` with it open, `trap`, or go on `writing`.
    how: String,
) -> Result<&'static str> {
    let request = request("POST", &url, &headers)?;
    let outgoing = request.body().map_err(failed)?;
    let pending = start(request)?;
    let stream = outgoing.write().map_err(failed)?;
    write(&stream, b"0123456789")?;
    await_response(&start(wire::request("GET", &cue, &Headers::new())?)?)?;
    match how.as_str() {
        "drop" => {
            drop((stream, outgoing));
            await_response(&pending)?;
        }
        "return" => std::mem::forget((stream, outgoing, pending)),
        "trap" => std::process::abort(),
        "writing" => loop {
            // Giving up at a refusal would do the host's work for it.
            let _ = write(&stream, &[b'.'; 4096]);
        },
        _ => return Err(Error::invalid(how)),
    }
    Ok("abandoned")
}

/// Open this many requests at once, and wait for the last.
#[tool]
fn crowd(url: String, count: usize) -> Result<String> {
    let pending: Vec<_> = (0..count)
        .map(|_| start(request("GET", &url, &Headers::new())?))
        .collect::<Result<_>>()?;
    Ok(await_response(pending.last().context("no requests")?)?
        .status()
        .to_string())
}

/// Read the first bytes of a response, and keep its stream for a later call.
#[tool]
fn hold(url: String) -> Result<String> {
    let pending = start(request("GET", &url, &Headers::new())?)?;
    let incoming = await_response(&pending)?.consume().map_err(failed)?;
    let stream = incoming.stream().map_err(failed)?;
    let first = stream.blocking_read(1024).map_err(failed)?;
    HELD.set(Some((stream, incoming, pending)));
    Ok(String::from_utf8(first)?)
}

/// Read on from the stream that `hold` kept.
#[tool]
fn read_held() -> Result<String> {
    HELD.with_borrow(|held| read_to_end(&held.as_ref().context("nothing is held")?.0))
}

/// Send a line over TCP, give the line that comes back, and leave the connection open.
#[tool]
fn converse(address: String, #[default("hello")] line: String) -> Result<String> {
    let mut stream = TcpStream::connect(address).map_err(failed)?;
    stream
        .write_all(format!("{line}\n").as_bytes())
        .map_err(failed)?;
    let mut answer = String::new();
    BufReader::new(&stream)
        .read_line(&mut answer)
        .map_err(failed)?;
    std::mem::forget(stream);
    Ok(answer)
}

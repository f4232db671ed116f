//! Uses the parts of the SDK's HTTP client that no real plugin does.

use std::{
    io::{self, Read as _},
    time::Duration,
};

use vivarium_sdk::{
    Result,
    http::{Client, Request},
    tool,
};

/// Stream this many bytes, and give the status and body of the answer.
#[tool]
fn upload(url: String, bytes: u64) -> Result<String> {
    let incoming = Client::new().upload(Request::put(url), io::repeat(7).take(bytes))?;
    Ok(format!("{} {}", incoming.status(), incoming.text()?))
}

/// Get a short body, and give its status or the error with its kind.
#[tool]
fn get(
    url: String,
    #[default(600_000)] timeout_ms: u64,
    #[default(600_000)] idle_ms: u64,
) -> String {
    let client = Client::new()
        .timeout(Duration::from_millis(timeout_ms))
        .idle_timeout(Duration::from_millis(idle_ms));
    format!(
        "{:?}",
        client
            .max_body(10)
            .send(Request::get(url))
            .map(|response| response.status)
    )
}

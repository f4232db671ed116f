//! Requests to the homeserver.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use vivarium_sdk::{
    Error, ErrorKind, Result,
    http::{Client, Request, Response, escape},
    settings,
};

const CLIENT: Client = Client::new().timeout(Duration::from_secs(20));

/// A request to `/_matrix/API/PATH…`. Each part of the path stays one segment.
pub fn request_to(method: &str, api: &str, path: &[&str]) -> Result<Request> {
    let homeserver: String = settings::parse("homeserver")?;
    let mut url = format!("{}/_matrix/{api}", homeserver.trim_end_matches('/'));
    for segment in path {
        if matches!(*segment, "" | "." | "..") {
            return Err(Error::invalid(format!(
                "{segment:?} is not a Matrix identifier"
            )));
        }
        url = format!("{url}/{}", escape(segment));
    }
    Ok(Request::new(method, url).with_bearer(settings::secret("token")?))
}

pub fn request(method: &str, path: &[&str]) -> Result<Request> {
    request_to(method, "client/v3", path)
}

pub fn send<T: DeserializeOwned>(request: Request) -> Result<T> {
    check(CLIENT.send(request)?)?.json()
}

pub fn write(method: &str, path: &[&str], body: &Value) -> Result<Value> {
    send(request(method, path)?.with_json(body)?)
}

/// None if there is no such thing.
pub fn find<T: DeserializeOwned>(path: &[&str]) -> Result<Option<T>> {
    found(send(request("GET", path)?))
}

/// The content of a room's state event whose key is empty, or null.
pub fn state(room: &str, kind: &str) -> Result<Value> {
    Ok(find(&["rooms", room, "state", kind])?.unwrap_or_default())
}

fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Turns a refusal into an error in the homeserver's words.
pub fn check(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let body: Value = response.json().unwrap_or_default();
    let (kind, advice) = match response.status {
        // Nothing that waits may be given up because of a bad token.
        401 => (ErrorKind::Unavailable, ". Check the secret `token`".into()),
        403 => (ErrorKind::Denied, String::new()),
        404 if body["errcode"] == "M_NOT_FOUND" => (ErrorKind::NotFound, String::new()),
        300..=399 | 404 => (
            ErrorKind::Other,
            ". Check that the setting `homeserver` is the client API's address".into(),
        ),
        429 => {
            let seconds = response
                .header("retry-after")
                .and_then(|seconds| seconds.parse().ok());
            let seconds = seconds.or(body["retry_after_ms"]
                .as_u64()
                .map(|millis| millis.div_ceil(1000)));
            (
                ErrorKind::Unavailable,
                seconds
                    .map(|seconds| format!(". Try again in {seconds} s"))
                    .unwrap_or_default(),
            )
        }
        408 | 500.. => (ErrorKind::Unavailable, String::new()),
        _ => (ErrorKind::Invalid, String::new()),
    };
    let [code, words] =
        ["errcode", "error"].map(|member| body[member].as_str().unwrap_or_default());
    let said = format!("{code:.64} {words:.300}");
    Err(Error::new(
        kind,
        format!(
            "the homeserver answered HTTP {} {:?}{advice}",
            response.status,
            said.trim()
        ),
    ))
}

/// Whether the same request may work later.
pub fn may_pass(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unavailable | ErrorKind::Limit | ErrorKind::Conflict
    )
}

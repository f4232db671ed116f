//! Does what a test tells it, and reports every background call as an event whose text is JSON.

use std::time::{Duration, UNIX_EPOCH};

use vivarium_sdk::{
    Error, Event, Result, call, events,
    http::{Request, Response},
    on_response, on_socket, on_timer, on_webhook,
    requests::{self, Answer, Outgoing},
    serde_json::{Value, json},
    settings,
    sockets::{self, Activity, Message},
    store,
    timers::{self, Fired, Timer},
    tool,
};

const SOCKET: &str = "line";

fn report(what: &Value) -> Result<()> {
    events::push(Event::text(what.to_string()).to_everyone())
}

/// Make the `timer`, `response` or `closed` handler fail, or stop failing.
#[tool]
fn set_failing(handler: String, failing: bool) -> Result<()> {
    store::set(&handler, &failing)
}

fn fail_if_told(handler: &str) -> Result<()> {
    match store::get(handler)? {
        Some(true) => Err(Error::other(format!(
            "call {} failed on purpose",
            call::id()
        ))),
        _ => Ok(()),
    }
}

/// Reports the delivery, then ends as its `x-outcome` header says, with the headers in `x-answer`.
#[on_webhook(feature = "relay.hooks")]
fn plain(request: Request) -> Result<Response> {
    let headers: Vec<_> = request
        .headers
        .iter()
        .map(|(name, value)| (name, String::from_utf8_lossy(value)))
        .collect();
    report(
        &json!({"method": request.method, "url": request.url, "headers": headers, "size": request.body.len()}),
    )?;
    let status = match request.header("x-outcome").unwrap_or("200") {
        "invalid" => return Err(Error::invalid("that is no delivery")),
        "fail" => return Err(Error::other("private detail")),
        "trap" => panic!("trapped on purpose"),
        "stall" => {
            println!("stalling");
            std::thread::sleep(Duration::MAX);
            200
        }
        status => status.parse()?,
    };
    let answer = request
        .header("x-answer")
        .unwrap_or_default()
        .split('|')
        .filter_map(|line| line.split_once(": "));
    let response = answer.fold(Response::new(status), |response, (name, value)| {
        response.with_header(name, value)
    });
    Ok(response.with_body(request.body))
}

#[on_webhook(feature = "relay.signed")]
fn hex(request: Request) -> Result<Response> {
    plain(request)
}

#[on_webhook(feature = "relay.signed")]
fn base64(request: Request) -> Result<Response> {
    plain(request)
}

/// Set a timer that repeats.
#[tool(feature = "relay.timers")]
fn every(name: String, millis: u64) -> Result<String> {
    Timer::every(Duration::from_millis(millis))
        .name(name)
        .set(&())
}

/// Set a timer on a cron schedule.
#[tool(feature = "relay.timers")]
fn cron(name: String, expression: String, zone: String) -> Result<String> {
    Timer::cron(&expression, &zone).name(name).set(&())
}

/// Set a timer that fires once.
#[tool(feature = "relay.timers")]
fn after(name: String, millis: u64) -> Result<String> {
    Timer::after(Duration::from_millis(millis))
        .name(name)
        .set(&())
}

/// Cancel a timer.
#[tool(feature = "relay.timers")]
fn cancel_timer(name: String) -> Result<()> {
    timers::cancel(&name)
}

#[on_timer(feature = "relay.timers")]
fn fired(_: (), fired: Fired) -> Result<()> {
    fail_if_told("timer")?;
    let due = fired.due.duration_since(UNIX_EPOCH)?.as_millis();
    report(&json!({"timer": fired.name, "due": due, "call": call::id()}))
}

/// Have the host send a request, whose body is its name.
#[tool(feature = "relay.calls")]
fn request(
    name: String,
    url: String,
    #[default("POST".into())] method: String,
    #[default(Vec::new())] headers: Vec<(String, String)>,
    #[default(600_000)] timeout_ms: u64,
    /// Send it again at once until it succeeds.
    #[default(false)]
    insist: bool,
    #[default(false)] then_fail: bool,
) -> Result<String> {
    let request = Request::new(method, &url).with_body(name.clone());
    let request = headers.into_iter().fold(request, |request, (name, value)| {
        request.with_header(name, value)
    });
    let name = Outgoing::new(request)
        .name(name)
        .timeout(Duration::from_millis(timeout_ms))
        .send(&insist.then_some(url))?;
    if then_fail {
        Err(Error::other("failed on purpose"))
    } else {
        Ok(name)
    }
}

/// Cancel a request.
#[tool(feature = "relay.calls")]
fn cancel_request(name: String) -> Result<()> {
    requests::cancel(&name)
}

#[on_response(feature = "relay.calls")]
fn answered(answer: Answer, again: Option<String>) -> Result<()> {
    fail_if_told("response")?;
    if let Some(url) = again.filter(|_| !answer.response.as_ref().is_ok_and(Response::is_success)) {
        Outgoing::new(Request::post(&url))
            .name(&answer.name)
            .send(&url)?;
    }
    report(&match answer.response {
        Ok(response) => {
            json!({"request": answer.name, "status": response.status, "body": response.text()?})
        }
        Err(error) => json!({"request": answer.name, "error": format!("{error:?}")}),
    })
}

/// The placeholder for the token.
#[tool(feature = "relay.token")]
fn token() -> Result<String> {
    settings::secret("token")
}

/// Open the socket, and send these messages in the same call.
#[tool(feature = "relay.calls")]
fn open(url: String, #[default(Vec::new())] texts: Vec<String>) -> Result<()> {
    sockets::open(SOCKET, &url, &[])?;
    send(texts)
}

/// Send messages on the socket.
#[tool(feature = "relay.calls")]
fn send(texts: Vec<String>) -> Result<()> {
    texts
        .into_iter()
        .try_for_each(|text| sockets::send(SOCKET, text))
}

/// Close the socket.
#[tool(feature = "relay.calls")]
fn close(code: u16, reason: String) -> Result<()> {
    sockets::close(SOCKET, code, &reason)
}

#[on_socket(feature = "relay.calls")]
fn line(activity: Activity) -> Result<()> {
    match activity {
        Activity::Opened => report(&json!("opened")),
        Activity::Message(Message::Binary(bytes)) => sockets::send(SOCKET, bytes),
        Activity::Message(Message::Text(text)) => match text.as_str() {
            "invalid" => Err(Error::invalid("that is no message")),
            "fail" => Err(Error::other("failed on purpose")),
            "stall" => {
                println!("stalling");
                std::thread::sleep(Duration::MAX);
                Ok(())
            }
            _ => report(&json!({"text": text})),
        },
        Activity::Closed { code, reason } => {
            fail_if_told("closed")?;
            report(&json!({"closed": code, "reason": reason}))
        }
    }
}

//! Deliveries from GitHub. The host has checked their signature.

mod seen;
mod summary;

use vivarium_sdk::{
    Event, Result, events,
    http::{Request, Response},
    on_webhook,
    serde_json::{self, Value, json},
};

use summary::{Summary, line};

#[on_webhook(feature = "github.events")]
fn github(request: Request) -> Result<Response> {
    let Some(kind) = request
        .header("x-github-event")
        .filter(|kind| is_word(kind))
    else {
        return Ok(answer(400, "X-GitHub-Event must name the event"));
    };
    let delivery = request
        .header("x-github-delivery")
        .filter(|id| !id.is_empty());
    if delivery.is_some_and(|id| id.len() > 128) {
        return Ok(answer(400, "X-GitHub-Delivery is over 128 bytes"));
    }
    let Some(payload) = payload(&request.body) else {
        return Ok(answer(
            400,
            "The body must be a JSON object, or a form with one in `payload`",
        ));
    };
    if kind == "ping" {
        return Ok(answer(200, "pong"));
    }
    if let Some(id) = delivery
        && !seen::record(id)?
    {
        return Ok(answer(200, "Already received"));
    }
    events::push(event(kind, delivery, &payload)?)?;
    Ok(answer(200, "Received"))
}

/// GitHub shows this under Recent Deliveries.
fn answer(status: u16, words: &str) -> Response {
    Response::new(status)
        .with_header("content-type", "text/plain")
        .with_body(words)
}

/// The body decides its format, since the signature does not cover `Content-Type`.
fn payload(body: &[u8]) -> Option<Value> {
    let payload: Value = match body.starts_with(b"payload=") {
        true => serde_json::from_str(&form_urlencoded::parse(body).next()?.1).ok()?,
        false => serde_json::from_slice(body).ok()?,
    };
    payload.is_object().then_some(payload)
}

/// Whether it can be part of a tag. Some actions are the sender's own words.
fn is_word(text: &str) -> bool {
    (1..=200).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
}

fn event(kind: &str, delivery: Option<&str>, payload: &Value) -> Result<Event> {
    let summary = Summary::of(kind, payload);
    let repository = line(&payload["repository"]["full_name"]);
    let action = line(&payload["action"]);
    let mut origin = json!({
        "source": "github",
        "event": kind,
        "action": action,
        "delivery": delivery,
        "repository": repository,
        "number": summary.number,
        "sender": line(&payload["sender"]["login"]),
        "url": summary.url,
    });
    if let Some(members) = origin.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }

    let mut tags = vec![format!("github:{kind}")];
    let facets = [
        ("action", action),
        (
            "repo",
            repository.map(|name| name.replace('/', ":").to_lowercase()),
        ),
        (
            "review",
            line(&payload["review"]["state"]).map(|state| state.to_lowercase()),
        ),
        ("conclusion", line(&payload[kind]["conclusion"])),
    ];
    for (key, value) in facets {
        tags.extend(
            value
                .filter(|value| is_word(value))
                .map(|value| format!("github:{key}={value}")),
        );
    }
    tags.extend(summary::is_merge(kind, payload).then(|| "github:merged".into()));
    match payload["sender"]["type"].as_str() {
        Some("Bot") => tags.push("chat:from-bot".into()),
        Some("User") => tags.push("chat:from-human".into()),
        _ => {}
    }
    tags.into_iter()
        .fold(Event::text(summary.text), Event::tag)
        .to_everyone()
        .origin(&origin)
}

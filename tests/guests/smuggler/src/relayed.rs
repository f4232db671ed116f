//! Requests and sockets that the host works for the guest. Whatever comes back is pushed as an event.

use vivarium_sdk::{
    Event, Result, events,
    http::Request,
    on_response, on_socket, requests,
    serde_json::json,
    sockets::{self, Activity, Message},
    tool,
};

use crate::wire::{Headers, listed};

/// Have the host send a request.
#[tool]
fn queue(
    url: String,
    #[default("GET")] method: String,
    #[default] headers: Headers,
    #[default] body: String,
) -> Result<String> {
    let headers = headers
        .into_iter()
        .map(|(name, value)| (name, value.into()))
        .collect();
    requests::send(
        Request {
            method,
            url,
            headers,
            body: body.into(),
        },
        &(),
    )
}

#[on_response(feature = "smuggler.net")]
fn answered(answer: requests::Answer) -> Result<()> {
    events::push(Event::text(match answer.response {
        Ok(response) => {
            json!({"body": response.text()?, "headers": listed(response.headers)}).to_string()
        }
        Err(error) => error.to_string(),
    }))
}

/// Have the host open a socket.
#[tool]
fn dial(url: String, #[default] headers: Headers) -> Result<&'static str> {
    let headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    sockets::open("line", &url, &headers)?;
    Ok("dialling")
}

/// Send text on the socket.
#[tool]
fn say(text: String) -> Result<&'static str> {
    sockets::send("line", text)?;
    Ok("said")
}

#[on_socket(feature = "smuggler.net")]
fn line(activity: Activity) -> Result<()> {
    events::push(Event::text(match activity {
        Activity::Opened => "opened".into(),
        Activity::Message(Message::Text(text)) => text,
        Activity::Message(Message::Binary(bytes)) => String::from_utf8(bytes)?,
        Activity::Closed { code, reason } => format!("closed {code:?} {reason}"),
    }))
}

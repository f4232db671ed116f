//! What the agent says, as room events.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vivarium_sdk::{Content, Context as _, Error, Result, call};

use crate::{api, event::text, markdown, media, users};

/// An event has at most 65,536 bytes, some of which the homeserver needs.
const LARGEST_CONTENT: usize = 60_000;

pub struct Place<'a> {
    pub room: &'a str,
    pub thread: Option<&'a str>,
    pub reply_to: Option<&'a str>,
}

enum Part<'a> {
    Text(Value),
    Media(&'a [u8], &'a str),
}

/// Sends each run of text, and each image or sound, as a message. Gives the id of the first.
pub fn say(place: &Place, content: &[Content]) -> Result<String> {
    let parts = parts(content)?;
    // Asked afresh: a room may have become encrypted since the last sync.
    if !api::state(place.room, "m.room.encryption")?.is_null() {
        return Err(Error::invalid(
            "the room is encrypted, which is not supported; nothing was sent",
        ));
    }
    let mut first = None;
    for (index, part) in parts.into_iter().enumerate() {
        let sent = send_part(place, index, part);
        let id = if index == 0 {
            sent?
        } else {
            sent.context(format_args!("only the first {index} parts were sent"))?
        };
        first.get_or_insert(id);
    }
    first.ok_or_else(|| Error::invalid("there is nothing to send"))
}

/// Checks all of the content before any is sent.
fn parts(content: &[Content]) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    for run in content.chunk_by(|a, b| a.as_text().is_some() && b.as_text().is_some()) {
        if let Some((bytes, mime_type)) = run[0].as_media() {
            parts.push(Part::Media(bytes, mime_type));
            continue;
        }
        let texts: Option<Vec<_>> = run.iter().map(Content::as_text).collect();
        let texts = texts.ok_or_else(|| {
            Error::invalid("only text, and images and sounds with `data`, can be sent")
        })?;
        if texts.iter().any(|text| !text.trim().is_empty()) {
            parts.push(Part::Text(text_message(&texts.join("\n\n"))?));
        }
    }
    Ok(parts)
}

fn text_message(body: &str) -> Result<Value> {
    let fits = |content: &Value| content.to_string().len() <= LARGEST_CONTENT;
    let mentioned: BTreeSet<_> = users::named_in(body).collect();
    let plain = json!({"msgtype": "m.text", "body": body, "m.mentions": {"user_ids": mentioned}});
    if !fits(&plain) {
        return Err(Error::invalid(format!(
            "a message has at most {LARGEST_CONTENT} bytes; send this in parts"
        )));
    }
    let formatted = markdown::to_html(body).map(|html| {
        let mut content = plain.clone();
        content["format"] = "org.matrix.custom.html".into();
        content["formatted_body"] = html.into();
        content
    });
    Ok(formatted.filter(fits).unwrap_or(plain))
}

fn send_part(place: &Place, index: usize, part: Part) -> Result<String> {
    let mut content = match part {
        Part::Text(content) => content,
        Part::Media(bytes, mime_type) => {
            let kind = if mime_type.starts_with("audio/") {
                "audio"
            } else {
                "image"
            };
            let name = format!(
                "{kind}.{}",
                mime_type.split(['/', '+', ';']).nth(1).unwrap_or("bin")
            );
            json!({
                "msgtype": format!("m.{kind}"),
                "body": name,
                "url": media::upload(bytes, mime_type, &name)?,
                "info": {"mimetype": mime_type, "size": bytes.len()},
                "m.mentions": {},
            })
        }
    };
    match (place.thread, place.reply_to) {
        (Some(root), reply_to) => {
            content["m.relates_to"] = json!({
                "rel_type": "m.thread",
                "event_id": root,
                "m.in_reply_to": {"event_id": reply_to.unwrap_or(root)},
                "is_falling_back": reply_to.is_none(),
            });
        }
        (None, Some(id)) => content["m.relates_to"] = json!({"m.in_reply_to": {"event_id": id}}),
        (None, None) => {}
    }
    send_event(place.room, "m.room.message", index, &content)
}

pub fn react(room: &str, event: &str, key: &str) -> Result<()> {
    let content =
        json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": event, "key": key}});
    send_event(room, "m.reaction", 0, &content).map(drop)
}

/// The transaction id is the same whenever this call runs, so the homeserver makes one event of any repeats.
fn send_event(room: &str, kind: &str, index: usize, content: &Value) -> Result<String> {
    let answer = api::write(
        "PUT",
        &[
            "rooms",
            room,
            "send",
            kind,
            &format!("{}.{index}", call::id()),
        ],
        content,
    )?;
    Ok(text(&answer["event_id"]).into())
}

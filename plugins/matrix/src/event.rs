//! Room events. Anyone in a room can put anything in `content`, so it is read leniently.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

/// An event that has not been parsed, so that one bad event cannot spoil the answer that carries it.
pub type Raw = Box<RawValue>;

/// The kinds of event that can become a message, or change a channel.
pub const KINDS: [&str; 11] = [
    "m.reaction",
    "m.room.canonical_alias",
    "m.room.encrypted",
    "m.room.encryption",
    "m.room.member",
    "m.room.message",
    "m.room.name",
    "m.room.redaction",
    "m.room.tombstone",
    "m.room.topic",
    "m.sticker",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub event_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub sender: String,
    pub origin_server_ts: i64,
    pub state_key: Option<String>,
    pub content: Value,
    pub unsigned: Value,
    /// From room version 11 it is in `content`.
    redacts: Value,
}

/// An answer of `/messages`.
#[derive(Deserialize)]
pub struct Page {
    pub chunk: Vec<Raw>,
    #[serde(default)]
    pub state: Vec<Raw>,
    pub end: Option<String>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Event {
    pub fn parse(raw: &RawValue) -> Option<Self> {
        serde_json::from_str(raw.get()).ok()
    }

    /// The event to which this one has a relation of this type.
    pub fn related(&self, rel_type: &str) -> Option<&str> {
        let relation = &self.content["m.relates_to"];
        relation["event_id"]
            .as_str()
            .filter(|_| relation["rel_type"] == rel_type)
    }

    /// In a thread, a reply may be only a fallback for clients that show no threads.
    pub fn replies_to(&self) -> Option<&str> {
        let relation = &self.content["m.relates_to"];
        relation["m.in_reply_to"]["event_id"]
            .as_str()
            .filter(|_| relation["is_falling_back"] != true)
    }

    pub fn redacts(&self) -> Option<&str> {
        self.redacts
            .as_str()
            .or(self.content["redacts"].as_str())
            .filter(|_| self.kind == "m.room.redaction")
    }

    /// The content that is shown: for an edit, the new one.
    pub fn shown(&self) -> &Value {
        if self.related("m.replace").is_some() {
            &self.content["m.new_content"]
        } else {
            &self.content
        }
    }

    /// Without the quotation that older clients put before a reply.
    pub fn body(&self) -> &str {
        let body = text(&self.shown()["body"]);
        if !self.content["m.relates_to"]["m.in_reply_to"].is_object() || !body.starts_with("> ") {
            return body;
        }
        let quoted: usize = body
            .split_inclusive('\n')
            .take_while(|line| line.starts_with("> "))
            .map(str::len)
            .sum();
        // Newer clients send no fallback, so a quotation that does not open with a sender is the user's own.
        let is_fallback = body.starts_with("> <@") || body.starts_with("> * <@");
        if is_fallback {
            body[quoted..].trim_start_matches('\n')
        } else {
            body
        }
    }

    /// The user, and their membership before and after, if it changed.
    pub fn membership_change(&self) -> Option<(&str, &str, &str)> {
        let (before, after) = (
            text(&self.unsigned["prev_content"]["membership"]),
            text(&self.content["membership"]),
        );
        Some((self.state_key.as_deref()?, before, after))
            .filter(|_| self.kind == "m.room.member" && before != after)
    }
}

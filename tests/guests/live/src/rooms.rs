//! Channels of the type `room`. It starts with `room:lobby`.

use vivarium_sdk::{
    Content, Context as _, Disposition, Error, Result,
    channels::{
        self, Acknowledgement, Channel, Direction, Draft, Message, Opening, Progress, Publication,
    },
    on_channel, on_start,
    serde_json::{self, Value, json},
    store, tool,
};

use crate::{attachment, record};

/// The rooms `news` and `log` go one way only.
fn room(name: &str) -> Result<Channel> {
    let (name, label) = name.split_once('=').unwrap_or((name, name));
    let direction = match name {
        "news" => Direction::Inbound,
        "log" => Direction::Outbound,
        _ => Direction::Bidirectional,
    };
    Channel::new(format!("room:{name}"), label)
        .direction(direction)
        .address(&json!({"name": name}))
}

fn text_of(content: &[Content]) -> String {
    content.iter().filter_map(Content::as_text).collect()
}

#[on_start(feature = "live.rooms")]
fn start() -> Result<()> {
    if store::get::<bool>("declared")?.is_none() {
        declare(vec!["lobby".into()])
    } else {
        Ok(())
    }
}

/// Replace the rooms. Each is `NAME` or `NAME=LABEL`, and gets the id `room:NAME`.
#[tool]
fn declare(rooms: Vec<String>) -> Result<()> {
    channels::declare(
        "room",
        rooms
            .iter()
            .map(|name| room(name))
            .collect::<Result<Vec<_>>>()?,
    )?;
    store::set("declared", &true)
}

/// Deliver a message from Ada, whose id is its text.
#[tool]
fn say(
    text: String,
    #[default("lobby".to_owned())] room: String,
    #[default(Vec::new())] tags: Vec<String>,
    #[default(false)] attach: bool,
    /// Declare this room, and no other, in the same call.
    #[default(false)]
    declare: bool,
) -> Result<()> {
    if declare {
        self::declare(vec![room.clone()])?;
    }
    let mut message = Message::new(format!("room:{room}"), &text, "ada")
        .author_name("Ada")
        .thread("main")
        .content(&*text);
    if attach {
        message = message.content(attachment(&text, Disposition::Reference)?);
    }
    channels::deliver(tags.into_iter().fold(message, Message::tag))
}

struct Room;

#[on_channel(feature = "live.rooms")]
impl channels::Handler for Room {
    fn publish(&self, publication: Publication) -> Result<Option<String>> {
        let text = text_of(&publication.content);
        record(json!({"published": text, "in": publication.channel_id}))?;
        Ok(Some(format!("sent-{text}")))
    }

    fn open(&self, opening: Opening) -> Result<Channel> {
        let address: Value = serde_json::from_str(opening.address.as_deref().unwrap_or("{}"))?;
        let known = opening
            .channel_id
            .as_deref()
            .and_then(|id| id.strip_prefix("room:"));
        room(
            known
                .or(address["name"].as_str())
                .context("the address names no room")?,
        )
    }

    fn close(&self, channel_id: &str) -> Result<()> {
        record(json!({"closed": channel_id}))
    }

    fn preview(&self, draft: Draft) -> Result<()> {
        record(match draft.progress {
            Progress::Chunk { index, delta } => json!({"draft": delta, "index": index}),
            Progress::Complete(content) => json!({"drafted": text_of(&content)}),
            _ => return Err(Error::invalid("an unknown kind of draft")),
        })
    }

    fn acknowledge(&self, acknowledgement: Acknowledgement) -> Result<Option<String>> {
        if acknowledgement.message_id == "gone" {
            return Err(Error::not_found("there is no such message"));
        }
        record(
            json!({"acknowledged": acknowledgement.message_id, "intent": acknowledgement.intent}),
        )?;
        Ok(Some("seen".into()))
    }

    fn typing(&self, channel_id: &str, is_typing: bool) -> Result<()> {
        record(json!({"typing": is_typing, "in": channel_id}))
    }
}

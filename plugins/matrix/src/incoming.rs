//! A room event as a channel message, with its tags (MCPL §16.2).

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Map, Value, json};
use vivarium_sdk::{
    Result, blobs,
    channels::{self, Message},
};

use crate::{
    api,
    event::{Event, text},
    media::Attachment,
    room::Room,
    sync, users,
};

const UNREADABLE: &str =
    "This room is encrypted, which is not supported: its messages cannot be read or answered.";

/// What an event says, and the tags that follow from its content.
pub struct Gist {
    pub text: String,
    pub tags: Vec<&'static str>,
}

/// Fails with an error that may pass if the homeserver cannot supply something yet; `is_last_try` does without.
pub fn deliver(mut room: Room, event: &Event, is_last_try: bool) -> Result<()> {
    let me = sync::own_user()?.unwrap_or_default();
    let Some(mut gist) = gist(event).filter(|_| event.sender != me) else {
        return Ok(());
    };
    let is_warning = gist.tags.contains(&"matrix:encrypted");
    if is_warning && room.is_warned {
        return Ok(());
    }

    let mut metadata = Map::from_iter([("roomId".to_owned(), json!(room.id))]);
    let relations = [
        ("edits", event.related("m.replace")),
        ("reactsTo", event.related("m.annotation")),
        ("deletes", event.redacts()),
        ("replyTo", event.replies_to()),
    ];
    let mut thread = event.related("m.thread").map(str::to_owned);
    if let Some((relation, id)) = relations
        .into_iter()
        .find_map(|(relation, id)| Some((relation, id?)))
    {
        metadata.insert(relation.into(), id.into());
        let target = match api::find::<Event>(&["rooms", &room.id, "event", id]) {
            Err(error) if api::may_pass(&error) && !is_last_try => return Err(error),
            outcome => outcome.ok().flatten(),
        };
        if let Some(target) = target {
            // Servers pass on an edit of someone else's message, and clients must ignore it.
            if relation == "edits" && target.sender != event.sender {
                return Ok(());
            }
            if relation == "deletes" && target.kind == "m.reaction" {
                gist = Gist {
                    text: "Removed a reaction".into(),
                    tags: vec!["chat:reaction-remove"],
                };
            }
            if target.sender == me {
                gist.tags.push(if relation == "replyTo" {
                    "chat:reply"
                } else {
                    "chat:to-self"
                });
            }
            thread = thread.or(target
                .related("m.thread")
                .filter(|_| relation != "replyTo")
                .map(Into::into));
        }
    }

    let mut message = Message::new(room.channel_id(), &event.event_id, &event.sender)
        .author_name(
            room.display_name(&event.sender)?
                .unwrap_or_else(|| event.sender.clone()),
        )
        .sent_at(UNIX_EPOCH + Duration::from_millis(event.origin_server_ts.try_into().unwrap_or(0)))
        .metadata(&Value::Object(metadata))?;
    if let Some(thread) = thread {
        message = message.thread(thread).tag("chat:thread");
    }
    message = audience(&room, event, &me, gist.tags)?
        .into_iter()
        .fold(message, Message::tag)
        .content(gist.text);
    let mut blob_id = None;
    if let Some(attachment) = Attachment::of(event) {
        message = match attachment.download() {
            Ok(blob) => {
                blob_id = Some(blob.id.clone());
                message.content(blob)
            }
            Err(error) if api::may_pass(&error) && !is_last_try => return Err(error),
            Err(error) => message.content(format!("[The attachment was not downloaded: {error}]")),
        };
    }
    if let Err(error) = channels::deliver(message) {
        return blob_id
            .map_or(Ok(()), |id| blobs::delete(&id))
            .and(Err(error));
    }
    if is_warning {
        room.is_warned = true;
        room.save()?;
    }
    Ok(())
}

/// Adds who sent it, where, and to whom.
fn audience(
    room: &Room,
    event: &Event,
    me: &str,
    mut tags: Vec<&'static str>,
) -> Result<Vec<&'static str>> {
    let is_mention = match event.content.get("m.mentions") {
        _ if event.kind != "m.room.message" => false,
        Some(mentions) => mentions["user_ids"]
            .as_array()
            .is_some_and(|ids| ids.iter().any(|id| id == me)),
        // Clients from before Matrix 1.7 only write the name.
        None => {
            users::named_in(event.body()).any(|user| user == me)
                || room
                    .display_name(me)?
                    .is_some_and(|name| users::has_name(event.body(), &name))
        }
    };
    tags.extend(is_mention.then_some("chat:mention"));
    tags.extend(if room.is_direct() {
        &["chat:dm", "chat:private"][..]
    } else {
        &["chat:group"]
    });
    let is_addressed = tags
        .iter()
        .any(|tag| matches!(*tag, "chat:mention" | "chat:reply" | "chat:dm"));
    tags.push(if is_addressed {
        "chat:addressed"
    } else {
        "chat:ambient"
    });
    if !tags.contains(&"chat:system") {
        let is_bot =
            event.shown()["msgtype"] == "m.notice" || users::is_listed("bots", &event.sender);
        tags.push(if is_bot {
            "chat:from-bot"
        } else {
            "chat:from-human"
        });
    }
    Ok(tags)
}

/// None for an event that tells the agent nothing, such as one that has been redacted.
pub fn gist(event: &Event) -> Option<Gist> {
    let Event {
        sender, content, ..
    } = event;
    let notice = |text: String| (text, vec!["chat:system"]);
    let (text, tags) = match (event.kind.as_str(), event.state_key.as_deref()) {
        ("m.room.message" | "m.sticker", None) => return speech(event),
        ("m.reaction", None) => (
            format!("Reacted with {}", content["m.relates_to"]["key"].as_str()?),
            vec!["chat:reaction"],
        ),
        ("m.room.redaction", None) => (
            format!("Deleted the message {}", event.redacts()?),
            vec!["chat:deleted"],
        ),
        ("m.room.encrypted", None) | ("m.room.encryption", Some("")) => {
            (UNREADABLE.into(), vec!["chat:system", "matrix:encrypted"])
        }
        ("m.room.name", Some("")) => notice(format!(
            "{sender} named the room {:?}",
            text(&content["name"])
        )),
        ("m.room.topic", Some("")) => notice(format!(
            "{sender} set the topic to {:?}",
            text(&content["topic"])
        )),
        ("m.room.tombstone", Some("")) => notice(format!(
            "{sender} replaced this room with {:?}",
            text(&content["replacement_room"])
        )),
        _ => {
            let text = match event.membership_change()? {
                (user, _, "join") => format!("{user} joined"),
                (user, _, "invite") => format!("{sender} invited {user}"),
                (user, _, "knock") => format!("{user} asked to join"),
                (user, _, "ban") => format!("{sender} banned {user}"),
                (user, "ban", _) => format!("{sender} unbanned {user}"),
                (user, ..) if user == sender => format!("{user} left"),
                (user, ..) => format!("{sender} removed {user}"),
            };
            (text, vec!["chat:system", "matrix:membership"])
        }
    };
    Some(Gist { text, tags })
}

fn speech(event: &Event) -> Option<Gist> {
    let shown = event.shown();
    shown["body"].as_str()?;
    let body = event.body();
    let has_link = [body, text(&shown["formatted_body"])].iter().any(|text| {
        // A mention is written as a link to matrix.to.
        text.contains("http://")
            || text
                .split("https://")
                .skip(1)
                .any(|rest| !rest.starts_with("matrix.to/"))
    });
    let is_broadcast = event
        .content
        .get("m.mentions")
        .map_or(body.contains("@room"), |them| them["room"] == true);
    let conditions = [
        ("chat:edited", event.related("m.replace").is_some()),
        ("chat:has-link", has_link),
        ("chat:broadcast", is_broadcast),
        (
            "chat:command",
            body.strip_prefix('!')
                .is_some_and(|rest| rest.starts_with(char::is_alphabetic)),
        ),
        ("matrix:emote", shown["msgtype"] == "m.emote"),
    ];
    let tags = conditions
        .into_iter()
        .filter_map(|(tag, holds)| holds.then_some(tag));
    let text = match shown["geo_uri"].as_str() {
        Some(place) => format!("{body} ({place})"),
        None => body.into(),
    };
    Some(Gist {
        text,
        tags: tags
            .chain(Attachment::of(event).map(|attachment| attachment.tag))
            .collect(),
    })
}

//! What the agent does with a room's channel.

use serde_json::{Value, json};
use vivarium_sdk::{
    Error, Result,
    channels::{Acknowledgement, Channel, Handler, Opening, Publication},
    on_channel,
};

use crate::{
    api,
    event::text,
    outgoing::{self, Place},
    room::{self, Room},
    sync,
};

const TYPING_MILLIS: u64 = 30_000;

struct Matrix;

#[on_channel(feature = "matrix.rooms")]
impl Handler for Matrix {
    fn publish(&self, publication: Publication) -> Result<Option<String>> {
        let Publication {
            channel_id,
            thread_id,
            content,
            ..
        } = &publication;
        let place = Place {
            room: room::id_in(channel_id),
            thread: thread_id.as_deref(),
            reply_to: None,
        };
        outgoing::say(&place, content).map(Some)
    }

    fn open(&self, opening: Opening) -> Result<Channel> {
        let address: Value = serde_json::from_str(opening.address.as_deref().unwrap_or("{}"))?;
        let target = opening
            .channel_id
            .as_deref()
            .map_or(text(&address["room"]).trim(), room::id_in);
        if !target.starts_with(['!', '#']) {
            return Err(Error::invalid(
                r##"the address must be like {"room": "#alias:server"} or {"room": "!id"}"##,
            ));
        }
        let servers = address["via"].as_array().into_iter().flatten().map(text);
        let request = servers.fold(api::request("POST", &["join", target])?, |join, via| {
            join.with_query("via", via)
        });
        let joined: Value = api::send(request.with_json(&json!({}))?)?;
        let room = Room::look_up(text(&joined["room_id"]))?;
        room.save()?;
        room.channel()
    }

    fn close(&self, channel_id: &str) -> Result<()> {
        let id = room::id_in(channel_id);
        api::write("POST", &["rooms", id, "leave"], &json!({}))?;
        Room::remove(id)?;
        room::declare_all().map(drop)
    }

    fn acknowledge(&self, acknowledgement: Acknowledgement) -> Result<Option<String>> {
        let (room, event) = (
            room::id_in(&acknowledgement.channel_id),
            &acknowledgement.message_id,
        );
        if let Some(key) = acknowledgement.value.filter(|key| !key.trim().is_empty()) {
            return outgoing::react(room, event, &key).map(|()| Some(key));
        }
        api::write(
            "POST",
            &["rooms", room, "receipt", "m.read", event],
            &json!({}),
        )?;
        Ok(Some("read receipt".into()))
    }

    fn typing(&self, channel_id: &str, is_typing: bool) -> Result<()> {
        let Some(me) = sync::own_user()? else {
            return Ok(());
        };
        let body = if is_typing {
            json!({"typing": true, "timeout": TYPING_MILLIS})
        } else {
            json!({"typing": false})
        };
        api::write(
            "PUT",
            &["rooms", room::id_in(channel_id), "typing", &me],
            &body,
        )
        .map(drop)
    }
}

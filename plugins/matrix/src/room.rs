//! The joined rooms as the store keeps them, and as channels.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_sdk::{
    ErrorKind, Result,
    channels::{self, Channel},
    store,
};

use crate::{
    api,
    event::{Event, text},
};

const CHANNEL_PREFIX: &str = "matrix:";
/// The host's limit on channels.
const MOST: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub struct Room {
    pub id: String,
    pub name: String,
    pub alias: String,
    pub is_encrypted: bool,
    /// Whether the agent has been told that it cannot read the room.
    pub is_warned: bool,
    pub joined: u64,
    pub invited: u64,
    /// The members after whom a room without a name is called.
    pub heroes: Vec<String>,
}

/// The room id in a channel id, or the text itself.
pub fn id_in(channel: &str) -> &str {
    channel.strip_prefix(CHANNEL_PREFIX).unwrap_or(channel)
}

/// Offers every room as a channel. False if no agent takes channels.
pub fn declare_all() -> Result<bool> {
    let rooms = store::scan("room/")
        .take(MOST)
        .map(|entry| entry?.json::<Room>()?.channel());
    match channels::declare("matrix", rooms.collect::<Result<Vec<_>>>()?) {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Short enough for a descriptor, and on one line.
fn label(value: &Value) -> String {
    text(value)
        .trim()
        .chars()
        .filter(|c| !c.is_control())
        .take(200)
        .collect()
}

impl Room {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            ..Self::default()
        }
    }

    pub fn load(id: &str) -> Result<Option<Self>> {
        store::get(&format!("room/{id}"))
    }

    /// From the store, or else from the homeserver.
    pub fn look_up(id: &str) -> Result<Self> {
        if let Some(room) = Self::load(id)? {
            return Ok(room);
        }
        let name = label(&api::state(id, "m.room.name")?["name"]);
        let alias = label(&api::state(id, "m.room.canonical_alias")?["alias"]);
        Ok(Self {
            name,
            alias,
            is_encrypted: !api::state(id, "m.room.encryption")?.is_null(),
            ..Self::new(id)
        })
    }

    pub fn save(&self) -> Result<()> {
        store::set(&format!("room/{}", self.id), self)
    }

    pub fn remove(id: &str) -> Result<()> {
        store::scan(&format!("name/{id} ")).try_for_each(|entry| store::delete(&entry?.key))?;
        store::delete(&format!("room/{id}"))
    }

    /// Takes in a state event.
    pub fn apply(&mut self, event: &Event) -> Result<()> {
        match (event.kind.as_str(), event.state_key.as_deref()) {
            ("m.room.name", Some("")) => self.name = label(&event.content["name"]),
            ("m.room.canonical_alias", Some("")) => self.alias = label(&event.content["alias"]),
            ("m.room.encryption", Some("")) => self.is_encrypted = true,
            ("m.room.member", Some(user)) => match label(&event.content["displayname"]) {
                name if name.is_empty() => store::delete(&self.name_key(user))?,
                name => store::set(&self.name_key(user), &name)?,
            },
            _ => {}
        }
        Ok(())
    }

    pub fn display_name(&self, user: &str) -> Result<Option<String>> {
        store::get(&self.name_key(user))
    }

    fn name_key(&self, user: &str) -> String {
        format!("name/{} {user}", self.id)
    }

    /// Only clients keep `m.direct`, so an account that no client uses has none. The room's shape has to tell.
    pub fn is_direct(&self) -> bool {
        self.joined + self.invited == 2 && self.name.is_empty() && self.alias.is_empty()
    }

    pub fn label(&self) -> String {
        let heroes = self
            .heroes
            .iter()
            .take(3)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(", ");
        [&self.name, &self.alias, &heroes]
            .into_iter()
            .find(|label| !label.is_empty())
            .unwrap_or(&self.id)
            .clone()
    }

    pub fn channel_id(&self) -> String {
        format!("{CHANNEL_PREFIX}{}", self.id)
    }

    pub fn channel(&self) -> Result<Channel> {
        let warning = if self.is_encrypted {
            " (encrypted: not supported)"
        } else {
            ""
        };
        Channel::new(self.channel_id(), self.label() + warning)
            .address(&json!({"room": self.id}))?
            .metadata(&json!({"direct": self.is_direct(), "encrypted": self.is_encrypted}))
    }
}

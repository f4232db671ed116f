//! An event as JSON for a receiver that does not speak MCPL, and choosing events by their tags.

use serde::{Deserialize, Serialize};
use serde_json::json;
use vivarium_protocol::{
    Block, Edge, Revision,
    json::{self, Object},
    mcpl::tags,
    object, timestamp,
};
use vivarium_store::{Event, EventKind, Scope};

use super::push::adapt;
use crate::backend::TenantNames;

/// The kind of every message from a chat channel. Any other event's is its feature set.
pub(crate) const CHANNEL_MESSAGES: &str = "channels.incoming";
const MAX_PATTERNS: usize = 32;
const MAX_PATTERN_BYTES: usize = 255;

/// Passes the events that have any of its tags, or all events if it has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct TagFilter(Vec<String>);

#[derive(Debug, thiserror::Error)]
pub enum InvalidTagFilter {
    #[error("{0}; a tag's start followed by `*`, as in `github:*`, matches all that begin so")]
    Tag(#[from] tags::InvalidTag),
    #[error("a filter has at most {MAX_PATTERNS} tags of {MAX_PATTERN_BYTES} bytes")]
    TooLong,
}

impl TryFrom<Vec<String>> for TagFilter {
    type Error = InvalidTagFilter;

    fn try_from(mut patterns: Vec<String>) -> Result<Self, InvalidTagFilter> {
        if patterns.len() > MAX_PATTERNS || patterns.iter().any(|it| it.len() > MAX_PATTERN_BYTES) {
            return Err(InvalidTagFilter::TooLong);
        }
        for pattern in &patterns {
            let Some(start) = pattern.strip_suffix('*') else {
                tags::check(pattern)?;
                continue;
            };
            // A start is sound if some tag could go on from it, in a reserved namespace too.
            if let Err(tags::InvalidTag::Shape(_)) = tags::check(&format!("{start}a")) {
                return Err(tags::InvalidTag::Shape(pattern.clone()).into());
            }
        }
        patterns.sort();
        patterns.dedup();
        Ok(Self(patterns))
    }
}

impl TagFilter {
    pub fn patterns(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn passes(&self, event: &Event) -> bool {
        #[derive(Default, Deserialize)]
        struct Tagged {
            tags: Option<Vec<String>>,
        }
        if self.0.is_empty() {
            return true;
        }
        let Tagged { tags } = serde_json::from_str(&event.body).unwrap_or_default();
        let is_wanted = |tag: &String| {
            self.0
                .iter()
                .any(|pattern| match pattern.strip_suffix('*') {
                    Some(start) => tag.starts_with(start),
                    None => tag == pattern,
                })
        };
        tags.iter().flatten().any(is_wanted)
    }
}

pub(crate) fn kind_of(event: &Event) -> &str {
    match event.kind {
        EventKind::Push => &event.feature_set,
        EventKind::ChannelMessage => CHANNEL_MESSAGES,
    }
}

/// All that the plugin said in an event, with `content` at the top.
pub(super) fn data(event: &Event, edge: &Edge, scope: &Scope) -> Object {
    let read = || {
        let mut body: Object = json::read(&event.body).ok()?;
        let mut content = match body.shift_remove("payload") {
            Some(mut payload) => payload.get_mut("content")?.take(),
            None => body.shift_remove("content")?,
        };
        adapt(&mut content, edge, event.blobs_last_until(scope.now()))?;
        let mut data = object! { "content": content };
        json::fill(&mut data, body);
        Some(data)
    };
    read().unwrap_or_else(|| note("[This event cannot be read]"))
}

/// The data of an event whose own cannot be sent.
pub(super) fn note(text: &str) -> Object {
    object! { "content": [Block::text(text)] }
}

/// Writes a deployment's events as MCP Events has them, for one endpoint.
pub(crate) struct Occurrences {
    scope: Scope,
    edge: Edge,
    /// The names at a tenant's endpoint, if that is where the client is.
    names: Option<TenantNames>,
}

impl Occurrences {
    pub fn new(scope: &Scope, blob_base: &str, names: Option<TenantNames>) -> Self {
        // An event's data is opaque to MCP, so it can hold links whatever the revision.
        let edge = Edge {
            revision: Revision::NEWEST,
            mcpl: false,
            blob_base: blob_base.into(),
        };
        Self {
            scope: scope.clone(),
            edge,
            names,
        }
    }

    /// What the client calls a kind of event, or one event's id.
    pub fn name(&self, own: &str) -> String {
        match &self.names {
            Some(names) => names.join(own),
            None => own.into(),
        }
    }

    pub fn of(&self, event: &Event) -> Object {
        let mut data = data(event, &self.edge, &self.scope);
        if let (Some(names), Some(content)) = (&self.names, data.get_mut("content")) {
            names.relabel_links(content);
        }
        object! {
            "eventId": self.name(&event.id),
            "name": self.name(kind_of(event)),
            "timestamp": timestamp(event.at),
            "data": data,
        }
    }

    /// The place after an event. It names the state too, since another deployment under the same
    /// name numbers its events from the start.
    pub fn cursor(&self, seq: u64) -> String {
        format!("{}.{}-{seq}", self.scope.id(), self.scope.era())
    }

    /// The event that a cursor stands after. That of another state is past every event of this one.
    /// One from before a restore stands before them all, since its number may be a new event's.
    pub fn read_cursor(&self, cursor: &str) -> Option<u64> {
        let (state, seq) = cursor.split_once('-')?;
        let (state, era) = state.split_once('.')?;
        let (state, era): (i64, i64) = (state.parse().ok()?, era.parse().ok()?);
        let seq = seq.parse().ok()?;
        Some(match (state == self.scope.id(), era == self.scope.era()) {
            (true, true) => seq,
            (true, false) => 0,
            (false, _) => u64::MAX,
        })
    }

    /// The JSON Schema of an event's `data`.
    pub fn payload_schema() -> serde_json::Value {
        json!({
            "type": "object",
            "properties": {
                "content": {"type": "array", "items": {"type": "object"}, "description": "MCP content blocks"},
                "tags": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["content"],
        })
    }
}

//! Push events (MCPL §9), from their arrival until the application takes them.

use std::collections::{HashSet, VecDeque};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use vivarium_protocol::{Digest, mcpl::tags};

use crate::{
    References, View,
    reference::{Source, label},
};

/// How many event ids are remembered, to tell a retry from a new event.
const REMEMBERED: usize = 8192;

#[derive(Debug)]
pub struct Event {
    pub id: String,
    pub feature_set: String,
    /// The time as the server wrote it.
    pub timestamp: String,
    /// The tags are sorted, with the implications of MCPL §16.3 spelled out.
    pub tags: Vec<String>,
    pub content: View,
    /// The parameters as they came. They hold the addresses of references, so they are not for a
    /// model.
    pub raw: Box<RawValue>,
}

impl Event {
    /// What a model is told when this event wakes it.
    pub fn wake_text(&self) -> String {
        self.content
            .text(&format!("Event from {}", label(&self.feature_set)))
    }
}

/// The parameters of `push/event`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Push {
    pub event_id: String,
    feature_set: String,
    timestamp: String,
    tags: Option<Vec<String>>,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    content: Vec<Value>,
}

impl Push {
    pub fn feature_set(&self) -> &str {
        &self.feature_set
    }

    pub fn into_event(self, raw: Box<RawValue>, references: &References) -> Event {
        let content = references.view(&self.payload.content, Source::Event(&self.feature_set));
        let tags = tags::close(self.tags.unwrap_or_default());
        Event {
            id: self.event_id,
            feature_set: self.feature_set,
            timestamp: self.timestamp,
            tags,
            content,
            raw,
        }
    }
}

/// The latest events that the application took, by digest, since the server chooses an id's length.
#[derive(Default)]
pub struct RecentEvents {
    ids: HashSet<Digest>,
    order: VecDeque<Digest>,
}

impl RecentEvents {
    pub fn contains(&self, id: &str) -> bool {
        self.ids.contains(&Digest::of(id.as_bytes()))
    }

    pub fn insert(&mut self, id: &str) {
        let id = Digest::of(id.as_bytes());
        if !self.ids.insert(id) {
            return;
        }
        self.order.push_back(id);
        if self.order.len() > REMEMBERED
            && let Some(oldest) = self.order.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }
}

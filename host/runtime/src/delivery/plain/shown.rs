//! An event as a model is shown it: a few named facts, and text of a bounded length.

use serde_json::{Value, json};
use vivarium_policy::HostTool;
use vivarium_protocol::{
    Block, Edge, Revision,
    json::{self, Object},
    object, timestamp,
};
use vivarium_store::{Event, EventKind};

use super::{
    cursor::{Rest, outbox_tag},
    quoted_size,
};
use crate::{delivery::push::adapt, session::Binding};

/// The most that one event takes of an answer, and the most that its facts take of that.
const EVENT_BYTES: usize = 8000;
const FACTS_BYTES: usize = 3000;
/// The facts whose length a plugin chooses, starting with those that are missed least.
const EXPENDABLE: [&str; 7] = [
    "origin",
    "metadata",
    "tags",
    "message_id",
    "author",
    "thread_id",
    "channel_id",
];

pub(crate) struct Shown {
    pub facts: Object,
    /// The content blocks, in which every link has become text.
    pub content: Value,
    tag: String,
    seq: u64,
}

impl Shown {
    pub fn new(binding: &Binding, edge: &Edge, event: &Event) -> Self {
        let scope = &binding.context().scope;
        let mut body = Value::Object(json::read(&event.body).unwrap_or_default());
        let mut take = |path| body.pointer_mut(path).map(Value::take).unwrap_or_default();
        let mut facts = object! {
            "event_id": event.id,
            "time": timestamp(event.at),
            "feature_set": Some(&event.feature_set).filter(|name| !name.is_empty()),
            "tags": take("/tags"),
        };
        let mut content = match event.kind {
            EventKind::Push => {
                facts.insert("origin".into(), take("/origin"));
                take("/payload/content")
            }
            EventKind::ChannelMessage => {
                let reply = HostTool::ReplyToChannel;
                let can_reply = reply.exists_under(&binding.guard.permit());
                let author = [take("/author/name"), take("/author/id")];
                facts.extend(object! {
                    "channel_id": take("/channelId"),
                    "thread_id": take("/threadId"),
                    "message_id": take("/messageId"),
                    "author": author.into_iter().find(Value::is_string),
                    "metadata": take("/metadata"),
                    "reply_with": can_reply.then_some(reply.name()),
                });
                take("/content")
            }
        };
        facts.retain(|_, fact| !fact.is_null());

        // The oldest revision has no links, so each becomes a line that names its address.
        let mut edge = edge.clone();
        edge.revision = Revision::V2024_11_05;
        edge.blob_base = binding.agent.blob_base.clone();
        if adapt(&mut content, &edge, event.blobs_last_until(scope.now())).is_none() {
            content = json!([Block::text("[This event cannot be read]")]);
        }
        Self {
            facts,
            content,
            tag: outbox_tag(scope),
            seq: event.seq,
        }
    }

    /// The facts, with as much `text` from an offset on as fits, and `rest` if there is more.
    pub fn fit(self, offset: usize) -> Object {
        let blocks = self.content.as_array().into_iter().flatten();
        let whole = blocks.map(text_of).collect::<Vec<_>>().join("\n");
        let start = whole.floor_char_boundary(offset);
        let text = &whole[start..];

        let mut shown = self.facts;
        for key in EXPENDABLE {
            if quoted_size(&shown) <= FACTS_BYTES {
                break;
            }
            shown.shift_remove(key);
        }
        let room = EVENT_BYTES.saturating_sub(quoted_size(&shown));
        let mut end = text.floor_char_boundary(room);
        while end > 0 && quoted_size(&&text[..end]) > room {
            end = text.floor_char_boundary(end * 7 / 8);
        }
        shown.insert("text".into(), text[..end].into());
        if end < text.len() {
            let rest = Rest {
                tag: self.tag,
                seq: self.seq,
                offset: start + end,
            };
            shown.insert("rest".into(), rest.to_string().into());
        }
        shown
    }
}

fn text_of(block: &Value) -> String {
    let inner = block.get("resource").unwrap_or(block);
    if let Some(text) = inner["text"].as_str() {
        return text.into();
    }
    let kind = inner["mimeType"].as_str().unwrap_or("an unknown type");
    format!("[An attachment of {kind:.100}, which text cannot hold]")
}

//! `channels/incoming`: a batch of messages, each with a result of its own (MCPL §14.3, §14.5).

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Id, RpcError,
    jsonrpc::{self, Params},
    mcpl::{Capability, tags},
};

use crate::{
    View,
    arrival::Item,
    channels::itemised,
    inbox::Inbox,
    reference::{Source, label},
};

#[derive(Debug)]
pub struct ChannelMessage {
    pub channel_id: String,
    pub message_id: String,
    pub thread_id: Option<String>,
    /// The author's name, or else their id.
    pub author: String,
    /// The time as the server wrote it.
    pub timestamp: String,
    /// The tags are sorted, with the implications of MCPL §16.3 spelled out.
    pub tags: Vec<String>,
    pub content: View,
    /// The message as it came. It holds the addresses of references, so it is not for a model.
    pub raw: Box<RawValue>,
}

impl ChannelMessage {
    /// What a model is told when this message wakes it.
    pub fn wake_text(&self) -> String {
        self.content.text(&format!(
            "Message from {} in {}",
            label(&self.author),
            label(&self.channel_id)
        ))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    channel_id: String,
    message_id: String,
    thread_id: Option<String>,
    #[serde(default)]
    author: Value,
    timestamp: String,
    tags: Option<Vec<String>>,
    content: Vec<Value>,
}

pub(crate) struct Batch {
    id: Id,
    results: Vec<Value>,
    /// The messages that passed at receipt, each with its index in `results`.
    untaken: VecDeque<(usize, Wire, Box<RawValue>)>,
}

impl Inbox {
    /// The result, or `None` if it waits for the application.
    pub(crate) fn queue_messages(
        &self,
        id: &Id,
        params: Params<'_>,
    ) -> Result<Option<Value>, RpcError> {
        #[derive(Deserialize)]
        struct Incoming {
            messages: Vec<Box<RawValue>>,
        }
        self.grant.lock().require(Capability::ChannelsIncoming)?;
        let mut batch = Batch {
            id: id.clone(),
            results: Vec::new(),
            untaken: VecDeque::new(),
        };
        for (place, raw) in params.parse::<Incoming>()?.messages.into_iter().enumerate() {
            let Ok(message) = serde_json::from_str::<Wire>(raw.get()) else {
                let message: Value = serde_json::from_str(raw.get()).unwrap_or_default();
                batch
                    .results
                    .push(itemised("messageId", &message["messageId"], Err("invalid")));
                continue;
            };
            let verdict = self.admit(&message);
            batch.results.push(message.result(verdict));
            if verdict.is_ok() && !self.taken_messages.lock().contains(raw.get()) {
                batch.untaken.push_back((place, message, raw));
            }
        }
        if batch.untaken.is_empty() {
            return Ok(Some(json!({"results": batch.results})));
        }
        self.enqueue(Item::Messages(batch), params.text().len())
            .map(|()| None)
    }

    fn admit(&self, message: &Wire) -> Result<(), &'static str> {
        self.grant
            .lock()
            .require(Capability::ChannelsIncoming)
            .map_err(|_| "capability_denied")?;
        if !self.channels.lock().has(&message.channel_id) {
            return Err("unknown_channel");
        }
        Ok(())
    }
}

impl Wire {
    fn result(&self, verdict: Result<(), &str>) -> Value {
        itemised("messageId", &self.message_id.as_str().into(), verdict)
    }
}

impl Batch {
    /// Takes the next message. It is `None` for a retry, or if the grant narrowed while the
    /// message waited.
    pub fn take(&mut self, inbox: &Inbox) -> Option<ChannelMessage> {
        let (place, message, raw) = self.untaken.pop_front()?;
        if !inbox
            .grant
            .lock()
            .capabilities()
            .has(Capability::ChannelsIncoming)
        {
            self.results[place] = message.result(Err("capability_denied"));
            return None;
        }
        // The whole text is the key, since an edit may come under the id of the message that it
        // changes.
        let is_new = !inbox.taken_messages.lock().contains(raw.get());
        is_new.then(|| ChannelMessage {
            content: inbox
                .references
                .view(&message.content, Source::Channel(&message.channel_id)),
            author: message.author["name"]
                .as_str()
                .or(message.author["id"].as_str())
                .unwrap_or("unknown")
                .into(),
            tags: tags::close(message.tags.unwrap_or_default()),
            channel_id: message.channel_id,
            message_id: message.message_id,
            thread_id: message.thread_id,
            timestamp: message.timestamp,
            raw,
        })
    }

    /// The answer, once every message is settled.
    pub fn response(&self) -> Option<String> {
        self.untaken
            .is_empty()
            .then(|| jsonrpc::result(&self.id, json!({"results": self.results})))
    }
}

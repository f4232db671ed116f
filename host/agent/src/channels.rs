//! The channels that a server has registered, and what an agent may ask of them (MCPL §14).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_protocol::{Printable, RpcError, json::Object, jsonrpc::Params, mcpl::Capability};

use crate::{
    Agent, Arrival, Error,
    agent::read,
    inbox::{Extras, Inbox},
};

const MAX_CHANNELS: usize = 8192;
const MAX_DESCRIPTOR_BYTES: usize = 8192;

/// The part of one `channels/register` or `channels/changed` that was accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelChange {
    /// Whether it came as `channels/register`.
    #[serde(skip)]
    pub is_registration: bool,
    pub added: Vec<Value>,
    pub updated: Vec<Value>,
    pub removed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    pub delivered: bool,
    pub message_id: Option<String>,
}

/// The descriptors of a server's channels, by id.
#[derive(Default)]
pub(crate) struct Registry(BTreeMap<String, Value>);

impl Registry {
    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    pub fn list(&self) -> Vec<Value> {
        self.0.values().cloned().collect()
    }

    /// Fails with the reason to give the server.
    pub fn put(&mut self, descriptor: &Value) -> Result<(), &'static str> {
        let id = descriptor["id"]
            .as_str()
            .filter(|id| !id.is_empty())
            .ok_or("invalid")?;
        if descriptor.to_string().len() > MAX_DESCRIPTOR_BYTES
            || self.0.len() == MAX_CHANNELS && !self.has(id)
        {
            return Err("too_large");
        }
        self.0.insert(id.into(), descriptor.clone());
        Ok(())
    }
}

impl Inbox {
    /// Applies `channels/register` or `channels/changed`, judging each descriptor alone (§14.5).
    pub(crate) fn change_channels(
        &self,
        method: &str,
        params: Params<'_>,
    ) -> Result<Value, RpcError> {
        #[derive(Deserialize)]
        struct Register {
            channels: Vec<Value>,
        }
        let grant = self.grant.lock();
        grant.require(Capability::ChannelsRegister)?;
        let mut change = if method == "channels/register" {
            ChannelChange {
                is_registration: true,
                added: params.parse::<Register>()?.channels,
                ..Default::default()
            }
        } else {
            params.parse()?
        };
        let (mut registry, mut results) = (self.channels.lock(), Vec::new());
        change.removed.retain(|id| registry.0.remove(id).is_some());
        let mut accept = |descriptor: &Value| {
            let verdict = registry.put(descriptor);
            results.push(itemised("id", &descriptor["id"], verdict));
            verdict.is_ok()
        };
        change.added.retain(&mut accept);
        change.updated.retain(&mut accept);
        let mut refused = results.iter().filter(|result| result["accepted"] == false);
        if let Some(first) = refused.next() {
            let first = format!("{:.200}", first.to_string());
            tracing::warn!(
                "refused {} of the server's channels: {}",
                refused.count() + 1,
                Printable::line(&first)
            );
        }
        self.tell(Arrival::Channels(change), params.text().len());
        Ok(json!({"results": results}))
    }
}

/// One entry of a `results` list.
pub(crate) fn itemised(key: &str, id: &Value, verdict: Result<(), &str>) -> Value {
    match verdict {
        Ok(()) => json!({key: id, "accepted": true}),
        Err(reason) => json!({key: id, "accepted": false, "reason": reason}),
    }
}

impl Agent {
    /// The descriptors that the server has registered on this session.
    pub fn channels(&self) -> Vec<Value> {
        self.peer.inbox.channels.lock().list()
    }

    /// The descriptors that the server lists when asked. Listing registers none.
    pub async fn list_channels(&self) -> Result<Vec<Value>, Error> {
        #[derive(Deserialize)]
        struct List {
            channels: Vec<Value>,
        }
        read(
            "channels/list",
            &self.request("channels/list", json!({})).await?,
        )
        .map(|list: List| list.channels)
    }

    /// `params` has a `type` and an `address`, or a `channelId`. Returns the result, whose
    /// `channel` is now registered.
    pub async fn open_channel(&self, params: Object) -> Result<Value, Error> {
        let extras = Extras {
            opens_channel: true,
            ..Extras::default()
        };
        read(
            "channels/open",
            &self.request_with("channels/open", params, extras).await?,
        )
    }

    /// The channel stays registered, so it can be opened again.
    pub async fn close_channel(&self, id: &str) -> Result<bool, Error> {
        let result = self
            .request("channels/close", json!({"channelId": id}))
            .await?;
        read("channels/close", &result).map(|result: Value| result["closed"] == true)
    }

    pub async fn publish(
        &self,
        conversation: &str,
        channel: &str,
        content: &[Value],
    ) -> Result<Published, Error> {
        let params =
            json!({"conversationId": conversation, "channelId": channel, "content": content});
        read(
            "channels/publish",
            &self.request("channels/publish", params).await?,
        )
    }
}

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vivarium_policy::{HandlerKind, Name};
use vivarium_protocol::{
    json::{self, Object},
    mcpl::{Capability, tags},
    object, timestamp,
};
use vivarium_store::{EventKind, NewEvent, Transaction};

use crate::{
    ErrorKind, Failure,
    bindings::channels::{self, Direction},
    guest::Guest,
    members::{assemble, optional},
};

/// This bucket holds each channel under its id.
const BUCKET: &str = "vivarium/channels";
const MAX_CHANNELS: usize = 4096;
const MAX_DESCRIPTOR_BYTES: usize = 4096;

/// A channel as the store keeps it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DeclaredChannel {
    pub handler: Name,
    /// MCPL's `ChannelDescriptor`.
    pub descriptor: Object,
}

impl DeclaredChannel {
    pub(crate) fn new(
        handler: &Name,
        channel: channels::Channel,
    ) -> Result<(String, Self), Failure> {
        let direction = match channel.direction {
            Direction::Inbound => "inbound",
            Direction::Outbound => "outbound",
            Direction::Bidirectional => "bidirectional",
            Direction::Other(other) => {
                return Err(Failure::invalid(format!(
                    "MCPL has no channel direction {other:.64}"
                )));
            }
        };
        let descriptor = object! {
            "id": channel.id,
            "type": handler,
            "label": channel.label,
            "direction": direction,
            "address": optional("A channel's address", channel.address)?,
            "metadata": optional("A channel's metadata", channel.metadata)?,
        };
        let descriptor = assemble(descriptor, channel.extra)?;
        if channel.id.is_empty() || json::to_string(&descriptor).len() > MAX_DESCRIPTOR_BYTES {
            return Err(Failure::invalid(format!(
                "A channel needs an id, and has at most {MAX_DESCRIPTOR_BYTES} bytes in all"
            )));
        }
        Ok((
            channel.id,
            Self {
                handler: handler.clone(),
                descriptor,
            },
        ))
    }

    pub async fn get(
        transaction: &mut Transaction,
        id: &str,
    ) -> vivarium_store::Result<Option<Self>> {
        Ok(transaction
            .get(BUCKET, id)
            .await?
            .and_then(|stored| serde_json::from_slice(&stored).ok()))
    }

    pub async fn all(
        transaction: &mut Transaction,
    ) -> vivarium_store::Result<BTreeMap<String, Self>> {
        let (mut all, mut after) = (BTreeMap::new(), None);
        loop {
            let page = transaction
                .scan(BUCKET, "", after.as_deref(), usize::MAX)
                .await?;
            let Some((last, _)) = page.last() else {
                return Ok(all);
            };
            after = Some(last.clone());
            all.extend(
                page.into_iter()
                    .filter_map(|(id, stored)| Some((id, serde_json::from_slice(&stored).ok()?))),
            );
        }
    }

    pub fn is(&self, direction: &str) -> bool {
        self.descriptor
            .get("direction")
            .is_some_and(|own| own == direction)
    }
}

impl Guest {
    /// Stores channels for a handler, in place of all its others if `is_whole`. Writes only what
    /// differs.
    pub(crate) async fn store_channels(
        &mut self,
        handler: &Name,
        new: BTreeMap<String, DeclaredChannel>,
        is_whole: bool,
    ) -> Result<(), Failure> {
        let surface = self.surface.clone();
        let transaction = &mut self.call().transaction;
        let old = DeclaredChannel::all(transaction).await?;
        // An earlier version of the plugin may have had other handlers.
        let is_foreign = |channel: &DeclaredChannel| {
            channel.handler != *handler
                && surface
                    .handler(HandlerKind::Channel, &channel.handler)
                    .is_some()
        };
        if let Some(id) = new.keys().find(|id| old.get(*id).is_some_and(is_foreign)) {
            return Err(Failure::invalid(format!(
                "The channel {id} belongs to another handler"
            )));
        }
        let removed: Vec<_> = old
            .iter()
            .filter(|(id, channel)| is_whole && !is_foreign(channel) && !new.contains_key(*id))
            .collect();
        if old.len() - removed.len() + new.keys().filter(|id| !old.contains_key(*id)).count()
            > MAX_CHANNELS
        {
            return Err(Failure::new(
                ErrorKind::Limit,
                format!("A plugin has at most {MAX_CHANNELS} channels"),
            ));
        }
        let changed: Vec<_> = new
            .iter()
            .filter(|(id, channel)| old.get(*id) != Some(channel))
            .collect();
        if removed.is_empty() && changed.is_empty() {
            return Ok(());
        }
        for (id, channel) in changed {
            transaction.set(BUCKET, id, json::to_string(channel).into())?;
        }
        for (id, _) in removed {
            transaction.delete(BUCKET, id)?;
        }
        Ok(crate::Topic::Channels.touch(transaction)?)
    }
}

impl channels::Host for Guest {
    async fn declare(
        &mut self,
        handler: String,
        channels: Vec<channels::Channel>,
    ) -> Result<(), Failure> {
        let handler = self.handler(HandlerKind::Channel, &handler)?.name;
        self.call()
            .permit
            .require_capability(Capability::ChannelsRegister)
            .map_err(|denial| self.refuse(denial))?;
        let count = channels.len();
        let channels: BTreeMap<_, _> = channels
            .into_iter()
            .map(|channel| DeclaredChannel::new(&handler, channel))
            .collect::<Result<_, _>>()?;
        if channels.len() < count {
            return Err(Failure::invalid("Two channels have the same id"));
        }
        self.store_channels(&handler, channels, true).await
    }

    async fn deliver(&mut self, message: channels::Incoming) -> Result<(), Failure> {
        self.call()
            .permit
            .require_capability(Capability::ChannelsIncoming)
            .map_err(|denial| self.refuse(denial))?;
        let channel = DeclaredChannel::get(&mut self.call().transaction, &message.channel_id)
            .await?
            .filter(|channel| !channel.is("outbound"));
        let unknown = || {
            Failure::new(
                ErrorKind::NotFound,
                format!(
                    "No channel {:.200} is declared for incoming messages",
                    message.channel_id
                ),
            )
        };
        let handler = self.handler(HandlerKind::Channel, &channel.ok_or_else(unknown)?.handler)?;

        let content = self.blocks(message.content).await?;
        let tags = tags::normalize(message.tags).map_err(Failure::invalid)?;
        let sent = message.timestamp.map_or_else(
            || self.call().scope.now(),
            |millis| millis.try_into().unwrap_or(i64::MAX),
        );
        let body = object! {
            "channelId": message.channel_id,
            "messageId": message.message_id,
            "threadId": message.thread_id,
            "author": assemble(object! { "id": message.author.id, "name": message.author.name }, message.author.extra)?,
            "timestamp": timestamp(sent),
            "content": content.blocks,
            "tags": (!tags.is_empty()).then_some(tags),
            "metadata": optional("A message's metadata", message.metadata)?,
        };
        let body = json::to_string(&assemble(body, message.extra)?);

        self.context
            .charge_event()
            .map_err(|limit| self.refuse(limit))?;
        let feature_set = handler.feature_set.as_deref().unwrap_or_default().into();
        let event = NewEvent {
            kind: EventKind::ChannelMessage,
            feature_set,
            to: None,
            body,
            blobs: content.blobs,
        };
        self.call().transaction.push(event).await?;
        Ok(())
    }
}

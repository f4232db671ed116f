//! The sink that carries events to an MCPL agent, as `push/event` and `channels/incoming` (MCPL
//! §9.2, §14.3).

use std::{borrow::Cow, sync::Arc};

use serde::Deserialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use vivarium_protocol::{
    Block, Edge, Method, RpcError,
    json::{self, Object},
    object, timestamp,
};
use vivarium_store::{Event, EventKind, Millis, Outcome};

use super::channels::ChannelRegistry;
use crate::{
    deployment::Context,
    session::{Agent, guard::GuardedSlot},
};

pub(super) struct PushSink {
    context: Arc<Context>,
    agent: Arc<Agent>,
    channels: Arc<ChannelRegistry>,
}

/// The request that carries one event.
pub(super) struct Push {
    method: Method,
    params: Box<RawValue>,
}

impl PushSink {
    pub fn new(
        context: &Arc<Context>,
        agent: &Arc<Agent>,
        channels: &Arc<ChannelRegistry>,
    ) -> Self {
        Self {
            context: context.clone(),
            agent: agent.clone(),
            channels: channels.clone(),
        }
    }

    /// Gives None if the agent cannot take the event.
    pub async fn prepare(&self, event: &Event) -> Option<Push> {
        let edge = &self.agent.handshake()?.edge;
        let until = event.blobs_last_until(self.context.scope.now());
        match event.kind {
            EventKind::Push => {
                let body = if edge.takes_unchanged(&event.body) {
                    Cow::from(&event.body)
                } else {
                    let mut body = self.read(event)?;
                    adapt(body.get_mut("payload")?.get_mut("content")?, edge, until)?;
                    json::to_string(&body).into()
                };
                // A stored body has a payload, and none of the members that are put before it.
                let (members, at) = (body.strip_prefix('{')?, timestamp(event.at));
                let feature_set = json::to_string(&event.feature_set);
                let id = json::to_string(&event.id);
                let params = format!(
                    r#"{{"featureSet":{feature_set},"eventId":{id},"timestamp":"{at}",{members}"#
                );
                Some(Push {
                    method: Method::PushEvent,
                    params: RawValue::from_string(params).ok()?,
                })
            }
            EventKind::ChannelMessage => {
                let mut body = self.read(event)?;
                let channel = body.get("channelId")?.as_str()?;
                if !self.channels.is_registered(channel).await {
                    return None;
                }
                adapt(body.get_mut("content")?, edge, until)?;
                Some(Push {
                    method: Method::ChannelIncoming,
                    params: to_raw_value(&object! { "messages": [body] }).ok()?,
                })
            }
        }
    }

    fn read(&self, event: &Event) -> Option<Object> {
        let report = |cause: &serde_json::Error| {
            let id = &event.id;
            self.context
                .warn(format_args!("The event {id} cannot be read: {cause}"));
        };
        json::read(&event.body).inspect_err(report).ok()
    }
}

impl Push {
    /// `on_answer` is told how the answer settles the event, or None if it must be sent again.
    pub fn send(self, slot: GuardedSlot, on_answer: impl FnOnce(Option<Outcome>) + Send + 'static) {
        slot.send(self.method, self.params, |it| on_answer(settlement(it)));
    }
}

fn settlement(answer: Result<&RawValue, RpcError>) -> Option<Outcome> {
    /// Only these members are read, so that no other can hide a refusal.
    #[derive(Deserialize)]
    struct Acknowledgement {
        accepted: Option<bool>,
        results: Option<Vec<Acknowledgement>>,
    }
    let result = match answer {
        // An answer that refuses nothing delivers the event, whatever its shape.
        Ok(result) if !result.get().contains("false") => return Some(Outcome::Delivered),
        Ok(result) => serde_json::from_str::<Acknowledgement>(result.get()),
        Err(error) => return (!error.is_transient()).then_some(Outcome::Skipped),
    };
    let is_accepted = result.is_ok_and(|result| {
        let first = result.results.iter().flatten().next();
        first.unwrap_or(&result).accepted != Some(false)
    });
    Some(if is_accepted {
        Outcome::Delivered
    } else {
        Outcome::Skipped
    })
}

/// Fits stored content to a session. Its blobs are sure to last until the given time.
pub(super) fn adapt(content: &mut Value, edge: &Edge, until: Option<Millis>) -> Option<()> {
    for content in content.as_array_mut()? {
        let mut block = Block::Other(std::mem::take(content.as_object_mut()?));
        // Agents refuse a reference that has expired, as one may have while its event waited.
        if let Some(until) = until {
            block.outlast(until);
        }
        edge.adapt(&mut block);
        *content = Value::Object(block.into_object());
    }
    Some(())
}

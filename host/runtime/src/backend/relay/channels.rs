//! A server's channels and their messages. The host takes both in the agent's place, and then
//! registers and delivers them as it does a native plugin's (MCPL §14).

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Method, RpcError,
    json::{self, Object},
    mcpl::Capability,
};
use vivarium_store::EventKind;

use super::{
    attachment::Attachment,
    content,
    events::{Acceptance, Events, is_content, normal_tags},
};
use crate::{
    delivery::{Descriptors, ServerChannels, stand_in},
    members::{Members, read_member},
    session::{
        flow::overloaded,
        guard::Guard,
        request::{Outcome, raw, store_failure},
    },
};

const MAX_ID_BYTES: usize = 1024;
const MAX_DESCRIPTOR_BYTES: usize = 4096;

pub(super) struct Channels {
    attachment: Arc<Attachment>,
    events: Arc<Events>,
    has_registered: AtomicBool,
}

impl Channels {
    pub fn new(attachment: &Arc<Attachment>, events: &Arc<Events>) -> Self {
        Self {
            attachment: attachment.clone(),
            events: events.clone(),
            has_registered: AtomicBool::new(false),
        }
    }

    /// Whether the host takes this method itself. Nothing is stored for a transient subscriber,
    /// which is never away.
    pub fn takes(&self, method: Method) -> bool {
        matches!(
            method,
            Method::RegisterChannels | Method::ChannelsChanged | Method::ChannelIncoming
        ) && !self.attachment.binding().guard.is_transient()
    }

    pub async fn take(&self, method: Method, params: Members) -> Outcome {
        let guard = self.attachment.outbox_guard();
        if method == Method::ChannelIncoming {
            self.receive(&guard, params).await
        } else {
            self.register(&guard, method, &params).await
        }
    }

    async fn register(&self, guard: &Guard, method: Method, params: &Members) -> Outcome {
        let context = self.attachment.context();
        // A server from before MCPL 0.5 registers once, without waiting for a grant. The agent is
        // told of nothing until it has granted that.
        let offered = context.release().offer.capabilities();
        if guard.has_grant() || !offered.has(Capability::ChannelsRegister) {
            guard.admit_outbound(method, None)?;
        }
        context.sandbox.charge_event().map_err(overloaded)?;

        let mut given: Vec<Object> = Vec::new();
        for key in ["channels", "added", "updated"] {
            given.extend(list(params, key, "channel descriptors")?);
        }
        let removed: Vec<String> = list(params, "removed", "channel ids")?;
        let (mut new, mut results) = (Descriptors::new(), Vec::new());
        for descriptor in given {
            let id = descriptor.get("id").cloned();
            let acceptance = match id_of(&descriptor) {
                Some(id) => {
                    new.insert(id, descriptor);
                    Acceptance::Accepted
                }
                None => Acceptance::Refused(format!(
                    "A channel needs an id, and has at most {MAX_DESCRIPTOR_BYTES} bytes in all"
                )),
            };
            results.push(self.result_for("id", id, &acceptance));
        }
        let (mut replaces, mut replaces_stand_in) = (false, false);
        if method == Method::RegisterChannels && self.takes_over() {
            // Channels stay while messages may be waiting on them. The stand-in's messages may wait
            // for any subscriber.
            let subscribers = context.scope.subscribers().await;
            let all = subscribers.map_err(store_failure)?.list;
            let own = all.iter().find(|it| it.id == **guard.subscriber());
            replaces = own.is_some_and(|it| it.waiting == 0);
            replaces_stand_in = replaces && all.iter().all(|it| it.waiting == 0);
        }
        let is_removed = |id: &str| replaces || removed.iter().any(|it| it == id);
        let stored = ServerChannels::of(guard.subscriber());
        let changed = stored.change(&context.scope, &new, is_removed).await;
        changed.map_err(store_failure)?;
        if replaces_stand_in {
            let cleared = ServerChannels::of(&stand_in()).clear(&context.scope).await;
            cleared.map_err(store_failure)?;
        }
        raw(json!({"results": results}))
    }

    /// Whether this registration may replace an earlier run's. A second copy's never does, since the
    /// subscriber's own server still speaks on its channels.
    fn takes_over(&self) -> bool {
        !self.has_registered.swap(true, SeqCst) && self.attachment.is_kept()
    }

    /// Takes the result of `channels/open`, whose channel counts as registered.
    pub async fn note_opened(&self, result: &RawValue) -> Result<(), RpcError> {
        let result: Value = json::read(result.get()).unwrap_or_default();
        if self.takes(Method::ChannelsChanged)
            && let Some(descriptor) = result["channel"].as_object()
            && let Some(id) = id_of(descriptor)
        {
            let new = Descriptors::from([(id, descriptor.clone())]);
            let stored = ServerChannels::of(self.attachment.binding().guard.subscriber());
            let changing = stored.change(&self.attachment.context().scope, &new, |_| false);
            changing.await.map_err(store_failure)?;
        }
        Ok(())
    }

    async fn receive(&self, guard: &Guard, mut params: Members) -> Outcome {
        let ticket = guard.admit_outbound(Method::ChannelIncoming, None)?;
        content::screen_members(&mut params, None)?;
        let stored = ServerChannels::of(guard.subscriber());
        let mut reading = self.attachment.context().scope.begin();
        let (mut bodies, mut faults) = (Vec::new(), Vec::new());
        for mut message in list::<Object>(&params, "messages", "messages")? {
            let channel = message.get("channelId").and_then(Value::as_str);
            let is_known = stored.has(&mut reading, channel.unwrap_or_default()).await;
            let fault = if is_known.map_err(store_failure)? {
                make_storable(&mut message).err()
            } else {
                Some("The message's channel is not registered".into())
            };
            if fault.is_none() {
                bodies.push(json::to_string(&message));
            }
            faults.push((message.remove("messageId"), fault.map(Acceptance::Refused)));
        }
        let kind = EventKind::ChannelMessage;
        let others = self.events.append(ticket, kind, "", bodies).await?;
        let results = faults.into_iter().map(|(id, fault)| match fault {
            Some(fault) => self.result_for("messageId", id, &fault),
            None => with_id("messageId", id, &others),
        });
        raw(json!({"results": results.collect::<Vec<_>>()}))
    }

    /// Logs a refusal too, since the server may have sent a notification, which gets no result.
    fn result_for(&self, key: &str, id: Option<Value>, acceptance: &Acceptance) -> Value {
        if let Acceptance::Refused(reason) = acceptance {
            let text = format_args!("Refused a server's channel or message: {reason}");
            self.attachment.context().warn(text);
        }
        with_id(key, id, acceptance)
    }
}

fn with_id(key: &str, id: Option<Value>, acceptance: &Acceptance) -> Value {
    let mut result = acceptance.result();
    result[key] = id.unwrap_or_default();
    result
}

/// Reads a list, which is empty if it is absent.
fn list<T: DeserializeOwned>(params: &Members, key: &str, of: &str) -> Result<Vec<T>, RpcError> {
    let invalid = |_| RpcError::invalid_params(format!("Invalid params: `{key}` must list {of}"));
    let list = read_member(params, key).map_err(invalid)?;
    Ok(list.unwrap_or_default())
}

/// Gives None for a descriptor that cannot be stored.
fn id_of(descriptor: &Object) -> Option<String> {
    let id = descriptor.get("id")?.as_str()?;
    let fits = (1..=MAX_ID_BYTES).contains(&id.len())
        && json::to_string(descriptor).len() <= MAX_DESCRIPTOR_BYTES;
    fits.then(|| id.into())
}

fn make_storable(message: &mut Object) -> Result<(), String> {
    if !message.get("content").is_some_and(is_content) {
        return Err("A message's `content` must be a list of content blocks".into());
    }
    if let Some(tags) = message.get_mut("tags") {
        *tags = json!(normal_tags(tags.take()).map_err(|error| error.message)?);
    }
    Ok(())
}

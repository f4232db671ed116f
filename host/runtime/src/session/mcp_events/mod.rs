//! MCP Events, as drafted in `modelcontextprotocol/experimental-ext-triggers-events`.
//!
//! Each feature set that pushes is one kind of event, and the messages of channels are another. The
//! host answers from the outbox, so no plugin sees these requests.

mod feed;
mod params;
mod webhooks;

use std::sync::{Arc, OnceLock};

use serde_json::json;
use vivarium_policy::Permit;
use vivarium_protocol::{Method, RpcError, jsonrpc::Params, mcpl::Capability, object};
use vivarium_store::{Millis, Resume};

pub(crate) use self::params::unknown_event;
use self::{
    feed::Feed,
    params::{Arguments, EventParams, invalid},
};
use super::{
    Binding,
    request::{Answer, Request},
};
use crate::{
    backend::TenantNames,
    delivery::occurrence::{CHANNEL_MESSAGES, Occurrences},
};

/// What one session has of MCP Events.
#[derive(Default)]
pub(crate) struct McpEvents {
    /// Whether the session is a tenant's child, whose events have that endpoint's names.
    is_prefixed: OnceLock<()>,
    /// Whether the client has read the list, and so is told when it changes.
    is_followed: OnceLock<()>,
}

impl McpEvents {
    pub fn use_prefix(&self) {
        let _ = self.is_prefixed.set(());
    }

    pub(super) fn take(
        &self,
        binding: &Arc<Binding>,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let is_prefixed = self.is_prefixed.get().is_some();
        let names = is_prefixed.then(|| TenantNames::of(&binding.deployment.name));
        let occurrences =
            Occurrences::new(&binding.context().scope, &request.edge.blob_base, names);
        if request.method == Method::ListEvents {
            if !request.is_stateless() && self.is_followed.set(()).is_ok() {
                tell_of_changes(binding);
            }
            return list(binding, &request, &occurrences);
        }
        let mut params: EventParams = params.parse()?;
        let feed = feed(binding, occurrences, &mut params)?;
        if request.method != Method::UnsubscribeEvents {
            feed.require(&binding.guard.permit())?;
        }
        match request.method {
            Method::PollEvents => Answer::soon(feed.poll(request, params.max_events)),
            Method::StreamEvents => Answer::soon(feed.stream(request)),
            Method::SubscribeEvents => webhooks::subscribe(feed, request, &params, is_prefixed),
            _ => webhooks::unsubscribe(feed, request, &params),
        }
    }
}

/// The kinds of event that a permit allows, each with its description.
fn kinds(permit: &Permit) -> impl Iterator<Item = (&str, &str)> {
    let features = &permit.offer().manifest().features;
    let hears_channels = [Capability::ChannelsRegister, Capability::ChannelsIncoming]
        .into_iter()
        .all(|capability| permit.capabilities().has(capability));
    permit
        .feature_sets()
        .filter(|name| permit.require(Capability::PushEvents, name).is_ok())
        .map(|name| (&**name, &*features[name].description))
        .chain(hears_channels.then_some((CHANNEL_MESSAGES, "A message came in a chat channel")))
}

fn list(binding: &Binding, request: &Request, names: &Occurrences) -> Result<Answer, RpcError> {
    let mut modes = vec!["push", "poll"];
    let identity = &binding.guard.subscriber().identity;
    if !request.edge.mcpl && binding.deployment.callbacks.admits(identity) {
        modes.insert(0, "webhook");
    }
    let listing = |(name, description): (&str, &str)| {
        object! {
            "name": names.name(name),
            "description": description,
            "delivery": modes,
            "inputSchema": Arguments::schema(),
            "payloadSchema": Occurrences::payload_schema(),
        }
    };
    let events: Vec<_> = kinds(&binding.guard.permit()).map(listing).collect();
    Answer::now(object! { "events": events })
}

/// Tells the client whenever its kinds of event change, until the session closes.
fn tell_of_changes(binding: &Binding) {
    let (agent, guard) = (binding.agent.clone(), binding.guard.clone());
    let mut changes = guard.changes();
    let mut told = guard.permit();
    binding.agent.spawn_until_closed(async move {
        while changes.changed().await.is_ok() {
            let earlier = std::mem::replace(&mut told, guard.permit());
            if !kinds(&earlier).eq(kinds(&told)) {
                let slot = agent.peer.reserve().await;
                slot.notify(Method::EventsChanged, json!({}));
            }
        }
    });
}

/// Finds the events that a request names. It takes the arguments out of `params`.
fn feed(
    binding: &Arc<Binding>,
    occurrences: Occurrences,
    params: &mut EventParams,
) -> Result<Feed, RpcError> {
    let context = binding.context();
    let (plain, own) = (context.release().plain.clone(), binding.guard.permit());
    let mut offered = kinds(&plain).chain(kinds(&own));
    let Some((kind, _)) = offered.find(|(kind, _)| occurrences.name(kind) == params.name) else {
        return Err(unknown_event(&params.name));
    };
    let read = |cursor| {
        let after = occurrences.read_cursor(cursor);
        after.ok_or_else(|| invalid("cursor", "that is not one that this host gave"))
    };
    let floor = |age: u64| context.scope.now() - Millis::try_from(age).unwrap_or(Millis::MAX);
    let start = Resume {
        after: params.cursor.as_deref().map(read).transpose()?,
        since: params.max_age_ms.map(floor),
    };
    Ok(Feed {
        binding: binding.clone(),
        occurrences,
        kind: kind.into(),
        tags: params.take_tags()?,
        start,
    })
}

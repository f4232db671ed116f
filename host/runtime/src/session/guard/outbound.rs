//! What goes to an agent. The host speaks first only behind every receipt that it owes, and under
//! the grant of that moment.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::oneshot;
use vivarium_policy::{Name, Permit};
use vivarium_protocol::{Method, Need, RpcError, code, json::Object, mcpl::Capability};
use vivarium_sandbox::exports::BeforeInference;
use vivarium_store::{Event, EventKind};

use super::{Guard, capability_denied, inbound::require_method, require};
use crate::{
    authority::Ticket,
    session::{Agent, outlet::OutletSlot},
};

/// Room for one request that the grant allows. A receipt waits for its ticket, so nothing that a
/// grant denies can follow that receipt.
pub(crate) struct GuardedSlot {
    agent: Arc<Agent>,
    slot: OutletSlot,
    ticket: Ticket,
}

impl GuardedSlot {
    pub fn permit(&self) -> &Arc<Permit> {
        self.ticket.permit()
    }

    /// Sends the request, and gives its id. `on_answer` runs as the answer is read.
    pub fn send(
        self,
        method: Method,
        params: impl Serialize,
        on_answer: impl FnOnce(Result<&RawValue, RpcError>) + Send + 'static,
    ) -> u64 {
        let peer = &self.agent.peer;
        peer.request(self.slot, method, params, on_answer)
    }

    /// Sends the request, and gives its id and its answer. The answer is None after `patience`, or
    /// if the session ends.
    pub fn ask(
        self,
        method: Method,
        params: &Object,
        patience: Duration,
    ) -> (
        u64,
        impl Future<Output = Option<Result<Object, RpcError>>> + use<>,
    ) {
        let (sender, answer) = oneshot::channel();
        let id = self.send(method, params, move |answer| {
            let _ = sender.send(answer.and_then(read_answer));
        });
        let answer = async move { tokio::time::timeout(patience, answer).await.ok()?.ok() };
        (id, answer)
    }
}

fn read_answer(result: &RawValue) -> Result<Object, RpcError> {
    match serde_json::from_str::<Option<Object>>(result.get()) {
        Ok(result) => Ok(result.unwrap_or_default()),
        Err(cause) => Err(RpcError::internal(format!(
            "The agent's answer cannot be read: {:.300}",
            cause.to_string()
        ))),
    }
}

impl Guard {
    /// Waits until the host may speak, and then checks that the grant allows a method, on behalf of
    /// a feature set if there is one.
    pub async fn clear(
        &self,
        method: Method,
        feature_set: Option<&Name>,
    ) -> Result<GuardedSlot, RpcError> {
        let slot = self.reserve().await;
        require_outbound(slot.permit(), method, feature_set)?;
        Ok(slot)
    }

    /// Does the same as [`Self::clear`] for an event from the outbox.
    pub async fn clear_event(&self, event: &Event) -> Option<GuardedSlot> {
        let slot = self.reserve().await;
        allows_event(slot.permit(), event).then_some(slot)
    }

    /// Checks a message that will be sent later, or stored. A receipt that takes the permission
    /// away waits until the ticket is dropped.
    pub fn admit_outbound(
        &self,
        method: Method,
        feature_set: Option<&Name>,
    ) -> Result<Ticket, RpcError> {
        let ticket = self.ticket();
        require_outbound(ticket.permit(), method, feature_set)?;
        Ok(ticket)
    }

    async fn reserve(&self) -> GuardedSlot {
        let receipts = &self.agent.receipts;
        loop {
            receipts.all_paid().await;
            let slot = self.agent.peer.reserve().await;
            self.context.scope.freshness().regained().await;
            let ticket = self.ticket();
            if receipts.owed() == 0 {
                return GuardedSlot {
                    agent: self.agent.clone(),
                    slot,
                    ticket,
                };
            }
        }
    }

    /// Whether an event is meant for this session. A transient subscriber looks on at everything of
    /// its identity.
    pub fn is_addressee(&self, event: &Event) -> bool {
        let own = &*self.subscriber;

        event
            .to
            .as_ref()
            .is_none_or(|to| to == own || self.is_transient() && to.identity == own.identity)
    }

    /// Whether the session may read an event without being sent it.
    pub fn may_read(&self, event: &Event) -> bool {
        event.kind == EventKind::Push && self.may_take(event)
    }

    /// Whether an event or a channel's message is for this session, and its grant allows it.
    pub fn may_take(&self, event: &Event) -> bool {
        self.is_addressee(event) && allows_event(&self.permit(), event)
    }

    /// Keeps each of a hook's injections whose position the ticket's permit allows. The others are
    /// logged and audited.
    pub fn screen_injections(
        &self,
        ticket: &Ticket,
        feature_set: Option<&str>,
        injections: &mut Vec<Object>,
    ) {
        let permit = ticket.permit();
        injections.retain(|injection| {
            let capability = match injection.get("position").and_then(Value::as_str) {
                Some("system") => Capability::InjectSystem,
                Some("beforeUser") => Capability::InjectBeforeUser,
                Some("afterUser") => Capability::InjectAfterUser,
                _ => {
                    self.context.warn(
                        "Left out an injection whose `position` is not system, beforeUser or \
                         afterUser",
                    );
                    return false;
                }
            };
            if !permit.enables(feature_set) {
                return false;
            }
            let Err(denial) = permit.require_capability(capability) else {
                return true;
            };
            self.context.sandbox.deny(Some(&self.subscriber), &denial);
            self.context
                .warn(format_args!("Dropped an injection: {denial}"));
            false
        });
    }

    /// The first enabled feature set that has hooks. A hook's response must name one (MCPL §6.5),
    /// even when the hook belongs to none.
    pub fn hook_feature_set(ticket: &Ticket) -> Option<&Name> {
        let permit = ticket.permit();
        let features = &permit.offer().manifest().features;
        permit
            .feature_sets()
            .find(|name| !(features[*name].uses & BeforeInference::capabilities()).is_empty())
    }

    /// Audits the error of a plugin's message, if that is a refusal by the grant.
    pub fn audit_denied(&self, method: &str, error: &RpcError) {
        if matches!(
            error.code,
            code::CAPABILITY_DENIED | code::FEATURE_SET_NOT_ENABLED
        ) {
            let action = format!("send {method:.100}");
            let denial = self.permit().deny(action, &error.message, None);
            self.context.sandbox.deny(Some(&self.subscriber), &denial);
        }
    }
}

/// Whether a permit lets a feature set ask the agent for inference.
pub(crate) fn may_infer(permit: &Permit, feature_set: &str) -> bool {
    permit
        .require(Capability::InferenceRequest, feature_set)
        .is_ok()
}

fn require_outbound(
    permit: &Permit,
    method: Method,
    feature_set: Option<&Name>,
) -> Result<(), RpcError> {
    require_method(permit, method)?;
    require(permit, None, feature_set)?;
    // The feature set must have declared that it uses the capability.
    if let (Need::Capability(capability), Some(name)) = (method.need(), feature_set) {
        let used = permit.require(capability, name);
        used.map_err(|denial| capability_denied(capability, denial))?;
    }
    Ok(())
}

pub(crate) fn allows_event(permit: &Permit, event: &Event) -> bool {
    match event.kind {
        EventKind::Push => permit
            .require(Capability::PushEvents, &event.feature_set)
            .is_ok(),
        EventKind::ChannelMessage => {
            let has = |capability| permit.capabilities().has(capability);
            permit.enables(Some(&*event.feature_set).filter(|name| !name.is_empty()))
                && has(Capability::ChannelsRegister)
                && has(Capability::ChannelsIncoming)
        }
    }
}

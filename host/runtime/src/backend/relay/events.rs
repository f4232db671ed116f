//! A server's events, on their way into the outbox.

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_policy::{CLAUDE_CHANNEL_SET, Name};
use vivarium_protocol::{Block, Method, RpcError, json, json::Object, mcpl::tags};
use vivarium_store::{Error, EventKind, Fence, NewEvent};

use super::{attachment::Attachment, content, live::feature_set, requests::Requests};
use crate::{
    authority::Ticket,
    members::{Members, member, members, read_member, set_member, text_member},
    session::request::{Outcome, raw, store_failure},
};

const SPARE: &str = "Another copy of this server sends this agent its events";

/// What a server is told of events that it was allowed to send.
pub(super) enum Acceptance {
    Accepted,
    Refused(String),
}

impl Acceptance {
    /// MCPL's result for one event or message.
    pub fn result(&self) -> Value {
        match self {
            Self::Accepted => json!({"accepted": true}),
            Self::Refused(reason) => json!({"accepted": false, "reason": reason}),
        }
    }
}

pub(super) struct Events {
    attachment: Arc<Attachment>,
    requests: Arc<Requests>,
}

impl Events {
    pub fn new(attachment: &Arc<Attachment>, requests: &Arc<Requests>) -> Arc<Self> {
        Arc::new(Self {
            attachment: attachment.clone(),
            requests: requests.clone(),
        })
    }

    /// Takes `push/event`.
    pub async fn push(&self, params: Members) -> Outcome {
        self.push_as(&feature_set(&params)?, params).await
    }

    /// Takes a message on Claude Code's channel. Its `meta` becomes the event's `origin`.
    pub async fn push_from_channel(&self, params: Members) -> Outcome {
        let content = [Block::text(text_member(&params, "content")?)];
        let mut event = members(json!({"payload": {"content": content}}));
        if let Some(meta) = read_member::<Object>(&params, "meta")? {
            set_member(&mut event, "origin", meta);
        }
        let feature_set = CLAUDE_CHANNEL_SET.parse().map_err(RpcError::internal)?;
        self.push_as(&feature_set, event).await
    }

    async fn push_as(&self, feature_set: &Name, mut params: Members) -> Outcome {
        let guard = self.attachment.outbox_guard();
        let ticket = guard.admit_outbound(Method::PushEvent, Some(feature_set))?;
        make_storable(&mut params)?;
        let body = json::to_string(&params);
        let appending = self.append(ticket, EventKind::Push, feature_set, vec![body]);
        raw(appending.await?.result())
    }

    /// Commits events that the ticket allows, all or none. They are for the server's subscriber
    /// alone, since each has a server of its own.
    pub async fn append(
        &self,
        ticket: Ticket,
        kind: EventKind,
        feature_set: &str,
        bodies: Vec<String>,
    ) -> Result<Acceptance, RpcError> {
        let (attachment, context) = (&self.attachment, self.attachment.context());
        let residents = &attachment.deployment().residents;
        if !self.requests.is_waiting_for(Method::CallTool) && residents.is_spare(attachment) {
            return Ok(Acceptance::Refused(SPARE.into()));
        }
        if let Err(reached) = bodies
            .iter()
            .try_for_each(|_| context.sandbox.charge_event())
        {
            context.warn(reached);
            return Ok(Acceptance::Refused(reached.to_string()));
        }
        let mut transaction = context.scope.begin();
        transaction.fence(Fence {
            lease: attachment.fence(),
            subscribers_version: None,
        });
        let (feature_set, to) = (feature_set.to_owned(), attachment.addressee());
        // The commit has a task, so that a receipt waits for it even if the server is stopped
        // meanwhile.
        let committing = tokio::spawn(async move {
            let _ticket = ticket;
            for body in bodies {
                let event = NewEvent {
                    kind,
                    feature_set: feature_set.clone(),
                    to: to.clone(),
                    body,
                    blobs: Vec::new(),
                };
                transaction.push(event).await?;
            }
            transaction.commit().await
        });
        match committing.await.map_err(RpcError::internal)? {
            Ok(()) => Ok(Acceptance::Accepted),
            Err(Error::Fenced) => {
                residents.wake();
                Ok(Acceptance::Refused(SPARE.into()))
            }
            Err(error) => Err(store_failure(error)),
        }
    }
}

/// Whether a value is a list of content blocks, as the outbox needs.
pub(super) fn is_content(value: &Value) -> bool {
    let blocks = value.as_array();
    blocks.is_some_and(|blocks| blocks.iter().all(Value::is_object))
}

/// Checks a server's tags, and spells out what they imply.
pub(super) fn normal_tags(given: Value) -> Result<Vec<String>, RpcError> {
    let given = serde_json::from_value(given)
        .map_err(|_| RpcError::invalid_params("`tags` must be a list of strings"))?;
    tags::normalize(given).map_err(RpcError::invalid_params)
}

fn make_storable(params: &mut Members) -> Result<(), RpcError> {
    // A server's own ids would repeat after a restart, and agents drop what they take for a
    // duplicate.
    params.retain(|key, _| !matches!(key.as_str(), "featureSet" | "eventId" | "timestamp"));
    content::screen_members(params, None)?;
    // The outbox reads the whole event again, when there is nobody left to tell that it cannot.
    for key in params.keys().filter(|key| *key != "payload") {
        read_member::<Value>(params, key)?;
    }
    let payload: Value = member(params, "payload").unwrap_or_default();
    if !is_content(&payload["content"]) {
        return Err(RpcError::invalid_params(
            "Invalid params: `payload.content` must be a list of content blocks",
        ));
    }
    if let Some(given) = member(params, "tags") {
        set_member(params, "tags", normal_tags(given)?);
    }
    Ok(())
}

//! Which events a callback gets, and the bodies that carry them.

use std::sync::Arc;

use serde_json::json;
use vivarium_protocol::{
    BLOB_SCHEME, Edge, Revision, code,
    json::{self, Object},
    object, timestamp,
};
use vivarium_store::{Event, random_id};

use super::{
    CallbackContext, DeliveryTarget, delivery_id, signature::Post, subscription::Subscription,
};
use crate::{
    backend::TenantNames,
    delivery::occurrence::{self, Occurrences},
};

/// The largest body that the receiver of a subscription must expect.
const MAX_SUBSCRIPTION_BYTES: usize = 256 << 10;

pub(super) enum Format {
    /// The operator's delivery, whose bodies have the shape that Standard Webhooks suggests.
    Delivery {
        shared: Arc<CallbackContext>,
        target: DeliveryTarget,
        edge: Edge,
    },
    /// A client's subscription, whose bodies are those of MCP Events.
    Subscription(Subscription, Occurrences),
}

impl Format {
    pub fn delivery(shared: &Arc<CallbackContext>, target: DeliveryTarget) -> Self {
        let address = shared.host.get().and_then(|host| host.address.as_ref());
        let blob_base = match address {
            Some(own) => format!("{}/t/{}/{}/blobs/", own.origin, shared.tenant, shared.name),
            None => BLOB_SCHEME.into(),
        };
        // The receiver is a program, so it gets each reference whole, with its digest.
        let edge = Edge {
            revision: Revision::NEWEST,
            mcpl: true,
            blob_base: blob_base.into(),
        };
        Self::Delivery {
            shared: shared.clone(),
            target,
            edge,
        }
    }

    pub fn subscription(shared: &CallbackContext, subscription: Subscription) -> Self {
        let names = subscription
            .is_prefixed
            .then(|| TenantNames::of(&shared.name));
        let occurrences = Occurrences::new(&shared.context.scope, &subscription.blob_base, names);
        Self::Subscription(subscription, occurrences)
    }

    pub fn is_subscription(&self) -> bool {
        matches!(self, Self::Subscription(..))
    }

    pub fn wants(&self, event: &Event) -> bool {
        match self {
            Self::Delivery { target, .. } => target.wants(event),
            Self::Subscription(subscription, _) => subscription.key.wants(event),
        }
    }

    pub fn event(&self, event: &Event) -> Post {
        match self {
            Self::Delivery {
                shared,
                target,
                edge,
            } => {
                let caller = event.to.as_ref().filter(|to| **to != delivery_id());
                let body = object! {
                    "type": occurrence::kind_of(event),
                    "id": event.id,
                    "timestamp": timestamp(event.at),
                    "tenant": shared.tenant,
                    "deployment": shared.name,
                    "caller": caller.map(|to| &to.identity),
                    "data": occurrence::data(event, edge, &shared.context.scope),
                };
                let token = || target.key.blob_token(&shared.tenant, &shared.name);
                Post {
                    id: event.id.clone(),
                    body: json::to_string(&body).into(),
                    header: event.has_blobs.then(|| ("vivarium-blob-token", token())),
                }
            }
            Self::Subscription(subscription, occurrences) => {
                let mut body = occurrences.of(event);
                body.insert("cursor".into(), occurrences.cursor(event.seq).into());
                let mut text = json::to_string(&body);
                if text.len() > MAX_SUBSCRIPTION_BYTES {
                    let note = occurrence::note(
                        "[This event is too large for a webhook. Read it with `events/poll`]",
                    );
                    body.insert("data".into(), note.into());
                    text = json::to_string(&body);
                }
                to_subscriber(&subscription.id, occurrences.name(&event.id), text)
            }
        }
    }

    /// Says that events up to this one were lost. Only a subscription has such a message.
    pub fn gap(&self, through: u64) -> Option<Post> {
        let Self::Subscription(subscription, occurrences) = self else {
            return None;
        };
        let members = object! { "cursor": occurrences.cursor(through) };
        Some(control(&subscription.id, "gap", members))
    }

    /// Says that a subscription has ended with its credential.
    pub fn terminated(&self) -> Option<Post> {
        let Self::Subscription(subscription, _) = self else {
            return None;
        };
        let reason = json!({"reason": "The token has been revoked, or has expired"});
        let error = json!({"code": code::FORBIDDEN, "message": "Forbidden", "data": reason});
        let members = object! { "error": error };
        Some(control(&subscription.id, "terminated", members))
    }
}

/// A message of MCP Events that carries no event.
pub(super) fn control(subscription: &str, kind: &str, members: Object) -> Post {
    let mut body = object! { "type": kind };
    body.extend(members);
    let id = format!("msg_{kind}_{}", random_id());
    to_subscriber(subscription, id, json::to_string(&body))
}

fn to_subscriber(subscription: &str, id: String, body: String) -> Post {
    Post {
        id,
        body: body.into(),
        header: Some(("x-mcp-subscription-id", subscription.into())),
    }
}

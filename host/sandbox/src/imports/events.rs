use serde::Serialize;
use vivarium_protocol::{
    Block,
    json::{self, Object},
    mcpl::{Capability, tags},
};
use vivarium_store::{EventKind, NewEvent};

use crate::{Failure, bindings::events, content, guest::Guest};

/// The parameters of `push/event`, but for those that delivery adds.
#[derive(Serialize)]
struct Body {
    payload: Payload,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Object>,
    #[serde(flatten)]
    extra: Object,
}

#[derive(Serialize)]
struct Payload {
    content: Vec<Block>,
}

impl events::Host for Guest {
    async fn push(&mut self, event: events::Event) -> Result<String, Failure> {
        let feature_set = event
            .feature_set
            .or_else(|| self.call().feature_set.as_ref().map(ToString::to_string));
        let feature_set = feature_set.ok_or_else(|| {
            Failure::invalid(
                "An event needs a feature set, and the running handler belongs to none",
            )
        })?;
        self.call()
            .permit
            .require(Capability::PushEvents, &feature_set)
            .map_err(|denial| self.refuse(denial))?;

        let content = self.blocks(event.content).await?;
        let tags = (!event.tags.is_empty())
            .then(|| tags::normalize(event.tags).map_err(Failure::invalid))
            .transpose()?;
        let origin = event
            .origin
            .map(|origin| content::object("The event's origin", &origin))
            .transpose()?;
        let mut extra = content::extra(event.extra)?;
        extra.retain(|key, _| {
            !matches!(
                &**key,
                "featureSet" | "eventId" | "timestamp" | "payload" | "tags" | "origin"
            )
        });
        let body = Body {
            payload: Payload {
                content: content.blocks,
            },
            tags,
            origin,
            extra,
        };

        self.context
            .charge_event()
            .map_err(|limit| self.refuse(limit))?;
        let call = self.call();
        let to = call
            .caller
            .as_deref()
            .filter(|_| event.audience == events::Audience::Caller)
            .cloned();
        let event = NewEvent {
            kind: EventKind::Push,
            feature_set,
            to,
            body: json::to_string(&body),
            blobs: content.blobs,
        };
        Ok(call.transaction.push(event).await?)
    }
}

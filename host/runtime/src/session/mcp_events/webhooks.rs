//! `events/subscribe` and `events/unsubscribe`.

use serde_json::json;
use vivarium_protocol::{RpcError, code, json::Object, object, timestamp};

use super::{
    feed::Feed,
    params::{EventParams, forbidden, unsupported_mode},
};
use crate::{
    CallbackStatus,
    delivery::callbacks::{Application, SubscribeError, SubscriptionKey},
    session::request::{Answer, Request, raw, store_failure},
};

fn key(feed: &Feed, params: &EventParams) -> Result<SubscriptionKey, RpcError> {
    let subscriber = feed.binding.guard.subscriber();
    Ok(SubscriptionKey {
        identity: subscriber.identity.clone(),
        subscriber: subscriber.name.clone(),
        url: params.url()?,
        kind: feed.kind.clone(),
        tags: feed.tags.clone(),
    })
}

pub(super) fn subscribe(
    feed: Feed,
    request: Request,
    params: &EventParams,
    is_prefixed: bool,
) -> Result<Answer, RpcError> {
    if request.edge.mcpl {
        let why = "A webhook would outlast this session's grant. MCPL has `push/event` instead";
        return Err(unsupported_mode("webhook", why));
    }
    let key = key(&feed, params)?;
    let (secret, signing_key) = params.secret()?;
    let application = Application {
        key,
        secret,
        signing_key,
        lifetime: params.ttl_ms,
        start: feed.start,
        blob_base: request.edge.blob_base.to_string(),
        is_prefixed,
    };
    Answer::soon(async move {
        let _memory = request.memory;
        let subscribing = feed.binding.deployment.callbacks.subscribe(application);
        let Some(subscribed) = request.cancel.run_until_cancelled(subscribing).await else {
            return Err(RpcError::internal("The request was cancelled"));
        };
        let subscribed = subscribed.map_err(refusal)?;
        let mut result = object! {
            "id": subscribed.id,
            "refreshBefore": timestamp(subscribed.expires),
            "cursor": feed.occurrences.cursor(subscribed.place.after),
            "truncated": subscribed.place.has_gap,
        };
        if let Some(status) = subscribed.status {
            result.insert("deliveryStatus".into(), delivery_status(status).into());
        }
        raw(result)
    })
}

pub(super) fn unsubscribe(
    feed: Feed,
    request: Request,
    params: &EventParams,
) -> Result<Answer, RpcError> {
    let key = key(&feed, params)?;
    Answer::soon(async move {
        let _memory = request.memory;
        let callbacks = &feed.binding.deployment.callbacks;
        if callbacks.unsubscribe(&key).await.map_err(refusal)? {
            return raw(json!({}));
        }
        let message = "You have no subscription with that name, those arguments and that URL";
        Err(RpcError::new(code::NOT_FOUND, message).with_data(json!({"kind": "subscription"})))
    })
}

fn delivery_status(status: CallbackStatus) -> Object {
    let failure = status.failing_since.and(status.last_error);
    let mut shown = object! {"active": true};
    shown.insert(
        "lastError".into(),
        json!(failure.map(|(_, failure)| failure.category)),
    );
    let times = [
        ("lastDeliveryAt", status.delivered_at),
        ("failedSince", status.failing_since),
    ];
    for (member, time) in times {
        shown.extend(time.map(|time| (member.into(), timestamp(time).into())));
    }
    shown
}

fn refusal(error: SubscribeError) -> RpcError {
    let exhausted = |limit: &str, message: String| {
        RpcError::new(code::RESOURCE_EXHAUSTED, message).with_data(json!({"limit": limit}))
    };
    match error {
        SubscribeError::Anonymous => forbidden(
            "Webhook subscriptions need a host that asks for a token. Use `events/poll` or \
             `events/stream`",
        ),
        SubscribeError::Denied(denial) => forbidden(denial),
        SubscribeError::Unverified(reason) => {
            let message = "The URL did not answer the verification with its challenge";
            RpcError::new(code::CALLBACK_ENDPOINT_ERROR, message)
                .with_data(json!({"reason": reason}))
        }
        SubscribeError::TooFast(reached) => exhausted("outbound-rate", reached.to_string()),
        SubscribeError::Unsealed => RpcError::internal("The host cannot seal the secret"),
        SubscribeError::Store(vivarium_store::Error::Limit(limit)) => {
            let name = limit.split(':').next().unwrap_or_default();
            exhausted(name, format!("Over the limit {limit}"))
        }
        SubscribeError::Store(error) => store_failure(error),
    }
}

//! The parameters of MCP Events' requests, and its errors.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Value, json};
use vivarium_policy::CallbackUrl;
use vivarium_protocol::{RpcError, code};

use crate::{SigningKey, TagFilter};

/// The members of every request but `events/list`. Each method reads those that it has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EventParams {
    pub name: String,
    arguments: Option<Arguments>,
    pub cursor: Option<String>,
    pub max_age_ms: Option<u64>,
    pub max_events: Option<usize>,
    delivery: Option<WebhookParams>,
    /// It is read only to be refused, since ignoring it would give events that were not wanted.
    tags: Option<IgnoredAny>,
    /// An absent one leaves the lifetime to the host, and null asks for the longest.
    #[serde(default, deserialize_with = "lifetime")]
    pub ttl_ms: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Arguments {
    pub tags: TagFilter,
}

impl Arguments {
    pub fn schema() -> Value {
        let about = "Only events that have one of these tags. `a:*` stands for all that begin `a:`";
        let tags = json!({"type": "array", "items": {"type": "string"}, "description": about});
        json!({"type": "object", "properties": {"tags": tags}, "additionalProperties": false})
    }
}

#[derive(Deserialize)]
struct WebhookParams {
    mode: Option<String>,
    url: String,
    secret: Option<String>,
}

fn lifetime<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let millis = Option::<i64>::deserialize(from)?.unwrap_or(i64::MAX);
    Ok(Some(Duration::from_millis(millis.max(0).unsigned_abs())))
}

impl EventParams {
    pub fn take_tags(&mut self) -> Result<TagFilter, RpcError> {
        if self.tags.is_some() {
            return Err(invalid("tags", "it belongs in `arguments`"));
        }
        Ok(self.arguments.take().unwrap_or_default().tags)
    }

    fn delivery(&self) -> Result<&WebhookParams, RpcError> {
        let delivery = self.delivery.as_ref();
        delivery.ok_or_else(|| invalid("delivery", "it is missing"))
    }

    pub fn url(&self) -> Result<CallbackUrl, RpcError> {
        let delivery = self.delivery()?;
        if let Some(mode) = delivery.mode.as_deref().filter(|mode| *mode != "webhook") {
            return Err(unsupported_mode(
                mode,
                "`delivery.mode` must be \"webhook\"",
            ));
        }
        let url = delivery.url.parse::<CallbackUrl>();
        let url = url.map_err(|cause| invalid("delivery.url", cause))?;
        if !url.destination().has_tls() {
            return Err(invalid("delivery.url", "the URL must start with https://"));
        }
        Ok(url)
    }

    pub fn secret(&self) -> Result<(String, SigningKey), RpcError> {
        let secret = self.delivery()?.secret.as_deref().unwrap_or_default();
        let prefixed = Some(secret).filter(|secret| secret.starts_with(SigningKey::PREFIX));
        let key = prefixed.unwrap_or_default().parse();
        let key = key.map_err(|cause| invalid("delivery.secret", cause))?;
        Ok((secret.into(), key))
    }
}

pub(super) fn invalid(member: &str, cause: impl std::fmt::Display) -> RpcError {
    RpcError::invalid_params(format!("Invalid params: in `{member}`, {cause}"))
}

pub(super) fn unsupported_mode(mode: &str, message: &str) -> RpcError {
    let data = json!({"feature": "deliveryMode", "value": format!("{mode:.100}")});
    RpcError::new(code::UNSUPPORTED, message).with_data(data)
}

pub(super) fn forbidden(reason: impl ToString) -> RpcError {
    let reason = reason.to_string();
    RpcError::new(code::FORBIDDEN, &reason).with_data(json!({"reason": reason}))
}

pub(crate) fn unknown_event(name: &str) -> RpcError {
    let message = format!("Unknown event {name:.100}; `events/list` has the names");
    RpcError::new(code::NOT_FOUND, message).with_data(json!({"kind": "event"}))
}

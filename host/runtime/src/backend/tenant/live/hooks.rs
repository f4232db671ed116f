//! `context/beforeInference` and `inference/lifecycle`, for every deployment that is granted them.

use std::time::Duration;

use serde_json::{Value, json};
use vivarium_protocol::{Method, json, json::Object};

use super::fan_out::{FanOut, Part};
use crate::{
    backend::tenant::names::Prefix,
    members::{Members, member, set_member},
    session::request::{Outcome, Request, raw},
};

/// Agents wait five seconds (MCPL §10.6). A native plugin's own deadline comes just before this
/// one, so that what its quicker hooks gave still counts.
const DEADLINE: Duration = Duration::from_millis(4700);
/// The deployments that inject have equal shares of this, so that none can crowd the others out.
const MAX_INJECTED_BYTES: usize = 8 << 20;

pub(super) async fn before_inference(
    fan_out: &FanOut,
    request: &Request,
    mut params: Members,
) -> Outcome {
    let channels: Option<Value> = member(&params, "channels");
    params.remove("channels");
    let asking = fan_out.ask(request, DEADLINE, |child| {
        let mut own = params.clone();
        let prefix = &child.label.prefix;
        if let Some(channels) = channels.as_ref().and_then(|it| own_channels(prefix, it)) {
            set_member(&mut own, "channels", channels);
        }
        own
    });
    merge(asking.await?)
}

pub(super) async fn lifecycle(fan_out: &FanOut, request: &Request, params: Members) -> Outcome {
    fan_out.ask(request, DEADLINE, |_| params.clone()).await?;
    raw(json!({}))
}

/// The part of a turn's channel context that is about one deployment's channels (MCPL §14.4).
fn own_channels(prefix: &Prefix, context: &Value) -> Option<Object> {
    let own_id = |id: &Value| prefix.own(id.as_str()?).map(String::from);
    let mut own = Object::new();
    for key in ["incoming", "defaultOutgoing"] {
        if let Some(id) = own_id(&context[key]["channelId"]) {
            let mut entry = context[key].clone();
            entry["channelId"] = id.into();
            own.insert(key.into(), entry);
        }
    }
    let candidates = context["candidates"].as_array().into_iter().flatten();
    let candidates: Vec<_> = candidates.filter_map(own_id).collect();
    if !candidates.is_empty() {
        own.insert("candidates".into(), candidates.into());
    }
    (!own.is_empty()).then_some(own)
}

/// Joins the injections by deployment, each deployment's in its own order.
fn merge(parts: Vec<Part>) -> Outcome {
    let (mut tickets, mut answers) = (Vec::new(), Vec::new());
    for part in &parts {
        if let Some(ticket) = part.hold() {
            tickets.push(ticket);
            let injections: Option<Vec<Object>> = member(&part.result, "contextInjections");
            answers.push((part, injections.unwrap_or_default()));
        }
    }
    let injecting = answers.iter().filter(|(_, own)| !own.is_empty());
    let share = MAX_INJECTED_BYTES / injecting.clone().count().max(1);
    // A response names one feature set, which plays no part in authorising it (MCPL §5.4, §6.5).
    let feature_set = injecting.chain(&answers).find_map(|(part, _)| {
        let own: String = member(&part.result, "featureSet")?;
        Some(part.child.label.prefix.feature_set(&own))
    });

    let mut merged = Vec::new();
    for (part, injections) in answers {
        let mut room = share;
        for mut injection in injections {
            relabel(part, &mut injection);
            let Some(left) = room.checked_sub(json::to_string(&injection).len()) else {
                let why = format!("the injections that pass this deployment's {share} bytes");
                part.warn(Method::BeforeInference, &why);
                break;
            };
            room = left;
            merged.push(injection);
        }
    }
    raw(json!({"featureSet": feature_set, "contextInjections": merged}))
}

/// Every injection says in its namespace which deployment it is from.
fn relabel(part: &Part, injection: &mut Object) {
    let label = &part.child.label;
    let namespace = match injection.get("namespace").and_then(Value::as_str) {
        Some(own) => label.prefix.feature_set(own),
        None => label.prefix.as_str().into(),
    };
    injection.insert("namespace".into(), namespace.into());
    label.content(injection.get_mut("content"));
}

//! A server's `push/event`, on its way into the outbox.

use serde_json::{Value, json};
use vivarium_protocol::{Method, RpcError, json, mcpl::tags};
use vivarium_store::{EventKind, NewEvent};

use super::{content, live::feature_set};
use crate::{
    members::{Members, member, read_member, set_member},
    session::{
        Binding,
        request::{Outcome, raw, store_failure},
    },
};

/// Each session has its own server, so the event is for this session's subscriber alone.
pub(super) async fn push(binding: &Binding, mut params: Members) -> Outcome {
    let (context, guard) = (binding.context(), &binding.guard);
    let feature_set = feature_set(&params)?;
    let ticket = guard.admit_outbound(Method::PushEvent, Some(&feature_set))?;
    make_storable(&mut params)?;
    if let Err(reached) = context.sandbox.charge_event() {
        context.warn(reached);
        return raw(json!({"accepted": false, "reason": reached.to_string()}));
    }
    let event = NewEvent {
        kind: EventKind::Push,
        feature_set: feature_set.to_string(),
        to: Some((**guard.caller()).clone()),
        body: json::to_string(&params),
        blobs: Vec::new(),
    };
    let mut transaction = context.scope.begin();
    // The commit has a task, so that a receipt waits for it even if the server is stopped
    // meanwhile.
    let committing = tokio::spawn(async move {
        let _ticket = ticket;
        transaction.push(event).await?;
        transaction.commit().await
    });
    let committed = committing.await.map_err(RpcError::internal)?;
    committed.map_err(store_failure)?;
    raw(json!({"accepted": true}))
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
    let blocks = payload["content"].as_array();
    if !blocks.is_some_and(|blocks| blocks.iter().all(Value::is_object)) {
        return Err(RpcError::invalid_params(
            "Invalid params: `payload.content` must be a list of content blocks",
        ));
    }
    if params.contains_key("tags") {
        let given = member(params, "tags")
            .ok_or_else(|| RpcError::invalid_params("`tags` must be a list of strings"))?;
        let tags = tags::normalize(given).map_err(RpcError::invalid_params)?;
        set_member(params, "tags", tags);
    }
    Ok(())
}

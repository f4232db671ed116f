//! `tasks/get`, `tasks/update` and `tasks/cancel`, which any host can answer from the store.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;
use vivarium_protocol::{Method, RpcError, json::Object, jsonrpc::Params};
use vivarium_store::{Scope, SubscriberId, Take};

use super::{
    record::{Record, Status},
    unknown_task,
};
use crate::session::request::{Answer, Request, raw, store_failure};

const MAX_ID_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    task_id: String,
    #[serde(default)]
    input_responses: BTreeMap<String, Object>,
}

pub(crate) fn answer(
    scope: Scope,
    owner: Arc<SubscriberId>,
    request: Request,
    params: Params<'_>,
) -> Result<Answer, RpcError> {
    request.require_tasks()?;
    let named: Named = params.parse()?;
    Answer::soon(async move {
        let _memory = request.memory;
        let record = find(&scope, &owner.identity, &named.task_id).await?;
        let method = request.method;
        if method == Method::GetTask {
            return raw(record.show());
        }
        let change = |status: &mut Status| {
            if method == Method::CancelTask {
                *status = Status::Cancelling;
            } else if let Status::Asking { open, answers } = status {
                for (key, answer) in &named.input_responses {
                    if open.shift_remove(key).is_some() {
                        answers.insert(key.clone(), answer.clone());
                    }
                }
            }
        };
        let changed = Record::change(&scope, &named.task_id, change).await;
        changed.map_err(store_failure)?;
        raw(json!({}))
    })
}

/// Finds a task of this identity. One whose lease is free has lost its host, and is marked as
/// failed.
async fn find(scope: &Scope, identity: &str, id: &str) -> Result<Record, RpcError> {
    if id.len() > MAX_ID_BYTES {
        return Err(unknown_task());
    }
    let found = Record::read(scope, id).await.map_err(store_failure)?;
    let record = found
        .filter(|record| record.owner == identity)
        .ok_or_else(unknown_task)?;
    if record.status.has_ended() {
        return Ok(record);
    }
    let lease = scope.acquire(&Record::lease(id), Take::IfFree).await;
    let Some(lease) = lease.map_err(store_failure)? else {
        return Ok(record);
    };
    let failed = Status::Failed(RpcError::internal(
        "The host that ran this task stopped before it ended",
    ));
    let changed = Record::change(scope, id, |status| status.clone_from(&failed)).await;
    scope.release(&lease);
    changed.map_err(store_failure)?.ok_or_else(unknown_task)
}

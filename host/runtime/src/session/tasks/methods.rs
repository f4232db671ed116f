//! `tasks/get`, `tasks/update` and `tasks/cancel`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use vivarium_protocol::{RpcError, envelope, json::Object, jsonrpc::Params};
use vivarium_store::Take;

use super::record::{Record, Status};
use crate::session::request::{Answer, Request, raw, store_failure};

const MAX_ID_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    task_id: String,
    #[serde(default)]
    input_responses: BTreeMap<String, Object>,
}

impl Request {
    pub fn require_tasks(&self) -> Result<(), RpcError> {
        let missing = || {
            envelope::missing_capability(
                json!({"extensions": {envelope::TASKS: {}}}),
                "This needs the tasks extension",
            )
        };
        self.has_tasks().then_some(()).ok_or_else(missing)
    }

    pub fn has_tasks(&self) -> bool {
        self.client["extensions"].get(envelope::TASKS).is_some()
    }

    pub fn get_task(self, params: Params<'_>) -> Result<Answer, RpcError> {
        self.require_tasks()?;
        let Named { task_id, .. } = params.parse()?;
        Answer::soon(async move { raw(self.task_record(&task_id).await?.show()) })
    }

    pub fn update_task(self, params: Params<'_>) -> Result<Answer, RpcError> {
        self.change_task(params, |status, responses| {
            if let Status::Asking { open, answers } = status {
                answers.extend(
                    responses
                        .iter()
                        .filter(|(key, _)| open.shift_remove(*key).is_some())
                        .map(|(key, answer)| (key.clone(), answer.clone())),
                );
            }
        })
    }

    pub fn cancel_task(self, params: Params<'_>) -> Result<Answer, RpcError> {
        self.change_task(params, |status, _| *status = Status::Cancelling)
    }

    fn change_task(
        self,
        params: Params<'_>,
        change: fn(&mut Status, &BTreeMap<String, Object>),
    ) -> Result<Answer, RpcError> {
        self.require_tasks()?;
        let Named {
            task_id,
            input_responses,
        } = params.parse()?;
        Answer::soon(async move {
            self.task_record(&task_id).await?;
            let changed = Record::change(&self.session.deployment.scope, &task_id, |status| {
                change(status, &input_responses)
            });
            changed.await.map_err(store_failure)?;
            raw(json!({}))
        })
    }

    /// The caller's task. One whose lease is free has lost its host, and is marked as failed.
    async fn task_record(&self, id: &str) -> Result<Record, RpcError> {
        let scope = &self.session.deployment.scope;
        let unknown = || RpcError::invalid_params("There is no such task; it may have expired");
        let found = if id.len() <= MAX_ID_BYTES {
            Record::read(scope, id).await.map_err(store_failure)?
        } else {
            None
        };
        let record = found
            .filter(|record| record.owner == self.session.subscriber.identity)
            .ok_or_else(unknown)?;
        if record.status.has_ended() {
            return Ok(record);
        }
        let Some(lease) = scope
            .acquire(&Record::lease(id), Take::IfFree)
            .await
            .map_err(store_failure)?
        else {
            return Ok(record);
        };
        let failed = Status::Failed(RpcError::internal(
            "The host that ran this task stopped before it ended",
        ));
        let changed = Record::change(scope, id, |status| status.clone_from(&failed)).await;
        scope.release(&lease);
        changed.map_err(store_failure)?.ok_or_else(unknown)
    }
}

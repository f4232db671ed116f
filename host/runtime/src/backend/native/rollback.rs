//! `state/rollback` (MCPL §8.5).

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use vivarium_protocol::{RpcError, code, jsonrpc::Params};
use vivarium_sandbox::Failure;
use vivarium_store::{CallEntry, Error};

use super::request::{Answer, Request, raw};
use crate::{dispatch::admit, witness::Verdict};

/// Conflicts come only from calls that commit during the rollback, and it is quick.
const ATTEMPTS: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollback {
    feature_set: String,
    checkpoint: String,
}

impl Request {
    pub fn roll_back(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let rollback: Rollback = params.parse()?;
        Answer::soon(async move {
            let mut witness =
                self.witness("call.rollback", &rollback.feature_set, Verdict::Cancelled);
            let restored = self.restore(&rollback, witness.entry()).await;
            witness.end(match &restored {
                Ok(None) => Verdict::Ok,
                Ok(Some(_)) => Verdict::Error,
                Err(error) => error.into(),
            });
            match restored? {
                None => raw(json!({"checkpoint": rollback.checkpoint, "success": true})),
                Some(reason) => raw(
                    json!({"checkpoint": rollback.checkpoint, "success": false, "reason": reason}),
                ),
            }
        })
    }

    /// Returns the reason if the state stays as it was.
    async fn restore(
        &self,
        Rollback {
            feature_set,
            checkpoint,
        }: &Rollback,
        audit: Arc<CallEntry>,
    ) -> Result<Option<String>, RpcError> {
        let deployment = &self.session.deployment;
        let _counted = deployment.calls.token();
        let ticket = self.session.authority.ticket();
        let permit = &ticket.term.permit;
        let Some((name, feature)) = permit
            .offer()
            .feature_sets()
            .find(|(name, _)| ***name == **feature_set)
        else {
            let error = RpcError::new(
                code::UNKNOWN_FEATURE_SET,
                format!("Unknown feature set {feature_set:.64}"),
            );
            return Err(error.with_data(json!({"featureSet": feature_set})));
        };
        admit(permit, None, Some(name))?;
        if !feature.rollback {
            return Ok(Some(format!("The feature set {name} keeps no checkpoints")));
        }
        for _ in 0..ATTEMPTS {
            let mut transaction = deployment.scope.begin();
            transaction.audit(audit.clone(), Some(Verdict::Ok.name()));
            let restored = match transaction.roll_back(name, checkpoint).await {
                Ok(false) => {
                    let error = RpcError::new(
                        code::CHECKPOINT_NOT_FOUND,
                        "Checkpoint not found; it may have been pruned",
                    );
                    return Err(error.with_data(json!({"checkpoint": checkpoint})));
                }
                Ok(true) => transaction.commit().await,
                Err(error) => Err(error),
            };
            match restored {
                Err(Error::Conflict) => {}
                Err(error) => return Ok(Some(Failure::from(error).message)),
                Ok(()) => {
                    // An instance may remember what was undone.
                    deployment.pool.clear();
                    return Ok(None);
                }
            }
        }
        Ok(Some(Failure::from(Error::Conflict).message))
    }
}

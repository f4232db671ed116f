//! `state/rollback` (MCPL §8.5).

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use vivarium_protocol::{RpcError, code, jsonrpc::Params, object};
use vivarium_sandbox::Failure;
use vivarium_store::{CallEntry, Error};

use super::NativeRequest;
use crate::{
    audit::Verdict,
    session::request::{Answer, raw},
};

/// Conflicts come only from calls that commit during the rollback, and it is quick.
const ATTEMPTS: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollback {
    feature_set: String,
    checkpoint: String,
}

pub(super) fn roll_back(request: NativeRequest, params: Params<'_>) -> Result<Answer, RpcError> {
    let rollback: Rollback = params.parse()?;
    Answer::soon(async move {
        let span = request.guard().audit(&request, &rollback.feature_set);
        let mut span = span.ok_or_else(|| request.unknown_method())?;
        let restored = restore(&request, &rollback, span.entry()).await;
        span.end(match &restored {
            Ok(None) => Verdict::Ok,
            Ok(Some(_)) => Verdict::Error,
            Err(error) => error.into(),
        });
        let reason = restored?;
        let mut result = object! {"checkpoint": rollback.checkpoint, "success": reason.is_none()};
        if let Some(reason) = reason {
            result.insert("reason".into(), reason.into());
        }
        raw(result)
    })
}

/// Returns the reason if the state stays as it was.
async fn restore(
    request: &NativeRequest,
    rollback: &Rollback,
    audit: Arc<CallEntry>,
) -> Result<Option<String>, RpcError> {
    let Rollback {
        feature_set,
        checkpoint,
    } = rollback;
    let (context, release) = (request.context(), request.context().release());
    let _counted = context.shutdown.count_call();
    let found = release
        .offer
        .feature_sets()
        .find(|(name, _)| ***name == **feature_set);
    let Some((name, feature)) = found else {
        let message = format!("Unknown feature set {feature_set:.64}");
        let error = RpcError::new(code::UNKNOWN_FEATURE_SET, message);
        return Err(error.with_data(json!({"featureSet": feature_set})));
    };
    let _ticket = request.guard().hold(request.method, Some(name))?;
    if !feature.rollback {
        return Ok(Some(format!("The feature set {name} keeps no checkpoints")));
    }
    for _ in 0..ATTEMPTS {
        let mut transaction = context.scope.begin();
        transaction.audit(audit.clone());
        transaction.set_outcome(Verdict::Ok.name());
        let restored = match transaction.roll_back(name, checkpoint).await {
            Ok(true) => transaction.commit().await,
            Ok(false) => {
                let message = "Checkpoint not found; it may have been pruned";
                let error = RpcError::new(code::CHECKPOINT_NOT_FOUND, message);
                return Err(error.with_data(json!({"checkpoint": checkpoint})));
            }
            Err(error) => Err(error),
        };
        match restored {
            Ok(()) => {
                // An instance may remember what was undone.
                request.dispatcher().pool.clear();
                return Ok(None);
            }
            Err(Error::Conflict) => {}
            Err(error) => return Ok(Some(Failure::from(error).message)),
        }
    }
    Ok(Some(Failure::from(Error::Conflict).message))
}

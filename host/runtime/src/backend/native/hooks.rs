//! `context/beforeInference` and `inference/lifecycle` (MCPL §10).

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use vivarium_policy::{Handler, HandlerKind};
use vivarium_protocol::{Digest, RpcError, json::Object, jsonrpc::Params};
use vivarium_sandbox::{
    Stop,
    exports::{BeforeInference, Injection, Lifecycle},
};

use super::NativeRequest;
use crate::{
    deployment::calls::{CallError, CallOptions},
    session::{
        guard::Guard,
        request::{Answer, Outcome, raw},
    },
};

/// Agents wait five seconds (MCPL §10.6), and this leaves time to send what the other hooks gave.
const DEADLINE: Duration = Duration::from_millis(4500);
const REMEMBERED_INFERENCES: usize = 256;

#[derive(Default)]
pub(super) struct Hooks {
    /// The recent inferences, by the hashes of their ids, and whether each has ended.
    inferences: Mutex<VecDeque<(Digest, bool)>>,
    /// The phases of inferences take turns here, whatever the plugin's concurrency.
    in_order: tokio::sync::Mutex<()>,
}

pub(super) fn before_inference(
    request: NativeRequest,
    params: Params<'_>,
) -> Result<Answer, RpcError> {
    let params = read(&request, params)?;
    if let Some(model) = params.get("model").and_then(Value::as_object) {
        request.binding.model.update(model);
    }
    Answer::soon(async move {
        let handlers = request.handlers(HandlerKind::BeforeInference);
        let deadline = request.cancel.child_token();
        let hooks = join_all(handlers.iter().map(|handler| {
            let options = CallOptions {
                is_urgent: true,
                cancel: &deadline,
                ..request.options(handler.feature_set.as_ref())
            };
            let entry = BeforeInference {
                handler: handler.name.clone(),
                params: params.clone(),
            };
            request.dispatcher().call(options, entry)
        }));
        let mut hooks = std::pin::pin!(hooks);
        let returned = match tokio::time::timeout(DEADLINE, &mut hooks).await {
            Ok(returned) => returned,
            Err(_) => {
                deadline.cancel();
                hooks.await
            }
        };
        combine(&request, &handlers, returned)
    })
}

/// Joins the injections that pass the guard. One failed hook does not cost the others theirs.
fn combine(
    request: &NativeRequest,
    handlers: &[Handler],
    returned: Vec<Result<Vec<Injection>, CallError>>,
) -> Outcome {
    let guard = request.guard();
    let ticket = guard.hold(request.method, None)?;
    let (mut kept, mut feature_set, mut failure) = (Vec::new(), None, None);
    for (handler, outcome) in handlers.iter().zip(returned) {
        let own_set = handler.feature_set.as_ref();
        match outcome {
            Ok(injections) => {
                let mut injections = injections.into_iter().map(|it| it.object).collect();
                guard.screen_injections(&ticket, handler.feature_set.as_deref(), &mut injections);
                for mut injection in injections {
                    request.edge.adapt_all(injection.get_mut("content"));
                    feature_set = feature_set.or(own_set);
                    kept.push(injection);
                }
            }
            // A hook whose feature set has just been disabled counts as one that never ran.
            Err(_) if guard.check_feature_set(own_set).is_err() => {}
            Err(error) => {
                let error = explain(error);
                let (name, why) = (&handler.name, &error.message);
                let text = format_args!("The hook `{name}` failed: {why}");
                request.context().warn(text);
                failure = Some(error);
            }
        }
    }
    if let Some(error) = failure.filter(|_| kept.is_empty()) {
        return Err(error);
    }
    let feature_set = feature_set.or_else(|| Guard::hook_feature_set(&ticket));
    raw(json!({"featureSet": feature_set, "contextInjections": kept}))
}

fn explain(error: CallError) -> RpcError {
    match error {
        CallError::Stopped(Stop::Cancelled) => {
            RpcError::internal(format!("It was stopped after {DEADLINE:?}"))
        }
        CallError::Failed(failure) => RpcError::internal(failure.message),
        error => error.into(),
    }
}

impl Hooks {
    pub fn lifecycle(
        self: &Arc<Self>,
        request: NativeRequest,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let params = read(&request, params)?;
        let Some(phase) = params.get("phase").and_then(Value::as_str) else {
            return Err(RpcError::invalid_params("`phase` must be a string"));
        };
        let ends = matches!(phase, "completed" | "aborted" | "failed");
        let id = Digest::of(params["inferenceId"].to_string().as_bytes());
        match self.note_phase(id, ends) {
            Some(true) if ends => {
                let message = "a second end of one inference is ignored";
                return Err(RpcError::invalid_params(message));
            }
            None if ends => request
                .context()
                .warn("An agent ended an inference that it never started"),
            _ => {}
        }
        let this = self.clone();
        Answer::soon(async move {
            let _in_order = this.in_order.lock().await;
            let mut outcome = Ok(());
            for handler in request.handlers(HandlerKind::Lifecycle) {
                let options = CallOptions {
                    is_urgent: true,
                    ..request.options(handler.feature_set.as_ref())
                };
                let entry = Lifecycle {
                    handler: handler.name.clone(),
                    params: params.clone(),
                };
                outcome = outcome.and(request.dispatcher().call(options, entry).await);
            }
            outcome?;
            raw(json!({}))
        })
    }

    /// Records a phase. Returns whether the inference had ended before, if it was known at all.
    fn note_phase(&self, id: Digest, ends: bool) -> Option<bool> {
        let mut inferences = self.inferences.lock();
        if let Some((_, has_ended)) = inferences.iter_mut().find(|(known, _)| *known == id) {
            return Some(std::mem::replace(has_ended, *has_ended || ends));
        }
        if inferences.len() == REMEMBERED_INFERENCES {
            inferences.pop_front();
        }
        inferences.push_back((id, ends));
        None
    }
}

/// Reads a hook's parameters, less what the grant does not let the plugin see.
fn read(request: &NativeRequest, params: Params<'_>) -> Result<Arc<Object>, RpcError> {
    let mut params: Object = params.parse()?;
    if !params.get("inferenceId").is_some_and(Value::is_string) {
        let message = "Invalid params: `inferenceId` must be a string";
        return Err(RpcError::invalid_params(message));
    }
    let visible = request.guard().screen(request.method)?;
    params.retain(|key, _| visible.has(key));
    Ok(Arc::new(params))
}

//! `context/beforeInference` and `inference/lifecycle` (MCPL §10).

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};
use vivarium_policy::{Handler, HandlerKind, Name, Permit};
use vivarium_protocol::{
    Digest, RpcError,
    json::Object,
    jsonrpc::Params,
    mcpl::{Capabilities, Capability},
};
use vivarium_sandbox::{
    Stop,
    exports::{BeforeInference, Injection, Lifecycle},
};

use super::request::{Answer, Outcome, Request, raw};
use crate::dispatch::{CallError, Order, admit};

/// Agents wait five seconds (MCPL §10.6); this leaves time to send what the other hooks returned.
const DEADLINE: Duration = Duration::from_millis(4500);
const REMEMBERED_INFERENCES: usize = 256;

/// Recent inferences, by the hash of their ids, and whether each has ended.
#[derive(Default)]
pub(super) struct Inferences(VecDeque<(Digest, bool)>);

/// Any one of the hook's capabilities lets it run (MCPL §10.1).
pub(super) fn admit_hook(permit: &Permit) -> Result<(), RpcError> {
    let first = |held: Capabilities| (held & BeforeInference::capabilities()).iter().next();
    admit(
        permit,
        first(permit.capabilities())
            .or(first(permit.offer().capabilities()))
            .or(Some(Capability::Observe)),
        None,
    )
}

impl Request {
    pub fn before_inference(self, params: Params<'_>) -> Result<Answer, RpcError> {
        admit_hook(&self.session.authority.permit())?;
        let params = Arc::new(identified(params)?);
        if let Some(model) = params.get("model").and_then(Value::as_object) {
            self.session.update_model(model);
        }
        Answer::soon(async move {
            let handlers = self.handlers(HandlerKind::BeforeInference);
            let deadline = self.cancel.child_token();
            let hooks = join_all(handlers.iter().map(|handler| {
                let order = Order {
                    is_urgent: true,
                    cancel: &deadline,
                    ..self.order(None, handler.feature_set.as_ref())
                };
                self.session.deployment.call(
                    order,
                    BeforeInference {
                        handler: handler.name.clone(),
                        params: params.clone(),
                    },
                )
            }));
            let mut hooks = std::pin::pin!(hooks);
            let returned = match tokio::time::timeout(DEADLINE, &mut hooks).await {
                Ok(returned) => returned,
                Err(_) => {
                    deadline.cancel();
                    hooks.await
                }
            };
            self.injections(handlers.iter().zip(returned))
        })
    }

    /// Keeps each injection that the grant allows now. One failed hook does not cost the others
    /// theirs.
    fn injections<'a>(
        &self,
        returned: impl Iterator<Item = (&'a Handler, Result<Vec<Injection>, CallError>)>,
    ) -> Outcome {
        let (deployment, permit) = (&self.session.deployment, self.session.authority.permit());
        admit_hook(&permit)?;
        let (mut kept, mut feature_set, mut failure) = (Vec::new(), None, None);
        for (handler, injections) in
            returned.filter(|(handler, _)| permit.enables(handler.feature_set.as_deref()))
        {
            let injections = injections.unwrap_or_else(|error| {
                let error = match error {
                    CallError::Stopped(Stop::Cancelled) => {
                        RpcError::internal(format!("It was stopped after {DEADLINE:?}"))
                    }
                    CallError::Failed(failure) => RpcError::internal(failure.message),
                    error => error.into(),
                };
                deployment.warn(format_args!(
                    "The hook `{}` failed: {}",
                    handler.name, error.message
                ));
                failure = Some(error);
                Vec::new()
            });
            for Injection {
                capability,
                mut object,
            } in injections
            {
                match permit.require_capability(capability) {
                    Err(denial) => deployment.drop_injection(&self.session.subscriber, &denial),
                    Ok(()) => {
                        self.edge.adapt_all(object.get_mut("content"));
                        feature_set = feature_set.or(handler.feature_set.as_ref());
                        kept.push(object);
                    }
                }
            }
        }
        match (failure, feature_set.or_else(|| hook_feature_set(&permit))) {
            (Some(error), _) if kept.is_empty() => Err(error),
            (_, feature_set) => raw(json!({"featureSet": feature_set, "contextInjections": kept})),
        }
    }

    pub fn lifecycle(self, params: Params<'_>) -> Result<Answer, RpcError> {
        admit(
            &self.session.authority.permit(),
            Some(Capability::InferenceLifecycle),
            None,
        )?;
        let params = Arc::new(identified(params)?);
        let phase = params
            .get("phase")
            .and_then(Value::as_str)
            .ok_or_else(|| RpcError::invalid_params("`phase` must be a string"))?;
        let id = Digest::of(params["inferenceId"].to_string().as_bytes());
        match (
            matches!(phase, "completed" | "aborted" | "failed"),
            self.session.inferences.lock().note(id, phase),
        ) {
            (true, Some(true)) => {
                return Err(RpcError::invalid_params(
                    "a second end of one inference is ignored",
                ));
            }
            (true, None) => self
                .session
                .deployment
                .warn("An agent ended an inference that it never started"),
            _ => {}
        }
        Answer::soon(async move {
            let _in_order = self.session.lifecycle_lane.lock().await;
            let mut outcome = Ok(());
            for handler in self.handlers(HandlerKind::Lifecycle) {
                let order = Order {
                    is_urgent: true,
                    ..self.order(
                        Some(Capability::InferenceLifecycle),
                        handler.feature_set.as_ref(),
                    )
                };
                let entry = Lifecycle {
                    handler: handler.name.clone(),
                    params: params.clone(),
                };
                outcome = outcome.and(self.session.deployment.call(order, entry).await);
            }
            outcome?;
            raw(json!({}))
        })
    }
}

impl Inferences {
    /// Records a phase. Returns whether the inference had ended before, if it was known at all.
    fn note(&mut self, id: Digest, phase: &str) -> Option<bool> {
        let ends = matches!(phase, "completed" | "aborted" | "failed");
        if let Some((_, has_ended)) = self.0.iter_mut().find(|(known, _)| *known == id) {
            return Some(std::mem::replace(has_ended, *has_ended || ends));
        }
        if self.0.len() == REMEMBERED_INFERENCES {
            self.0.pop_front();
        }
        self.0.push_back((id, ends));
        None
    }
}

fn identified(params: Params<'_>) -> Result<Object, RpcError> {
    let params: Object = params.parse()?;
    let is_identified = params.get("inferenceId").is_some_and(Value::is_string);
    is_identified
        .then_some(params)
        .ok_or_else(|| RpcError::invalid_params("Invalid params: `inferenceId` must be a string"))
}

/// A response must name a feature set (MCPL §6.5), even when its hook belongs to none.
fn hook_feature_set(permit: &Permit) -> Option<&Name> {
    let features = &permit.offer().manifest().features;
    permit
        .feature_sets()
        .find(|name| !(features[*name].uses & BeforeInference::capabilities()).is_empty())
}

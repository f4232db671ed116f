//! Requests that belong to one deployment: finding it, and taking the prefix off.

use std::sync::Arc;

use serde_json::json;
use vivarium_policy::Limit;
use vivarium_protocol::{List, Method, RpcError, Subject, code, jsonrpc::Params};

use super::{
    WaitingRoom,
    child::Child,
    children::Children,
    lists,
    names::{is_altered, split_feature_set, split_name, split_uri},
};
use crate::{
    members::{Members, member, set_member, text_member},
    session::{
        Agent,
        request::{Answer, Outcome, Request, raw, resource_not_found},
        tasks::unknown_task,
    },
};

/// What a request names.
struct Target {
    subject: Subject,
    /// Whether the name is in the parameters' `ref`, as that of a completion is.
    is_reference: bool,
    /// The name as the agent gave it.
    given: String,
}

impl Target {
    fn of(request: &Request, params: &Members) -> Result<Self, RpcError> {
        if request.method == Method::Complete {
            return Self::of_completion(params);
        }
        let subject = request.method.subject();
        let subject = subject.ok_or_else(|| request.unknown_method())?;
        Ok(Self {
            subject,
            is_reference: false,
            given: text_member(params, subject.key())?,
        })
    }

    fn of_completion(params: &Members) -> Result<Self, RpcError> {
        let reference: Members = member(params, "ref").unwrap_or_default();
        let subject = match member::<String>(&reference, "type").as_deref() {
            Some("ref/prompt") => Subject::Prompt,
            Some("ref/resource") => Subject::Resource,
            _ => {
                return Err(RpcError::invalid_params(
                    "Invalid params: `ref` must be a ref/prompt or a ref/resource",
                ));
            }
        };
        Ok(Self {
            subject,
            is_reference: true,
            given: text_member(&reference, subject.key())?,
        })
    }

    /// Gives the prefix, and what follows it.
    fn split(&self, children: &Children) -> Option<(String, String)> {
        let given = &self.given;
        let (prefix, own) = match self.subject {
            Subject::Tool | Subject::Prompt | Subject::Task => split_name(given)?,
            Subject::FeatureSet => split_feature_set(given)?,
            Subject::Resource => {
                if let Some((prefix, own)) = split_uri(given) {
                    return Some((prefix.into(), own));
                }
                // A blob's address names its deployment already.
                let all = children.all();
                let owner = all
                    .iter()
                    .find(|it| given.starts_with(&*it.label.blob_base))?;
                return Some((owner.prefix().into(), given.clone()));
            }
        };
        Some((prefix.into(), own.into()))
    }

    /// The list that must be read to learn the real name, if the name was altered.
    fn list_for(&self, own: &str) -> Option<List> {
        match self.subject {
            Subject::Tool if is_altered(own) => Some(List::Tools),
            Subject::Prompt if is_altered(own) => Some(List::Prompts),
            _ => None,
        }
    }

    fn real_name(&self, child: &Child, own: &str) -> Option<String> {
        match self.list_for(own) {
            Some(_) => child.lists.real_name(&self.given),
            None => Some(own.into()),
        }
    }

    fn rename(&self, params: &mut Members, real: String) {
        if self.is_reference {
            let mut reference: Members = member(params, "ref").unwrap_or_default();
            set_member(&mut reference, self.subject.key(), real);
            set_member(params, "ref", reference);
        } else {
            set_member(params, self.subject.key(), real);
        }
    }

    fn unknown(&self) -> RpcError {
        let given = &self.given;
        match self.subject {
            Subject::Tool => RpcError::invalid_params(format!(
                "Unknown tool {given:.100}; names here are DEPLOYMENT__TOOL"
            )),
            Subject::Prompt => RpcError::invalid_params(format!("Unknown prompt {given:.100}")),
            Subject::Resource => resource_not_found(
                given,
                "Resource not found; addresses here are vivarium://DEPLOYMENT/URI",
            ),
            Subject::Task => unknown_task(),
            Subject::FeatureSet => {
                let message = format!("Unknown feature set {given:.100}");
                let error = RpcError::new(code::UNKNOWN_FEATURE_SET, message);
                error.with_data(json!({"featureSet": given}))
            }
        }
    }

    /// Finds a deployment that is new or restarting, or a name that this session has yet to list.
    async fn find(
        &self,
        children: &Arc<Children>,
        prefix: &str,
        own: &str,
        params: &Members,
    ) -> Result<(Arc<Child>, String), RpcError> {
        let child = children.wait_for(prefix).await?;
        let child = child.ok_or_else(|| self.unknown())?;
        if let Some(list) = self.list_for(own) {
            lists::learn_names(&child, list, params).await?;
        }
        let real = self.real_name(&child, own).ok_or_else(|| self.unknown())?;
        Ok((child, real))
    }
}

pub(super) fn answer(
    agent: &Arc<Agent>,
    children: &Arc<Children>,
    waiting: &WaitingRoom,
    mut request: Request,
    mut params: Members,
) -> Result<Answer, RpcError> {
    let target = Target::of(&request, &params)?;
    let (prefix, own) = target.split(children).ok_or_else(|| target.unknown())?;
    let (agent, children, waiting) = (agent.clone(), children.clone(), waiting.clone());
    Answer::soon(async move {
        let open = children.open_child(&prefix);
        let known = open.and_then(|child| Some((target.real_name(&child, &own)?, child)));
        let (child, real) = match known {
            Some((real, child)) => (child, real),
            None => {
                let finding = Box::pin(target.find(&children, &prefix, &own, &params));
                waiting.enter()?.hold(&request, finding).await??
            }
        };
        target.rename(&mut params, real);
        // The child counts its own copy of the request from here on, so nothing of this one stays.
        drop((target, prefix, own));
        request.meta = Default::default();
        request.client = Arc::default();
        request.memory = None;
        hand_over(&agent, &child, &request, params).await
    })
}

/// Has a child take a request as this is first polled, and gives the outcome under the child's
/// prefix.
pub(super) async fn hand_over(
    agent: &Agent,
    child: &Child,
    request: &Request,
    members: Members,
) -> Outcome {
    let (params, limits) = (raw(members)?, child.session().limits());
    if params.get().len() > limits.size(Limit::MessageSize) {
        return Err(RpcError::invalid_request(
            limits.reached(Limit::MessageSize),
        ));
    }
    let outlet = child.relabelled(&request.outlet);
    // A notification outlasts the session, and its errors go to the deployment's own log.
    if request.id.is_none() {
        let session = child.session();
        session.notice(request.method, Params::from(&*params), &outlet);
        return raw(json!({}));
    }
    let Some(outcome) = child.session().forward(request, params, &outlet).await else {
        // A session that closes answers nothing more, but the agent's own may still be open.
        if agent.closed.is_cancelled() {
            request.cancel.cancel();
        }
        return Err(child.stopped());
    };
    child.label.outcome(outcome)
}

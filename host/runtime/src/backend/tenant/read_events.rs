//! One `read_events` for all of a tenant's deployments, so that a model can wait on all at once.

use std::sync::Arc;

use serde_json::Value;
use vivarium_policy::HostTool;
use vivarium_protocol::{RpcError, json::Object};

use super::{WaitingSlot, child::Child, children::Children, relabel::rename};
use crate::{
    delivery::plain::{self, HostCall, Shown, Source},
    session::{
        Agent,
        request::{Answer, Request},
    },
};

/// The tool's entry, if a plain client has anything to read. Its name has no prefix, so it is no
/// deployment's.
pub(super) fn listing(children: &Children, request: &Request) -> Option<Object> {
    let exists = !sources(children, request).is_empty();
    exists.then(|| request.edge.listing(plain::listing(HostTool::ReadEvents)))
}

pub(super) fn answer(
    call: HostCall,
    agent: &Arc<Agent>,
    children: &Arc<Children>,
    slot: WaitingSlot,
    request: Request,
) -> Result<Answer, RpcError> {
    let (agent, children) = (agent.clone(), children.clone());
    Answer::soon(async move {
        let _slot = slot;
        children.gather().await;
        let changes = children.changes();
        let sources = || sources(&children, &request);
        let asked = sources();
        if asked.is_empty() {
            let message = "No running deployment has events for read_events";
            return Err(RpcError::invalid_params(message));
        }
        for source in asked {
            source.binding.guard.admit(&request, call.params())?;
        }
        plain::read_events(&call, &request, &agent, sources, changes).await
    })
}

fn sources(children: &Children, request: &Request) -> Vec<Source> {
    let mut open = children.all();
    open.retain(|child| !child.session().is_closed());
    let source = |child: Arc<Child>| {
        // A child has no permit until a request reaches it.
        if request.is_stateless() {
            child.session().backend().open_stateless();
        }
        Source {
            binding: child.binding().clone(),
            relabel: Box::new(move |shown| relabel(&child, shown)),
        }
    };
    let all = open.into_iter().map(source);
    all.filter(Source::is_readable).collect()
}

fn relabel(child: &Child, shown: &mut Shown) {
    let prefix = &child.label.prefix;
    for (key, fact) in &mut shown.facts {
        match key.as_str() {
            "event_id" => rename(fact, |id| prefix.join(id)),
            "feature_set" => rename(fact, |name| prefix.feature_set(name)),
            "reply_with" => rename(fact, |name| prefix.name(name)),
            _ => {}
        }
    }
    let deployment = Value::from(&*child.binding().deployment.name);
    shown.facts.shift_insert(0, "deployment".into(), deployment);
    child.label.content(Some(&mut shown.content));
}

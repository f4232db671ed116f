//! Putting one request to every deployment that is granted it, with one deadline for them all.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use vivarium_policy::Permit;
use vivarium_protocol::{Method, Need, RpcError, code, mcpl::Capability};
use vivarium_quota::{Held, parsing_overhead};

use super::order::in_turn;
use crate::{
    authority::Ticket,
    backend::tenant::{WaitingRoom, child::Child, children::Children, forward::hand_over},
    members::Members,
    session::{Agent, flow::overloaded, request::Request},
};

pub(super) struct FanOut {
    agent: Arc<Agent>,
    children: Arc<Children>,
    waiting: WaitingRoom,
    /// This lock is held until every child has a request, so that each sees the agent's order.
    in_order: Arc<tokio::sync::Mutex<()>>,
}

/// One deployment's result, while it waits for the others'.
pub(super) struct Part {
    pub child: Arc<Child>,
    pub result: Members,
    /// The permit under which the child answered.
    permit: Arc<Permit>,
    _held: Option<Held>,
}

impl Part {
    /// Gives None if the grant has narrowed since the child answered. A receipt that narrows it
    /// later waits until the ticket is dropped.
    pub fn hold(&self) -> Option<Ticket> {
        let ticket = self.child.binding().guard.ticket();
        self.permit.within(ticket.permit()).then_some(ticket)
    }

    pub fn warn(&self, method: Method, why: &str) {
        warn(&self.child, method, why);
    }
}

impl FanOut {
    pub fn new(agent: &Arc<Agent>, children: &Arc<Children>, waiting: &WaitingRoom) -> Self {
        Self {
            agent: agent.clone(),
            children: children.clone(),
            waiting: waiting.clone(),
            in_order: Arc::default(),
        }
    }

    /// Gives the results that came in time, in the order of their deployments' prefixes. It fails
    /// only if there are none.
    pub async fn ask(
        &self,
        request: &Request,
        patience: Duration,
        params_for: impl Fn(&Child) -> Members,
    ) -> Result<Vec<Part>, RpcError> {
        let (method, deadline) = (request.method, Instant::now() + patience);
        let starting = async {
            let turn = self.in_order.clone().lock_owned().await;
            self.children.started().await;
            turn
        };
        let turn = self.waiting.enter()?.hold(request, starting).await?;

        let (asked, late) = (self.granted(method)?, request.cancel.child_token());
        let mut running = FuturesUnordered::new();
        for (index, child) in asked.iter().enumerate() {
            let (agent, own) = (self.agent.clone(), copy(request, &late));
            let (child, params) = (child.clone(), params_for(child));
            running.push(async move { (index, ask_one(&agent, child, own, params).await) });
        }
        let mut outcomes: Vec<_> = asked.iter().map(|_| None).collect();
        let collecting = async {
            while let Some((index, outcome)) = running.next().await {
                outcomes[index] = Some(outcome);
            }
        };
        if timeout_at(deadline, in_turn(turn, collecting))
            .await
            .is_err()
        {
            // The calls are stopped rather than dropped, so that their I/O is waited for.
            late.cancel();
            self.agent.tasks.spawn(running.for_each(async |_| {}));
        }

        let (mut parts, mut failure) = (Vec::new(), None);
        for (child, outcome) in asked.iter().zip(outcomes) {
            let late = || RpcError::internal(format!("It gave no answer within {patience:?}"));
            match outcome.unwrap_or_else(|| Err(late())) {
                Ok(part) => parts.push(part),
                Err(error) => {
                    if error.code != code::METHOD_NOT_FOUND && !request.cancel.is_cancelled() {
                        warn(child, method, &error.message);
                    }
                    failure.get_or_insert(error);
                }
            }
        }
        match failure {
            Some(error) if parts.is_empty() => Err(error),
            _ => Ok(parts),
        }
    }

    /// The children whose grants allow a method. The others never hear of it.
    fn granted(&self, method: Method) -> Result<Vec<Arc<Child>>, RpcError> {
        let mut granted = self.children.all();
        granted.retain(|child| {
            !child.session().is_closed() && child.binding().guard.check(method).is_ok()
        });
        if !granted.is_empty() {
            return Ok(granted);
        }
        let capability = match method.need() {
            Need::Capability(capability) => capability,
            Need::AnyHookCapability | Need::Nothing => Capability::Observe,
        };
        let message = format!("No deployment of this session has been granted {method}");
        let error = RpcError::new(code::CAPABILITY_DENIED, message);
        Err(error.with_data(json!({"capability": capability.path()})))
    }
}

/// A request for one child, which counts its own parameters and can be stopped apart from the
/// agent's.
fn copy(request: &Request, stop: &CancellationToken) -> Request {
    Request {
        id: request.id.clone(),
        method: request.method,
        edge: request.edge.clone(),
        client: Arc::default(),
        meta: Default::default(),
        parent: None,
        outlet: request.outlet.clone(),
        cancel: stop.child_token(),
        memory: None,
    }
}

async fn ask_one(
    agent: &Agent,
    child: Arc<Child>,
    request: Request,
    params: Members,
) -> Result<Part, RpcError> {
    let result = hand_over(agent, &child, &request, params).await?;
    let (permit, text) = (child.binding().guard.permit(), result.get());
    let held = agent
        .account
        .hold_message(2 * text.len() + parsing_overhead(text));
    Ok(Part {
        _held: held.map_err(overloaded)?,
        result: serde_json::from_str(text).map_err(RpcError::internal)?,
        permit,
        child,
    })
}

fn warn(child: &Child, method: Method, why: &str) {
    child.binding().context().warn(format_args!(
        "Left out of {method} on the tenant's endpoint: {why}"
    ));
}

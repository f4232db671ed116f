//! Answering a request: on the caller's thread if that is possible, else in a task.

use std::{pin::Pin, sync::Arc};

use futures_util::FutureExt as _;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Handler, HandlerKind, Limit, Name};
use vivarium_protocol::{
    Edge, Id, RpcError, code,
    envelope::{self, Meta},
    jsonrpc::{self, Params},
    mcpl::Capability,
};
use vivarium_quota::Held;

use super::{Handled, Outgoing, Outlet, Session, Turn, flow::Waiting};
use crate::{
    dispatch::Order,
    traces::Parent,
    witness::{Verdict, Witness},
};

/// A request's result, or its error.
pub(super) type Outcome = Result<Box<RawValue>, RpcError>;

pub(super) enum Answer {
    Now(Box<RawValue>),
    Soon(Pin<Box<dyn Future<Output = Outcome> + Send>>),
    /// Sends the response through the outlet, behind whatever is there, and then runs the closure.
    InOrder(
        Pin<Box<dyn Future<Output = Outcome> + Send>>,
        Box<dyn FnOnce() + Send>,
    ),
}

impl Answer {
    pub fn now(result: impl Serialize) -> Result<Self, RpcError> {
        raw(result).map(Self::Now)
    }

    pub fn soon(outcome: impl Future<Output = Outcome> + Send + 'static) -> Result<Self, RpcError> {
        Ok(Self::Soon(Box::pin(outcome)))
    }
}

pub(super) fn raw(result: impl Serialize) -> Outcome {
    to_raw_value(&result).map_err(RpcError::internal)
}

pub(super) fn store_failure(error: vivarium_store::Error) -> RpcError {
    RpcError::internal(vivarium_sandbox::Failure::from(error).message)
}

/// What a method's handler knows of its request, apart from the parameters.
pub(super) struct Request {
    pub session: Arc<Session>,
    pub edge: Edge,
    pub outlet: Outlet,
    pub cancel: CancellationToken,
    pub meta: Meta,
    /// The trace that it continues, while the host is tracing.
    pub parent: Option<Box<Parent>>,
    /// The client's capabilities.
    pub client: Arc<serde_json::Value>,
    pub task: Option<Arc<super::tasks::Task>>,
    /// Counts it towards its tenant's `memory`, for as long as it waits or runs.
    pub _waiting: Option<Waiting>,
}

impl Request {
    /// The handlers of a kind that exist under the session's permit.
    pub fn handlers(&self, kind: HandlerKind) -> Vec<Handler> {
        let (release, permit) = (
            self.session.deployment.release(),
            self.session.authority.permit(),
        );
        release
            .surface
            .handlers(kind)
            .filter(|handler| permit.enables(handler.feature_set.as_deref()))
            .cloned()
            .collect()
    }

    /// Records a call that does not get as far as an order, with this verdict unless it is given
    /// another.
    pub fn witness<'a>(
        &'a self,
        action: &'static str,
        name: &'a str,
        verdict: Verdict,
    ) -> Witness<'a> {
        let Self {
            session, parent, ..
        } = self;
        session.deployment.witness(
            (action, name),
            Some(&session.subscriber),
            parent.as_deref(),
            verdict,
        )
    }

    /// Its place among the session's calls that wait for the agent to read.
    pub fn turn(&self) -> Option<Turn<'_>> {
        self.outlet.flow().turn(&self.session.call_queue)
    }

    /// An order under the session's permit, on behalf of its subscriber.
    pub fn order<'a>(
        &'a self,
        capability: Option<Capability>,
        feature_set: Option<&'a Name>,
    ) -> Order<'a> {
        let session = &self.session;
        // What a transient subscriber sets in motion outlives it, so it belongs to nobody.
        let caller = (!session.is_transient()).then(|| session.subscriber.clone());
        Order {
            capability,
            caller,
            agent: Some(&session.subscriber),
            parent: self.parent.as_deref(),
            model: session.model.lock().clone(),
            observer: self.observer(),
            turn: self.turn(),
            ..Order::new(&session.authority, feature_set, &self.cancel)
        }
    }
}

/// How to write a request's response.
#[derive(Clone)]
pub(super) struct Reply {
    pub id: Id,
    pub is_stateless: bool,
    is_cacheable: bool,
    /// Its request changes nothing, so an agent that is refused the answer can ask again.
    is_repeatable: bool,
}

impl Reply {
    pub fn new(id: Id, method: &str, meta: &Meta) -> Self {
        let is_repeatable = method.ends_with("/list")
            || matches!(method, "server/discover" | "mcpl/manifest" | "tasks/get");
        Self {
            id,
            is_stateless: meta.is_stateless(),
            is_cacheable: envelope::is_cacheable(method),
            is_repeatable,
        }
    }

    fn write(&self, session: &Session, outcome: Outcome) -> Outgoing {
        let release = self.is_stateless.then(|| session.deployment.release());
        self.write_as(
            release
                .as_ref()
                .map_or(&serde_json::Value::Null, |release| &release.server_info),
            outcome,
        )
    }

    pub fn write_as(&self, server_info: &serde_json::Value, outcome: Outcome) -> Outgoing {
        let written = match self.is_stateless {
            false => outcome.map(|result| jsonrpc::raw_result(&self.id, &result)),
            true => outcome.map_err(envelope::restate).and_then(|result| {
                let sealed = envelope::seal(&result, self.is_cacheable, server_info)?;
                Ok(jsonrpc::result(&self.id, sealed))
            }),
        };
        let mut response = written.map_or_else(
            |error| Outgoing::error(Some(&self.id), &error),
            Outgoing::response,
        );
        response.repeatable =
            (self.is_repeatable && response.text.len() > Held::FREE).then(|| self.id.clone());
        response
    }
}

impl Session {
    /// Handles a request, whose `_meta` has been read.
    pub fn answer(
        self: &Arc<Self>,
        id: Id,
        method: &str,
        params: Params<'_>,
        meta: Meta,
        outlet: &Outlet,
    ) -> Handled {
        let cancel = CancellationToken::new();
        let reply = Reply::new(id, method, &meta);
        let routed = self
            .check_room()
            .and_then(|()| self.route(Some(&reply.id), method, params, meta, outlet, &cancel));
        let (mut outcome, afterwards) = match routed {
            Err(error) => return Handled::Reply(reply.write(self, Err(error))),
            Ok(Answer::Now(result)) => return Handled::Reply(reply.write(self, Ok(result))),
            // Unconstrained, so that it always gets as far as its place in the queue, in the order
            // of arrival.
            Ok(Answer::Soon(mut outcome)) => {
                match tokio::task::unconstrained(&mut outcome).now_or_never() {
                    Some(outcome) => return Handled::Reply(reply.write(self, outcome)),
                    None => (outcome, None),
                }
            }
            Ok(Answer::InOrder(outcome, afterwards)) => (outcome, Some(afterwards)),
        };
        if method != "initialize" {
            self.unfinished
                .lock()
                .insert(reply.id.clone(), cancel.clone());
        }
        let (session, outlet) = (self.clone(), outlet.clone());
        self.tasks.spawn(async move {
            let finished = tokio::select! {
                biased;
                outcome = &mut outcome => Some(outcome),
                () = session.closed.cancelled() => None,
                // Before 2026-07-28, dropping an HTTP request does not cancel it.
                () = outlet.closed(), if reply.is_stateless => None,
            };
            let outcome = match finished {
                Some(outcome) => outcome,
                None => {
                    cancel.cancel();
                    outcome.await
                }
            };
            session.unfinished.lock().remove(&reply.id);
            if !cancel.is_cancelled() {
                outlet.send(reply.write(&session, outcome)).await;
            }
            afterwards.into_iter().for_each(|afterwards| afterwards());
        });
        Handled::Later
    }

    /// Runs a method that came as a notification, in the order of arrival. Its result is dropped.
    pub(super) fn obey(
        self: &Arc<Self>,
        method: &str,
        params: Params<'_>,
        outlet: &Outlet,
    ) -> Result<(), RpcError> {
        self.check_room()?;
        // What the agent said just before leaving should still take effect, so nothing cancels it.
        let Answer::Soon(mut outcome) = self.route(
            None,
            method,
            params,
            Meta::default(),
            outlet,
            &CancellationToken::new(),
        )?
        else {
            return Ok(());
        };
        if let Some(outcome) = tokio::task::unconstrained(&mut outcome).now_or_never() {
            return outcome.map(drop);
        }
        let (session, method) = (self.clone(), method.to_owned());
        self.tasks.spawn(async move {
            outcome
                .await
                .map_err(|error| session.complain(&method, &error))
        });
        Ok(())
    }

    /// Bounds the requests of every kind that one session has waiting, with room above its calls.
    pub(super) fn check_room(&self) -> Result<(), RpcError> {
        let limits = self.deployment.limits();
        if self.tasks.len()
            >= 2 * (limits.size(Limit::QueuedCalls) + limits.size(Limit::Instances)) + 256
        {
            return Err(RpcError::new(
                code::OVERLOADED,
                limits.reached(Limit::QueuedCalls),
            ));
        }
        Ok(())
    }

    pub(super) fn cancel_request(&self, params: Params<'_>) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancelled<'a> {
            #[serde(borrow)]
            request_id: &'a RawValue,
            reason: Option<String>,
        }
        let Cancelled { request_id, reason } = params.parse()?;
        if let Some(cancel) =
            Id::parse(request_id).and_then(|id| self.unfinished.lock().remove(&id))
        {
            let reason = reason.as_deref().unwrap_or("no reason given");
            self.deployment.enclosure.log(
                vivarium_sandbox::Level::Debug,
                &format!("An agent cancelled a request: {reason:.200}"),
            );
            cancel.cancel();
        }
        Ok(())
    }
}

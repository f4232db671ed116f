//! Bringing a request's outcome to whoever made it: on the caller's thread if that is possible,
//! else from a task.

use std::{collections::HashMap, sync::Arc};

use futures_util::{FutureExt as _, future::BoxFuture};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use vivarium_policy::Limit;
use vivarium_protocol::{
    Id, Method, RpcError,
    envelope::{self, Meta},
    jsonrpc::{self, Params},
};
use vivarium_quota::Held;

use super::{
    Handled, Outgoing, Outlet, Session,
    request::{Afterwards, Answer, Outcome, Pending, Request, raw},
    router::Incoming,
};

/// The agent's requests that did not finish at once, for `notifications/cancelled`.
#[derive(Default)]
pub(super) struct Unfinished(Mutex<HashMap<Id, CancellationToken>>);

impl Unfinished {
    fn add(&self, id: &Id, cancel: &CancellationToken) {
        self.0.lock().insert(id.clone(), cancel.clone());
    }

    fn remove(&self, id: &Id) -> Option<CancellationToken> {
        self.0.lock().remove(id)
    }

    /// Cancels the request that a notification names, and gives the agent's reason if there is such
    /// a request.
    pub fn cancel(&self, params: Params<'_>) -> Result<Option<String>, RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancelled<'a> {
            #[serde(borrow)]
            request_id: &'a RawValue,
            reason: Option<String>,
        }
        let Cancelled { request_id, reason } = params.parse()?;
        let Some(cancel) = Id::parse(request_id).and_then(|id| self.remove(&id)) else {
            return Ok(None);
        };
        cancel.cancel();
        Ok(Some(reason.unwrap_or_else(|| "no reason given".into())))
    }
}

/// How far a request got on the thread that brought it.
enum Progress {
    Done(Outcome),
    Running(Pending, Option<Afterwards>),
}

impl Progress {
    fn of(routed: Result<Answer, RpcError>) -> Self {
        match routed {
            Err(error) => Self::Done(Err(error)),
            Ok(Answer::Now(result)) => Self::Done(Ok(result)),
            // The first poll is unconstrained, so that a request always gets as far as its place in
            // the queue, in the order of arrival.
            Ok(Answer::Soon(mut pending)) => {
                match tokio::task::unconstrained(&mut pending).now_or_never() {
                    Some(outcome) => Self::Done(outcome),
                    None => Self::Running(pending, None),
                }
            }
            Ok(Answer::InOrder(pending, afterwards)) => Self::Running(pending, Some(afterwards)),
        }
    }
}

/// How to write a request's response.
struct Reply {
    id: Id,
    method: Option<Method>,
    is_stateless: bool,
}

impl Session {
    /// Answers a request that came through a transport.
    pub(super) fn respond(
        self: &Arc<Self>,
        id: Id,
        method: &str,
        params: Params<'_>,
        meta: Meta,
        outlet: &Outlet,
    ) -> Handled {
        let cancel = CancellationToken::new();
        let reply = Reply {
            id,
            method: Method::parse(method),
            is_stateless: meta.is_stateless(),
        };
        let routed = self.dispatch(Incoming {
            id: Some(&reply.id),
            method: reply.method.ok_or(method),
            params,
            meta,
            outlet,
            cancel: &cancel,
        });
        let (pending, afterwards) = match Progress::of(routed) {
            Progress::Done(outcome) => return Handled::Reply(self.write(&reply, outcome)),
            Progress::Running(pending, afterwards) => (pending, afterwards),
        };
        if reply.method != Some(Method::Initialize) {
            self.unfinished.add(&reply.id, &cancel);
        }
        let (session, outlet) = (self.clone(), outlet.clone());
        self.agent.tasks.spawn(async move {
            let outcome = session
                .finish(pending, &cancel, &outlet, reply.is_stateless)
                .await;
            session.unfinished.remove(&reply.id);
            if !cancel.is_cancelled() {
                outlet.send(session.write(&reply, outcome)).await;
            }
            if let Some(afterwards) = afterwards {
                afterwards();
            }
        });
        Handled::Later
    }

    /// Makes a request from inside the process. The session takes it before this returns, and drops
    /// whatever it would send along with the answer. The future gives None if the session closes
    /// first.
    pub fn request(
        self: &Arc<Self>,
        method: Method,
        params: impl Serialize,
    ) -> BoxFuture<'static, Option<Outcome>> {
        let (outlet, reader) = Outlet::new();
        let outcome = self.request_through(&0.into(), method, params, &outlet.through(|_| None));
        Box::pin(async move {
            // A stateless request lasts only as long as somebody could read its outlet.
            let _reader = reader;
            outcome.await.ok()
        })
    }

    /// Makes a request like [`Self::request`], whose progress and questions go to `outlet`.
    pub fn request_through(
        self: &Arc<Self>,
        id: &Id,
        method: Method,
        params: impl Serialize,
        outlet: &Outlet,
    ) -> oneshot::Receiver<Outcome> {
        let (sender, receiver) = oneshot::channel();
        let cancel = CancellationToken::new();
        let mut is_stateless = false;
        let routed = raw(params).and_then(|params| {
            let params = Params::from(&*params);
            let meta = Meta::of(params);
            is_stateless = meta.is_stateless();
            self.route_inner(Some(id), method, params, meta, outlet, &cancel)
        });
        match Progress::of(routed) {
            Progress::Done(outcome) => {
                let _ = sender.send(outcome);
            }
            Progress::Running(pending, afterwards) => {
                let (session, outlet) = (self.clone(), outlet.clone());
                self.agent.tasks.spawn(async move {
                    let outcome = session
                        .finish(pending, &cancel, &outlet, is_stateless)
                        .await;
                    if !cancel.is_cancelled() {
                        let _ = sender.send(outcome);
                    }
                    if let Some(afterwards) = afterwards {
                        afterwards();
                    }
                });
            }
        }
        receiver
    }

    /// Answers another session's request as if its agent had sent it here, with these parameters.
    /// It runs in the caller's task, so the outcome keeps its place among the agent's messages.
    /// Gives None if this session closes first.
    pub(crate) async fn forward(
        &self,
        request: &Request,
        text: Box<RawValue>,
        outlet: &Outlet,
    ) -> Option<Outcome> {
        let (id, params) = (request.id.as_ref(), Params::from(&*text));
        let cancel = request.cancel.child_token();
        let meta = Meta::of(params);
        let mut pending = match self.route_inner(id, request.method, params, meta, outlet, &cancel)
        {
            Ok(answer) => Box::pin(answer.outcome()),
            Err(error) => return Some(Err(error)),
        };
        drop(text);
        let counted = self.agent.tasks.token();
        if let Some(id) = id {
            self.unfinished.add(id, &request.cancel);
        }
        let outcome = tokio::select! {
            biased;
            outcome = &mut pending => Some(outcome),
            () = self.closed() => None,
        };
        if let Some(id) = id {
            self.unfinished.remove(id);
        }
        if outcome.is_none() {
            // The call is stopped rather than dropped, so that its I/O is waited for.
            cancel.cancel();
            tokio::spawn(async move {
                let _ = pending.await;
                drop(counted);
            });
        }
        outcome
    }

    /// Routes a request that never was a message, under the limits that a message would meet.
    fn route_inner(
        &self,
        id: Option<&Id>,
        method: Method,
        params: Params<'_>,
        meta: Meta,
        outlet: &Outlet,
        cancel: &CancellationToken,
    ) -> Result<Answer, RpcError> {
        params.check_depth(self.limits().size(Limit::JsonDepth))?;
        self.dispatch(Incoming {
            id,
            method: Ok(method),
            params,
            meta,
            outlet,
            cancel,
        })
    }

    /// Sees a request to its end, and cancels it first if nobody is left to read the outcome.
    async fn finish(
        &self,
        mut pending: Pending,
        cancel: &CancellationToken,
        outlet: &Outlet,
        is_stateless: bool,
    ) -> Outcome {
        tokio::select! {
            biased;
            outcome = &mut pending => return outcome,
            () = self.closed() => {}
            // Before 2026-07-28, dropping an HTTP request does not cancel it.
            () = outlet.closed(), if is_stateless => {}
        }
        cancel.cancel();
        pending.await
    }

    fn write(&self, reply: &Reply, outcome: Outcome) -> Outgoing {
        let written = if reply.is_stateless {
            outcome.map_err(envelope::restate).and_then(|result| {
                let is_cacheable = reply.method.is_some_and(Method::is_cacheable);
                let server_info = self.backend.read().server_info();
                let sealed = envelope::seal(&result, is_cacheable, &server_info)?;
                Ok(jsonrpc::result(&reply.id, sealed))
            })
        } else {
            outcome.map(|result| jsonrpc::raw_result(&reply.id, &result))
        };
        let response = match written {
            Ok(text) => Outgoing::response(text),
            Err(error) => Outgoing::error(Some(&reply.id), &error),
        };
        if response.text.len() > Held::FREE && reply.method.is_some_and(Method::is_repeatable) {
            response.refusable(reply.id.clone())
        } else {
            response
        }
    }
}

//! Turning an agent's message into a typed request, and handing that to the backend.

use std::sync::Arc;

use futures_util::FutureExt as _;
use serde_json::{json, value::RawValue};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{Edge, Id, Method, RpcError, envelope::Meta, jsonrpc::Params};
use vivarium_sandbox::Level;

use super::{
    Outlet, Session,
    handshake::Handshake,
    request::{Answer, Request},
};

/// How many grants may be waiting for their receipts before another must fit in the quota.
const MOST_RECEIPTS_PAST_QUOTA: usize = 8;

/// A request as it arrives, from a transport or from a caller inside the process.
pub(super) struct Incoming<'a> {
    /// A notification has no id.
    pub id: Option<&'a Id>,
    /// The error is the name of a method that is not in the table.
    pub method: Result<Method, &'a str>,
    pub params: Params<'a>,
    pub meta: Meta,
    pub outlet: &'a Outlet,
    pub cancel: &'a CancellationToken,
}

impl Session {
    /// Every request to every backend takes this way.
    pub(super) fn dispatch(&self, incoming: Incoming<'_>) -> Result<Answer, RpcError> {
        let Incoming {
            id,
            method,
            params,
            mut meta,
            outlet,
            cancel,
        } = incoming;
        let (agent, backend) = (&self.agent, self.backend());
        agent.check_room()?;

        let is_discovery = method == Ok(Method::Discover);
        let is_stateless = meta.is_stateless() || is_discovery;
        let (edge, client) = if is_stateless {
            let (revision, client) = meta.open()?;
            // Clients probe with `server/discover` in a process that they then throw away, so it
            // must leave no trace.
            if !is_discovery {
                backend.open_stateless();
            }
            let edge = Edge {
                revision,
                mcpl: false,
                blob_base: agent.blob_base.clone(),
            };
            (edge, Arc::new(client))
        } else {
            match (method, agent.handshake()) {
                (Ok(Method::Ping), _) => return Answer::now(json!({})),
                (Ok(Method::Initialize), _) => {
                    let handshake = Handshake::read(agent, params)?;
                    let edge = handshake.edge.clone();
                    agent.set_handshake(handshake)?;
                    return backend.open(&edge, params);
                }
                (_, Some(handshake)) => (handshake.edge.clone(), handshake.client.clone()),
                (_, None) => return Err(not_initialized()),
            }
        };
        let method = method.map_err(RpcError::method_not_found)?;
        if !method.is_agent_request(is_stateless) {
            return Err(RpcError::method_not_found(method.name()));
        }

        let must_pass = method.frees()
            && (method != Method::UpdateGrant || agent.receipts.owed() < MOST_RECEIPTS_PAST_QUOTA);
        let request = Request {
            id: id.cloned(),
            method,
            edge,
            client,
            parent: crate::traces::parent(&meta),
            meta,
            outlet: outlet.clone(),
            cancel: cancel.clone(),
            memory: outlet.flow().admit(&agent.account, params, must_pass)?,
        };
        if is_stateless {
            request.log_level(agent)?;
        }
        backend.take(request, params)
    }

    /// Handles a notification. It never gets a reply, so its errors go to the log.
    pub(crate) fn notice(&self, method: Method, params: Params<'_>, outlet: &Outlet) {
        let noticed = match method {
            _ if !method.is_agent_notification() => Ok(()),
            Method::Initialized => Ok(()),
            Method::Cancelled => self.cancel_request(params, outlet),
            Method::UpdateGrant | Method::RootsChanged | Method::InferenceChunk => {
                self.backend().notify(method, params, outlet)
            }
            _ => self.obey(method, params, outlet),
        };
        if let Err(error) = noticed {
            self.backend().complain(method, &error);
        }
    }

    fn cancel_request(&self, params: Params<'_>, outlet: &Outlet) -> Result<(), RpcError> {
        let backend = self.backend();
        backend.notify(Method::Cancelled, params, outlet)?;
        if let Some(reason) = self.unfinished.cancel(params)? {
            let text = format_args!("An agent cancelled a request: {reason:.200}");
            backend.log(Level::Debug, text);
        }
        Ok(())
    }

    /// Runs a request that came as a notification, in the order of arrival. Its result is dropped.
    fn obey(&self, method: Method, params: Params<'_>, outlet: &Outlet) -> Result<(), RpcError> {
        let answer = self.dispatch(Incoming {
            id: None,
            method: Ok(method),
            params,
            meta: Meta::default(),
            outlet,
            // What the agent said just before leaving should take effect, so nothing cancels it.
            cancel: &CancellationToken::new(),
        })?;
        let mut outcome = Box::pin(answer.outcome());
        if let Some(outcome) = tokio::task::unconstrained(&mut outcome).now_or_never() {
            outcome?;
            return Ok(());
        }
        let backend = self.backend();
        self.agent.tasks.spawn(async move {
            if let Err(error) = outcome.await {
                backend.complain(method, &error);
            }
        });
        Ok(())
    }

    /// Takes the agent's answer to a request of the host's.
    pub fn resolve(&self, id: Option<Id>, outcome: Result<&RawValue, RpcError>) {
        if let Some(Id::Number(id)) = id
            && let Ok(id) = u64::try_from(id)
        {
            self.backend().resolve(id, outcome);
        }
    }
}

fn not_initialized() -> RpcError {
    RpcError::invalid_params(
        "Send `initialize` first, or the `_meta` of MCP 2026-07-28 with every request",
    )
}

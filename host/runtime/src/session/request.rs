//! The typed request that a backend takes, and the answer that it gives.

use std::{pin::Pin, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{
    Edge, Id, Method, RpcError, code,
    envelope::{self, Meta},
    jsonrpc::Params,
};

use super::{Agent, Outlet, Severity, flow::RequestMemory};
use crate::traces::Parent;

const MAX_URI_BYTES: usize = 8192;

/// All that a backend knows of a request but its parameters, which stay in the message's text.
pub(crate) struct Request {
    /// A request that came as a notification has no id.
    pub id: Option<Id>,
    pub method: Method,
    pub edge: Edge,
    /// The client's capabilities.
    pub client: Arc<Value>,
    pub meta: Meta,
    /// The trace that the request continues, while the host is tracing.
    pub parent: Option<Box<Parent>>,
    /// The way for messages that belong to this request.
    pub outlet: Outlet,
    pub cancel: CancellationToken,
    /// Counts the request towards its tenant's `memory`. A future that takes only some of these
    /// fields must take this one too.
    pub memory: Option<RequestMemory>,
}

impl Request {
    pub fn is_stateless(&self) -> bool {
        self.edge.revision.is_stateless()
    }

    /// The least severity that the agent has asked to see, if it has.
    pub fn log_level(&self, agent: &Agent) -> Result<Option<Severity>, RpcError> {
        if !self.is_stateless() {
            return Ok(agent.log_level());
        }
        let level = self.meta.get(envelope::LOG_LEVEL);
        let level = level.map(Severity::deserialize).transpose();
        level.map_err(RpcError::invalid_params)
    }

    /// Whether the client takes MCP's tasks extension.
    pub fn has_tasks(&self) -> bool {
        self.client["extensions"].get(envelope::TASKS).is_some()
    }

    pub fn require_tasks(&self) -> Result<(), RpcError> {
        if self.has_tasks() {
            return Ok(());
        }
        Err(envelope::missing_capability(
            json!({"extensions": {envelope::TASKS: {}}}),
            "This needs the tasks extension",
        ))
    }

    pub fn unknown_method(&self) -> RpcError {
        RpcError::method_not_found(self.method.name())
    }
}

/// A request's result, or its error.
pub(crate) type Outcome = Result<Box<RawValue>, RpcError>;
pub(crate) type Pending = Pin<Box<dyn Future<Output = Outcome> + Send>>;
pub(crate) type Afterwards = Box<dyn FnOnce() + Send>;

pub(crate) enum Answer {
    Now(Box<RawValue>),
    Soon(Pending),
    /// The response goes through the outlet, behind whatever is there, and then the closure runs.
    InOrder(Pending, Afterwards),
}

impl Answer {
    pub fn now(result: impl Serialize) -> Result<Self, RpcError> {
        raw(result).map(Self::Now)
    }

    pub fn soon(outcome: impl Future<Output = Outcome> + Send + 'static) -> Result<Self, RpcError> {
        Ok(Self::Soon(Box::pin(outcome)))
    }

    pub fn in_order(
        outcome: impl Future<Output = Outcome> + Send + 'static,
        afterwards: impl FnOnce() + Send + 'static,
    ) -> Result<Self, RpcError> {
        Ok(Self::InOrder(Box::pin(outcome), Box::new(afterwards)))
    }

    /// Waits for the outcome, for a caller that writes no response.
    pub async fn outcome(self) -> Outcome {
        match self {
            Self::Now(result) => Ok(result),
            Self::Soon(pending) => pending.await,
            Self::InOrder(pending, afterwards) => {
                let outcome = pending.await;
                afterwards();
                outcome
            }
        }
    }
}

pub(crate) fn raw(result: impl Serialize) -> Outcome {
    let text = serde_json::to_string(&result).map_err(RpcError::internal)?;
    // SAFETY: serde_json has just written it, as one value with no space around it. `to_raw_value`
    // would scan every result again.
    Ok(unsafe { RawValue::from_string_unchecked(text) })
}

pub(crate) fn store_failure(error: vivarium_store::Error) -> RpcError {
    RpcError::internal(vivarium_sandbox::Failure::from(error).message)
}

pub(crate) fn bad_cursor() -> RpcError {
    RpcError::invalid_params(
        "Invalid params: that cursor is not from this list, or the list has changed",
    )
}

pub(crate) fn resource_not_found(uri: &str, message: impl ToString) -> RpcError {
    RpcError::new(code::RESOURCE_NOT_FOUND, message).with_data(json!({"uri": uri}))
}

/// The resource that a request names.
pub(crate) fn uri_of(params: Params<'_>) -> Result<String, RpcError> {
    #[derive(Deserialize)]
    struct Named {
        uri: String,
    }
    check_uri(params.parse::<Named>()?.uri)
}

pub(crate) fn check_uri(uri: String) -> Result<String, RpcError> {
    if uri.len() <= MAX_URI_BYTES && url::Url::parse(&uri).is_ok() {
        return Ok(uri);
    }
    Err(RpcError::invalid_params(format!(
        "Invalid params: a resource's URI is absolute, and has at most {MAX_URI_BYTES} bytes"
    )))
}

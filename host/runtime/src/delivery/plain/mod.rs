//! The tools that the host adds for a plain MCP client, whose model sees nothing but tools.
//!
//! [`read_events`] gives a subscriber its events, and [`channel_tools`] list a plugin's channels
//! and reply in them. They ask only the permit and the backend's methods, so they are the same for
//! every kind of plugin.

mod batch;
mod channel_tools;
mod cursor;
mod feed;
mod listings;
mod read_events;
mod reader;
mod shown;

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};
use vivarium_policy::HostTool;
use vivarium_protocol::{Block, Method, RpcError, ToolCall, json, jsonrpc::Params};
use vivarium_sandbox::Stop;

pub use self::listings::is_host_tool;
pub(crate) use self::{
    feed::Source,
    listings::{listing, listings, offered},
    read_events::read_events,
    reader::{Acknowledgement, Reader, key_of},
    shown::Shown,
};
use crate::{
    audit::Verdict,
    backend::Backend,
    deployment::calls::CallError,
    session::{
        Binding,
        request::{Answer, Outcome, Request, raw, store_failure},
    },
};

/// The most that the entries of one answer take, once they are quoted as its text. Codex cuts a
/// result at about 12 KB.
const ANSWER_BYTES: usize = 9000;

/// A request that names one of the host's tools.
pub(crate) struct HostCall {
    pub tool: HostTool,
    /// The parameters as they came, in case the plugin has a tool of this name.
    params: Box<RawValue>,
}

impl HostCall {
    pub fn read(request: &Request, params: Params<'_>) -> Option<Self> {
        if request.method != Method::CallTool || request.edge.mcpl {
            return None;
        }
        let name = params.parse::<ToolCall>().ok()?.name?;
        Some(Self {
            tool: HostTool::ALL.into_iter().find(|it| it.name() == name)?,
            params: RawValue::from_string(params.text().into()).ok()?,
        })
    }

    /// Answers at a deployment's endpoint, where a plugin's own tool comes first.
    pub fn answer(
        self,
        binding: &Arc<Binding>,
        backend: &Backend,
        request: Request,
    ) -> Result<Answer, RpcError> {
        let (binding, backend) = (binding.clone(), backend.clone());
        Answer::soon(async move {
            let catalog = request.cancel.run_until_cancelled(backend.catalog()).await;
            if listings::is_plugins(&binding, catalog.flatten().as_deref(), self.tool) {
                return backend.pass(request, self.params())?.outcome().await;
            }
            if self.tool == HostTool::ReadEvents {
                let sources = || vec![Source::of(&binding)];
                let changes = binding.guard.changes();
                return read_events(&self, &request, &binding.agent, sources, changes).await;
            }
            let span = binding.guard.audit(&request, self.tool.name());
            let result = channel_tools::call(&self, &binding, &backend, &request).await;
            if let Some(span) = span {
                span.end(verdict_on(&result));
            }
            write(result)
        })
    }

    pub fn params(&self) -> Params<'_> {
        Params::from(&*self.params)
    }

    fn arguments<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        let call: ToolCall = self.params().parse()?;
        let text = call.arguments.map(RawValue::get);
        serde_json::from_str(text.filter(|it| *it != "null").unwrap_or("{}"))
            .map_err(|cause| self.invalid(format_args!("{:.300}", cause.to_string())))
    }

    fn invalid(&self, cause: impl std::fmt::Display) -> ToolError {
        let name = self.tool.name();
        ToolError::Invalid(format!("Invalid arguments for {name}: {cause}"))
    }
}

/// Why one of the host's tools has no result.
enum ToolError {
    /// The model has made a mistake, and is told so that it can correct it.
    Invalid(String),
    /// The plugin has failed or refused, which the model is told too.
    Plugin(RpcError),
    Host(RpcError),
    Cancelled,
}

impl From<RpcError> for ToolError {
    fn from(error: RpcError) -> Self {
        Self::Host(error)
    }
}

impl From<vivarium_store::Error> for ToolError {
    fn from(error: vivarium_store::Error) -> Self {
        Self::Host(store_failure(error))
    }
}

/// The object that becomes the text of a result.
type ToolResult = Result<json::Object, ToolError>;

fn verdict_on(result: &ToolResult) -> Verdict {
    match result {
        Ok(_) => Verdict::Ok,
        Err(ToolError::Invalid(_)) => Verdict::Invalid,
        Err(ToolError::Plugin(error) | ToolError::Host(error)) => error.into(),
        Err(ToolError::Cancelled) => Verdict::Cancelled,
    }
}

/// The result is text alone, since a structured copy would double its size.
fn write(result: ToolResult) -> Outcome {
    match result {
        Ok(result) => raw(json!({"content": [Block::text(json::to_string(&result))]})),
        Err(ToolError::Invalid(message) | ToolError::Plugin(RpcError { message, .. })) => {
            raw(json!({"content": [Block::text(message)], "isError": true}))
        }
        Err(ToolError::Host(error)) => Err(error),
        Err(ToolError::Cancelled) => Err(CallError::Stopped(Stop::Cancelled).into()),
    }
}

/// The bytes that a value takes in a result, where its JSON is quoted as a string.
fn quoted_size(value: &impl Serialize) -> usize {
    json::to_string(&json::to_string(value)).len()
}

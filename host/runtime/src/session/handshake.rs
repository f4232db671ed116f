//! How an agent meets the host: `initialize`, or since 2026-07-28 an optional `server/discover`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use vivarium_protocol::{
    Edge, Revision, RpcError, envelope, json::Object, jsonrpc::Params, mcpl, object,
};
use vivarium_quota::Held;

use super::{
    Agent,
    flow::{overloaded, weight_of},
};

/// What `initialize` settled.
pub(crate) struct Handshake {
    pub edge: Edge,
    /// Whether the agent declared an MCPL from before grants, and so gets plain MCP.
    pub is_older_mcpl: bool,
    /// The client's capabilities, less the experimental ones, which only the handshake reads.
    pub client: Arc<Value>,
    /// Counts a large `initialize`, of which the session, its backend and its replica each keep
    /// parts.
    _held: Option<Held>,
}

impl Handshake {
    pub(super) fn read(agent: &Agent, params: Params<'_>) -> Result<Self, RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Initialize {
            protocol_version: String,
            #[serde(default)]
            capabilities: Value,
        }
        let held = agent.account.hold_message(2 * weight_of(params));
        let held = held.map_err(overloaded)?;
        let mut asked: Initialize = params.parse()?;
        let version = asked.capabilities.pointer("/experimental/mcpl/version");
        let edge = Edge {
            revision: Revision::negotiate(&asked.protocol_version),
            mcpl: version
                .and_then(Value::as_str)
                .is_some_and(mcpl::sends_grants),
            blob_base: agent.blob_base.clone(),
        };
        let is_older_mcpl = !edge.mcpl && !asked.capabilities["experimental"]["mcpl"].is_null();
        if let Some(capabilities) = asked.capabilities.as_object_mut() {
            capabilities.remove("experimental");
        }
        Ok(Self {
            edge,
            is_older_mcpl,
            client: Arc::new(asked.capabilities),
            _held: held,
        })
    }
}

/// What an endpoint says of itself.
pub(crate) struct Introduction {
    pub server_info: Arc<Value>,
    /// The MCPL manifest. An agent of an older MCPL is shown none, since it would wait for events
    /// that never come, and without one it takes the server for plain MCP (MCPL §3.3).
    pub manifest: Option<Arc<Value>>,
    /// Empty instructions are left out.
    pub instructions: String,
    /// Whether a call can become an MCP task.
    pub has_tasks: bool,
}

impl Introduction {
    /// The result of `initialize`, or for a stateless revision that of `server/discover`.
    pub fn result(&self, revision: Revision) -> Object {
        let mut result = Object::new();
        if !revision.is_stateless() {
            result = object! {"protocolVersion": revision.as_str(), "serverInfo": self.server_info};
        }
        result.insert("capabilities".into(), self.capabilities(revision).into());
        if !self.instructions.is_empty() {
            result.insert("instructions".into(), self.instructions.as_str().into());
        }
        if revision.is_stateless() {
            result.insert("supportedVersions".into(), json!(Revision::newest_first()));
        }
        result
    }

    /// Every list may fill when a plugin is replaced, so all are offered.
    fn capabilities(&self, revision: Revision) -> Object {
        let mut capabilities = object! {
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "logging": {},
            // `subscriptions/listen` has no way to ask for changes to the list of events.
            "events": {"listChanged": !revision.is_stateless()},
        };
        if revision >= Revision::V2025_03_26 {
            capabilities.insert("completions".into(), json!({}));
        }
        // MCPL needs a handshake, and the tasks extension needs a stateless revision.
        if !revision.is_stateless() {
            if let Some(manifest) = &self.manifest {
                capabilities.insert("experimental".into(), json!({"mcpl": manifest}));
            }
        } else if self.has_tasks {
            capabilities.insert("extensions".into(), json!({envelope::TASKS: {}}));
        }
        capabilities
    }
}

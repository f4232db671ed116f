//! A server's MCP notifications.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use vivarium_protocol::{List, Method, RpcError, jsonrpc::Params};
use vivarium_sandbox::Level;

use super::{attachment::Attachment, lists::ServerLists, requests::Requests};
use crate::{
    members::{Members, member},
    session::{Severity, flow::overloaded},
};

pub(super) struct Notices {
    attachment: Arc<Attachment>,
    requests: Arc<Requests>,
    lists: Arc<ServerLists>,
}

impl Notices {
    pub fn new(
        attachment: &Arc<Attachment>,
        requests: &Arc<Requests>,
        lists: &Arc<ServerLists>,
    ) -> Self {
        Self {
            attachment: attachment.clone(),
            requests: requests.clone(),
            lists: lists.clone(),
        }
    }

    /// `during` is the request on whose HTTP response the notification came.
    pub fn take(
        &self,
        method: Method,
        params: Params<'_>,
        during: Option<u64>,
    ) -> Result<(), RpcError> {
        match method {
            Method::Progress => self.progress(params)?,
            Method::Log => self.log(params, during)?,
            Method::ToolsChanged => self.lists.changed(List::Tools),
            Method::PromptsChanged => self.lists.changed(List::Prompts),
            Method::ResourcesChanged => self.lists.changed(List::Resources),
            Method::ResourceUpdated => {
                let uri = member::<String>(&params.parse()?, "uri");
                let uri = uri.ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))?;
                self.attachment.binding().changes.report_resource(&uri);
            }
            Method::ElicitationComplete
                if self.requests.client()["elicitation"].get("url").is_some() =>
            {
                let sandbox = &self.attachment.context().sandbox;
                sandbox.charge_event().map_err(overloaded)?;
                let params: Members = params.parse()?;
                if let Some(outlet) = self.attachment.binding().agent.peer.outlet() {
                    outlet.hint(method, params);
                }
            }
            Method::ListenAcknowledged => {}
            _ => return Err(RpcError::method_not_found(method.name())),
        }
        Ok(())
    }

    fn progress(&self, params: Params<'_>) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Progress {
            progress_token: Value,
            progress: f64,
            total: Option<f64>,
            message: Option<String>,
        }
        let told: Progress = params.parse()?;
        let token = told.progress_token.as_u64();
        if let Some(observer) = token.and_then(|token| self.requests.observer(token)) {
            observer.progress(told.progress, told.total, told.message.as_deref());
        }
        Ok(())
    }

    /// A line goes with the request that it is about. If that is unknown and the server has only
    /// one client, it goes with the newest request that wants it, or else to the session.
    fn log(&self, params: Params<'_>, during: Option<u64>) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        struct Entry {
            level: Severity,
        }
        let about = self.requests.log_is_about(during);
        let level = params.parse::<Entry>()?.level;
        let binding = self.attachment.binding();
        let (sandbox, agent) = (&binding.context().sandbox, &binding.agent);
        let text = sandbox.secrets().redact(params.text());
        if !sandbox.log(Level::Debug, &text) || self.requests.is_shared() && about.is_none() {
            return Ok(());
        }
        let params: Members = serde_json::from_str(&text).map_err(RpcError::invalid_params)?;
        let session_wants =
            agent.handshake().is_some() && agent.log_level().is_none_or(|least| level >= least);
        let outlet = self.requests.log_outlet(about, level, session_wants);
        if let Some(outlet) = outlet.or_else(|| agent.peer.outlet().filter(|_| session_wants)) {
            outlet.hint(Method::Log, params);
        }
        Ok(())
    }
}

//! The methods that an agent may send.

use std::sync::Arc;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{Edge, Id, RpcError, envelope::Meta, jsonrpc::Params};

use vivarium_sandbox::exports::ChannelMethod;

use super::{
    Outlet, Session,
    flow::overloaded,
    lists::List,
    request::{Answer, Request},
};
use crate::witness::{Verdict, action_of};

const MOST_RECEIPTS_PAST_QUOTA: usize = 8;

impl Session {
    pub(super) fn route(
        self: &Arc<Self>,
        id: Option<&Id>,
        method: &str,
        params: Params<'_>,
        mut meta: Meta,
        outlet: &Outlet,
        cancel: &CancellationToken,
    ) -> Result<Answer, RpcError> {
        let (edge, client) = match (method, self.handshake.get()) {
            _ if meta.is_stateless() || method == "server/discover" => {
                let (revision, client) = meta.open()?;
                (
                    Edge {
                        revision,
                        mcpl: false,
                        blob_base: self.blob_base.clone(),
                    },
                    Arc::new(client),
                )
            }
            ("ping", _) => return Answer::now(json!({})),
            ("initialize", _) => return self.initialize(params),
            (_, Some(handshake)) => (handshake.edge.clone(), handshake.client.clone()),
            (_, None) => return Err(super::handshake::not_initialized()),
        };
        let is_stateless = edge.revision.is_stateless();
        // Clients probe with this in a process that they then throw away, so it must leave no
        // trace.
        if is_stateless && method != "server/discover" {
            self.admit_stateless();
        }
        // A full quota must not keep an agent from taking a permission away, or from freeing
        // memory.
        let must_pass = match method {
            "featureSets/update" => *self.receipts.owed.borrow() < MOST_RECEIPTS_PAST_QUOTA,
            "resources/unsubscribe" | "tasks/cancel" => true,
            _ => false,
        };
        let request = Request {
            session: self.clone(),
            edge,
            outlet: outlet.clone(),
            cancel: cancel.clone(),
            parent: crate::traces::parent(&meta),
            meta,
            client,
            task: None,
            _waiting: outlet
                .flow()
                .admit(self.deployment.account(), params, must_pass)?,
        };
        request.log_level()?;
        if matches!(
            method,
            "tools/call" | "prompts/get" | "resources/read" | "completion/complete"
        ) {
            self.deployment.enclosure.charge_call().map_err(|reached| {
                drop(action_of(method).map(|action| request.witness(action, "", Verdict::Limited)));
                overloaded(reached)
            })?;
        }
        if let Some(relayed) = super::proxy::Method::of(&request, method, params) {
            return request.relay(id, relayed, params);
        }
        match method {
            "tools/call" => request.call_tool(params),
            "tools/list" => request.list(List::Tools, params),
            "prompts/get" => request.get_prompt(params),
            "prompts/list" => request.list(List::Prompts, params),
            "resources/read" => request.read_resource(params),
            "resources/list" => request.list(List::Resources, params),
            "resources/templates/list" => request.list(List::Templates, params),
            "completion/complete" => request.complete(params),
            _ if is_stateless => request.route_stateless(id, method, params),
            _ => request.route_in_session(method, params),
        }
    }
}

impl Request {
    fn route_stateless(
        self,
        id: Option<&Id>,
        method: &str,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        match (method, id) {
            ("server/discover", _) => self.discover(),
            ("subscriptions/listen", Some(id)) => self.listen(id, params),
            ("tasks/get", _) => self.get_task(params),
            ("tasks/update", _) => self.update_task(params),
            ("tasks/cancel", _) => self.cancel_task(params),
            _ => Err(RpcError::method_not_found(method)),
        }
    }

    fn route_in_session(self, method: &str, params: Params<'_>) -> Result<Answer, RpcError> {
        match method {
            "logging/setLevel" => self.set_log_level(params),
            "resources/subscribe" => self.subscribe(params, true),
            "resources/unsubscribe" => self.subscribe(params, false),
            "featureSets/update" => self.update_grant(params),
            "mcpl/manifest" => self.manifest(),
            "context/beforeInference" => self.before_inference(params),
            "inference/lifecycle" => self.lifecycle(params),
            "state/rollback" if self.edge.mcpl => self.roll_back(params),
            "channels/list" => self.list_channels(),
            "channels/open" => self.use_channel(ChannelMethod::Open, params),
            "channels/close" => self.use_channel(ChannelMethod::Close, params),
            "channels/publish" => self.use_channel(ChannelMethod::Publish, params),
            "channels/outgoing/chunk" => self.use_channel(ChannelMethod::Chunk, params),
            "channels/outgoing/complete" => self.use_channel(ChannelMethod::Complete, params),
            "channels/acknowledge" => self.use_channel(ChannelMethod::Acknowledge, params),
            "channels/typing" => self.use_channel(ChannelMethod::Typing, params),
            _ => Err(RpcError::method_not_found(method)),
        }
    }
}

impl Session {
    /// A notification never gets a reply, so its errors go to the log.
    pub(super) fn notice(self: &Arc<Self>, method: &str, params: Params<'_>, outlet: &Outlet) {
        let noticed = match method {
            "notifications/cancelled" => self.cancel_request(params),
            "featureSets/update" => self.narrow_grant(params),
            "notifications/roots/list_changed" => {
                self.tell_server("notifications/roots/list_changed", json!({}));
                Ok(())
            }
            "inference/chunk" if self.deployment.release().kind.is_server() => {
                self.stream_to_server(params)
            }
            "inference/chunk" => self.inference_chunk(params),
            "inference/lifecycle"
            | "channels/publish"
            | "channels/acknowledge"
            | "channels/typing"
            | "channels/outgoing/chunk"
            | "channels/outgoing/complete" => self.obey(method, params, outlet),
            _ => Ok(()),
        };
        noticed.unwrap_or_else(|error| self.complain(method, &error));
    }

    pub(super) fn complain(&self, method: &str, error: &RpcError) {
        self.deployment
            .warn(format_args!("In an agent's {method}: {}", error.message));
    }
}

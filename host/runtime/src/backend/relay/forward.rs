//! An agent's request on its way to the server, and the result on its way back.

use std::sync::Arc;

use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Block, Id, RpcError, code, json::Object, jsonrpc::Params, mcpl::Capability,
};
use vivarium_sandbox::{Stop, Weigh as _};

use super::{
    Members, content,
    exchange::{Audience, Exchange, Heard},
    member, read_member, set_member,
};
use crate::{
    Session,
    dispatch::{CallError, admit},
    session::{
        ask::Inquiry,
        events,
        flow::overloaded,
        request::{Answer, Outcome, Request, raw},
    },
    witness::{Verdict, action_of},
};

/// One that the host passes on, with what the permit must have for it.
#[derive(Clone, Copy)]
pub(in crate::session) struct Method {
    pub(super) name: &'static str,
    capability: Option<Capability>,
}

const MCP: &[(&str, Option<Capability>)] = &[
    ("tools/list", None),
    ("tools/call", Some(Capability::Tools)),
    ("prompts/list", None),
    ("prompts/get", None),
    ("resources/list", None),
    ("resources/templates/list", None),
    ("resources/read", None),
    ("completion/complete", None),
];

const MCPL: &[(&str, Option<Capability>)] = &[
    ("context/beforeInference", None),
    ("inference/lifecycle", Some(Capability::InferenceLifecycle)),
    ("state/rollback", None),
    ("channels/list", Some(Capability::ChannelsRegister)),
    ("channels/open", Some(Capability::ChannelsLifecycle)),
    ("channels/close", Some(Capability::ChannelsLifecycle)),
    ("channels/publish", Some(Capability::ChannelsPublish)),
    (
        "channels/outgoing/chunk",
        Some(Capability::ChannelsStreaming),
    ),
    (
        "channels/outgoing/complete",
        Some(Capability::ChannelsStreaming),
    ),
    (
        "channels/acknowledge",
        Some(Capability::ChannelsAcknowledge),
    ),
    ("channels/typing", Some(Capability::ChannelsTyping)),
];

impl Method {
    /// None if the plugin is no server, or the host answers this itself.
    pub fn of(request: &Request, name: &str, params: Params<'_>) -> Option<Self> {
        request
            .session
            .deployment
            .release()
            .kind
            .is_server()
            .then_some(())?;
        let is_ours = |params: Object| {
            params
                .get("uri")
                .and_then(Value::as_str)
                .is_some_and(|uri| uri.starts_with(events::URI))
        };
        if name == "resources/read" && params.parse().is_ok_and(is_ours) {
            return None;
        }
        let mut known = MCP.iter().chain(MCPL.iter().filter(|_| request.edge.mcpl));
        known
            .find(|(known, _)| *known == name)
            .map(|&(name, capability)| Self { name, capability })
    }
}

/// A URI may hold anything, so only its scheme stands for a resource.
fn audited_name(method: Method, params: &Members) -> String {
    match method.name {
        "tools/call" | "prompts/get" => member(params, "name").unwrap_or_default(),
        "resources/read" => member::<url::Url>(params, "uri")
            .map(|uri| format!("{}:", uri.scheme()))
            .unwrap_or_default(),
        other => other.into(),
    }
}

fn verdict_on(result: &Members) -> Verdict {
    match member(result, "isError") {
        Some(true) => Verdict::Error,
        _ if result.contains_key("inputRequests") => Verdict::Asked,
        _ => Verdict::Ok,
    }
}

impl Request {
    /// With no id it is passed on as a notification.
    pub fn relay(
        self,
        id: Option<&Id>,
        method: Method,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let (inquiry, is_request) = (Inquiry::new(&self, method.name, params)?, id.is_some());
        let mut params: Members = params.parse()?;
        params.retain(|key, _| !matches!(key.as_str(), "inputResponses" | "requestState" | "task"));
        Answer::soon(async move {
            let name = audited_name(method, &params);
            let mut witness = action_of(method.name)
                .map(|action| self.witness(action, &name, Verdict::Cancelled));
            let mut verdict = Verdict::Ok;
            if self.session.deployment.calls.is_closed() {
                return Err(CallError::Stopped(Stop::Shutdown).into());
            }
            let relayed = async {
                match method.name {
                    _ if !is_request => self.pass_notification(method, params).await,
                    "tools/list" | "prompts/list" => self.list_approved(method, &params).await,
                    "resources/list" | "resources/templates/list" => {
                        self.list_resources(method, params, inquiry).await
                    }
                    _ => self
                        .pass(method, params, inquiry)
                        .await
                        .inspect(|result| verdict = verdict_on(result))
                        .and_then(raw),
                }
            };
            let relayed = self.cancel.run_until_cancelled(Box::pin(relayed)).await;
            if let Some((witness, outcome)) = witness.as_mut().zip(relayed.as_ref()) {
                witness.verdict = outcome.as_ref().map_or_else(Verdict::from, |_| verdict);
            }
            relayed.unwrap_or_else(|| Err(CallError::Stopped(Stop::Cancelled).into()))
        })
    }

    async fn pass_notification(&self, method: Method, mut params: Members) -> Outcome {
        let _in_order = self.session.proxy.lane.lock().await;
        let server = self.session.ready_server().await?;
        self.admit_to_server(method, &mut params)?;
        server.notify(method.name, params).await?;
        raw(json!({}))
    }

    fn admit_to_server(&self, method: Method, params: &mut Members) -> Result<(), RpcError> {
        let permit = self.session.authority.permit();
        admit(&permit, method.capability, None)?;
        super::live::admit_inward(&permit, method.name, params)
    }

    pub(super) async fn pass(
        &self,
        method: Method,
        params: Members,
        mut inquiry: Inquiry,
    ) -> Result<Members, RpcError> {
        let mut exchange = match self.resume(&mut inquiry)? {
            Some(exchange) => exchange,
            None => self.begin(method, params).await?,
        };
        // A receipt waits for the ticket, so no result follows the receipt that denied it.
        let (outcome, ticket) = loop {
            let ticket = self.session.authority.ticket();
            admit(&ticket.term.permit, method.capability, None)?;
            match ticket
                .term
                .revoked
                .run_until_cancelled(exchange.hear())
                .await
            {
                Some(Heard::Answer(outcome)) => break (outcome, ticket),
                Some(Heard::Question(question)) => {
                    return Ok(self.park(exchange, question, &inquiry));
                }
                None => {}
            }
        };
        let mut result = match outcome {
            Ok(result) => self.fit(&result)?,
            Err(error) => return self.fit_error(&exchange, method, error),
        };
        super::live::admit_outward(&self.session, &ticket.term.permit, method.name, &mut result)?;
        exchange.explain_result(&mut result)?;
        Ok(result)
    }

    async fn begin(&self, method: Method, mut params: Members) -> Result<Exchange, RpcError> {
        admit(&self.session.authority.permit(), method.capability, None)?;
        let _in_order = self.session.proxy.lane.lock().await;
        if self.outlet.flow().holds_up_calls() {
            self.outlet.flow().drained().await;
        }
        let server = self.session.ready_server().await?;
        self.require_listed(&server, method, &params).await?;
        self.admit_to_server(method, &mut params)?;
        server
            .send(method.name, params, Some(self.audience()))
            .await
    }

    pub(super) fn audience(&self) -> Audience {
        Audience {
            outlet: self.outlet.clone(),
            observer: self.observer(),
            client: self.client.clone(),
            log_level: self.log_level().ok().flatten(),
            is_stateless: self.edge.revision.is_stateless(),
        }
    }

    /// Removes what only the host may say, and what this session could not read.
    fn fit(&self, result: &RawValue) -> Result<Members, RpcError> {
        let mut result: Members = serde_json::from_str(result.get())
            .map_err(|_| RpcError::internal("The server's result is not an object"))?;
        result.retain(|key, _| {
            !matches!(
                key.as_str(),
                "resultType" | "inputRequests" | "requestState" | "ttlMs" | "cacheScope"
            )
        });
        let is_carried = |structured: &RawValue| {
            self.edge
                .carries_structured(structured.get().starts_with('{'))
        };
        if result
            .get("structuredContent")
            .is_some_and(|structured| !is_carried(structured))
            && let Some(structured) = result
                .remove("structuredContent")
                .filter(|structured| structured.get() != "null")
            && read_member::<Vec<Value>>(&result, "content")?
                .is_none_or(|content| content.is_empty())
        {
            // It is all that the server said, so it goes as text.
            set_member(&mut result, "content", [Block::text(structured.get())]);
        }
        content::screen_members(&mut result, Some(&self.edge))?;
        Ok(result)
    }

    fn fit_error(
        &self,
        exchange: &Exchange,
        method: Method,
        mut error: RpcError,
    ) -> Result<Members, RpcError> {
        // The host offers these whether or not the server does.
        let nothing = match method.name {
            "resources/list" => Some(json!({"resources": []})),
            "resources/templates/list" => Some(json!({"resourceTemplates": []})),
            "completion/complete" => Some(json!({"completion": {"values": []}})),
            _ => None,
        };
        if let Some(nothing) = nothing.filter(|_| error.code == code::METHOD_NOT_FOUND) {
            return Ok(super::members(nothing));
        }
        // A client would take these for faults of its own connection.
        let is_reserved =
            self.edge.revision.is_stateless() && (-32099..=-32020).contains(&error.code);
        if is_reserved
            || matches!(
                error.code,
                code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION
            )
        {
            error.code = code::INTERNAL_ERROR;
        }
        exchange
            .refusals_for(&error.message)
            .iter()
            .for_each(|note| error.message.extend(["\n", note]));
        Err(error)
    }
}

impl Exchange {
    /// WASI's error codes carry no text, so the host adds what it refused to the failure that
    /// follows.
    fn explain_result(&self, result: &mut Members) -> Result<(), RpcError> {
        if member(result, "isError") != Some(true) {
            if self.server.waiting.lock().requests.is_empty() {
                self.server.refusals.take();
            }
            return Ok(());
        }
        let notes = self.refusals_for(result.get("content").map_or("", |content| content.get()));
        if !notes.is_empty() {
            let mut content: Vec<Value> = read_member(result, "content")?.unwrap_or_default();
            content.push(json!(Block::text(notes.join("\n"))));
            set_member(result, "content", content);
        }
        Ok(())
    }

    fn refusals_for(&self, failure: &str) -> Vec<String> {
        let server = &self.server;
        // A refusal names an address or a path, which may have come from another client's
        // arguments.
        let are_ours = !server.is_shared || server.attribution.lock().was_alone(self.id);
        let mut notes = if are_ours {
            server.refusals.take()
        } else {
            Vec::new()
        };
        // A guest meets a folder that it was not given as a path that does not exist, without
        // asking the host.
        let is_missing = ["ENOENT", "No such file"]
            .iter()
            .any(|sign| failure.contains(sign));
        if is_missing && server.permit.environment().mounts.is_empty() {
            notes.push(
                "The server was given no folder. To give it one: --dir PATH, or --dir PATH:rw"
                    .into(),
            );
        }
        notes
    }
}

impl Session {
    /// Passes on a notification that needs no grant, if a server is running.
    pub(in crate::session) fn tell_server(self: &Arc<Self>, method: &'static str, params: Value) {
        let server = self.proxy.servers.lock().last().cloned();
        if let Some(server) =
            server.filter(|server| server.introduction.initialized() && self.check_room().is_ok())
        {
            let held = match server.account.reserve(params.weight()) {
                Ok(held) => held,
                Err(reached) => return self.complain(method, &overloaded(reached)),
            };
            let session = self.clone();
            let mut telling = Box::pin(async move {
                let _held = held;
                let _in_order = session.proxy.lane.lock().await;
                server.notify(method, params).await.ok();
            });
            // Polled here first, so that it takes its place in the lane.
            if futures_util::FutureExt::now_or_never(tokio::task::unconstrained(&mut telling))
                .is_none()
            {
                self.tasks.spawn(telling);
            }
        }
    }
}

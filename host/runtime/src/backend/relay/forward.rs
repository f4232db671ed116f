//! An agent's request on its way to the server, and the result on its way back.

use std::sync::Arc;

use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Block, Digest, Edge, List, Method, RpcError, code, json::Object, jsonrpc::Params,
};
use vivarium_sandbox::Stop;

use super::{
    Relay, content, first_call,
    home::Home,
    live::feature_set,
    remote::UNDELIVERED,
    requests::{Audience, Exchange, Heard},
};
use crate::{
    audit::Verdict,
    authority::Ticket,
    backend::rounds::Round,
    delivery::events,
    deployment::calls::CallError,
    members::{Members, member, members, read_listings, read_member, set_member},
    session::{
        guard::{Guard, audited_name},
        request::{Answer, Request, bad_cursor, raw, store_failure},
    },
};

pub(super) struct RelayedRequest {
    relay: Arc<Relay>,
    request: Request,
}

impl RelayedRequest {
    pub fn new(relay: Arc<Relay>, request: Request) -> Self {
        Self { relay, request }
    }

    fn guard(&self) -> &Guard {
        &self.relay.binding.guard
    }

    fn home(&self) -> &Home {
        &self.relay.binding.deployment.servers.home
    }

    pub fn relay(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let round = Round::read(&self.request, params)?;
        let mut params: Members = params.parse()?;
        params.retain(|key, _| !matches!(key.as_str(), "inputResponses" | "requestState" | "task"));
        Answer::soon(async move {
            let request = &self.request;
            let name = audited_name(request.method, &params);
            let span = self.guard().audit(request, &name);
            if self.relay.binding.context().shutdown.refuses_calls() {
                return Err(CallError::Stopped(Stop::Shutdown).into());
            }
            let answering = Box::pin(self.deliver(params, &round));
            let Some(answered) = request.cancel.run_until_cancelled(answering).await else {
                return Err(CallError::Stopped(Stop::Cancelled).into());
            };
            if let Some(span) = span {
                span.end(answered.as_ref().map_or_else(Verdict::from, verdict_on));
            }
            raw(answered?)
        })
    }

    /// A remote server that has forgotten its session has run nothing, so a new one is tried.
    async fn deliver(&self, params: Members, round: &Round) -> Result<Members, RpcError> {
        if self.relay.binding.context().release().remote().is_none() {
            return self.answer(params, round).await;
        }
        match self.answer(params.clone(), round).await {
            Err(error) if error.code == UNDELIVERED => {}
            answered => return answered,
        }
        match self.answer(params, round).await {
            Err(error) if error.code == UNDELIVERED => Err(RpcError::internal(error.message)),
            answered => answered,
        }
    }

    async fn answer(&self, mut params: Members, round: &Round) -> Result<Members, RpcError> {
        let method = self.request.method;
        if self.request.id.is_none() {
            let _in_order = self.relay.client.in_order.lock().await;
            let server = self.relay.attend().ready().await?;
            self.screen(&mut params)?;
            server.link.notify(method, params).await?;
            return Ok(Members::new());
        }
        match method.list() {
            Some(List::Resources) => self.list_resources(params, round).await,
            Some(_) if has_cursor(&params) => Err(bad_cursor()),
            Some(list) => self.list_whole(list).await,
            None if method == Method::ListChannels => self.list_channels(params, round).await,
            None => self.pass(params, round).await,
        }
    }

    /// Has the guard check the request as it leaves, and takes out what the server may not see.
    fn screen(&self, params: &mut Members) -> Result<(), RpcError> {
        let method = self.request.method;
        let visible = self.guard().screen(method)?;
        params.retain(|key, _| visible.has(key));
        match method {
            // MCPL §10.1 has a hook that may not observe see a null in place of the message.
            Method::BeforeInference if !visible.has("userMessage") => {
                set_member(params, "userMessage", Value::Null);
            }
            Method::RollBack => self
                .guard()
                .check_feature_set(Some(&feature_set(params)?))?,
            _ => {}
        }
        Ok(())
    }

    async fn pass(&self, params: Members, round: &Round) -> Result<Members, RpcError> {
        let (method, parked) = (self.request.method, &self.relay.parked);
        let mut exchange = match &round.request_state {
            Some(state) => {
                let responses = &round.input_responses;
                parked.resume(state, self.subject(round), responses, self.audience())?
            }
            None => self.send(params).await?,
        };
        let mark = self.home().mark();
        // A receipt waits for the ticket, so no result follows the receipt that denied it.
        let (outcome, ticket) = loop {
            let ticket = self.guard().hold(method, None)?;
            let heard = ticket.revoked().run_until_cancelled(exchange.hear()).await;
            match heard {
                Some(Heard::Answer(outcome)) => break (outcome, ticket),
                Some(Heard::Question(question)) => {
                    return Ok(parked.park(exchange, question, self.subject(round)));
                }
                None => {}
            }
        };
        let loss = self.home().save(&mark).await;
        let mut result = match outcome {
            Ok(result) => fit_result(&self.request.edge, &result)?,
            Err(error) => return self.fit_error(&exchange, error),
        };
        if method == Method::BeforeInference {
            self.screen_injections(&ticket, &mut result)?;
        }
        let loss = loss.filter(|_| method == Method::CallTool);
        explain_result(&exchange, &mut result, loss)?;
        Ok(result)
    }

    async fn send(&self, mut params: Members) -> Result<Exchange, RpcError> {
        let (method, flow) = (self.request.method, self.request.outlet.flow());
        let _in_order = self.relay.client.in_order.lock().await;
        if flow.holds_up_calls() {
            flow.drained().await;
        }
        let server = self.relay.attend().ready().await?;
        let introduction = server.ready().await?;
        server
            .lists
            .require_listed(introduction, method, &params)
            .await?;
        if method.list().is_none() {
            first_call::prepare(&server).await?;
        }
        self.home().catch_up().await?;
        self.screen(&mut params)?;
        server
            .requests
            .send(method, params, Some(self.audience()))
            .await
    }

    fn audience(&self) -> Audience {
        Audience::of(&self.request, &self.relay.binding.agent)
    }

    fn subject(&self, round: &Round) -> Digest {
        round.subject(&self.guard().subscriber().identity, self.request.method)
    }

    fn screen_injections(&self, ticket: &Ticket, result: &mut Members) -> Result<(), RpcError> {
        let feature_set = read_member::<String>(result, "featureSet")?;
        let mut injections = read_member(result, "contextInjections")?.unwrap_or_default();
        self.guard()
            .screen_injections(ticket, feature_set.as_deref(), &mut injections);
        set_member(result, "contextInjections", injections);
        Ok(())
    }

    fn fit_error(&self, exchange: &Exchange, mut error: RpcError) -> Result<Members, RpcError> {
        // The host offers these methods whether or not the server does.
        match (error.code, self.request.method) {
            (code::METHOD_NOT_FOUND, Method::ListResources) => {
                return Ok(members(json!({"resources": []})));
            }
            (code::METHOD_NOT_FOUND, Method::Complete) => {
                return Ok(members(json!({"completion": {"values": []}})));
            }
            _ => {}
        }
        // A client would take these codes for faults of its own connection.
        if self.request.is_stateless() && (-32099..=-32020).contains(&error.code)
            || matches!(
                error.code,
                code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION
            )
        {
            error.code = code::INTERNAL_ERROR;
        }
        for note in exchange.refusals_for(&error.message) {
            error.message.extend(["\n", &note]);
        }
        Err(error)
    }

    /// Gives a list as one page.
    async fn list_whole(&self, list: List) -> Result<Members, RpcError> {
        let _in_order = self.relay.client.in_order.lock().await;
        let subscriptions = &self.relay.binding.subscriptions;
        subscriptions.note_listed(&self.request, list).await?;
        let listings = if list == List::Templates {
            self.relay.list_templates().await?
        } else {
            self.relay.list_from_catalog(list).await?
        };
        let mut result = Members::new();
        self.set_page(&mut result, list, listings, true);
        Ok(result)
    }

    /// The channels that the server has registered stand in for a list that it cannot give.
    async fn list_channels(&self, params: Members, round: &Round) -> Result<Members, RpcError> {
        match self.pass(params, round).await {
            Err(error) if error.code == code::METHOD_NOT_FOUND => {}
            listed => return listed,
        }
        let binding = &self.relay.binding;
        let ticket = self.guard().hold(Method::ListChannels, None)?;
        let (registry, mut reading) = (&binding.outbound.channels, binding.context().scope.begin());
        let visible = registry.visible(&mut reading, ticket.permit()).await;
        let channels: Vec<_> = visible.map_err(store_failure)?.into_values().collect();
        Ok(members(json!({"channels": channels})))
    }

    async fn list_resources(&self, params: Members, round: &Round) -> Result<Members, RpcError> {
        let (list, subscriptions) = (List::Resources, &self.relay.binding.subscriptions);
        subscriptions.note_listed(&self.request, list).await?;
        let is_first = !has_cursor(&params);
        let stored = self.relay.stored().await.filter(|_| is_first);
        if let Some(page) = stored.and_then(|it| it.list(list)) {
            let mut result = Members::new();
            self.set_page(&mut result, list, page, true);
            return Ok(result);
        }
        let mut result = self.pass(params, round).await?;
        let server = self.relay.attend().ready().await?;
        let mut page = Vec::new();
        if result.contains_key(list.key()) {
            page = read_listings(&result, list.key())?;
        }
        if is_first && !result.contains_key("inputRequests") {
            server.lists.pin_declared(&page).await;
            if !page.is_empty() || member::<String>(&result, "nextCursor").is_none() {
                server.recorder.note_list(list, &page).await;
            }
        }
        server.lists.vet_resources(&mut page, is_first).await;
        self.set_page(&mut result, list, page, is_first);
        Ok(result)
    }

    /// Writes a page in the agent's revision. The first also has what the host adds to the list.
    fn set_page(&self, result: &mut Members, list: List, mut page: Vec<Object>, is_first: bool) {
        if is_first {
            page.extend(events::listing(&self.guard().view(), list));
        }
        let edge = &self.request.edge;
        let page: Vec<_> = page.into_iter().map(|it| edge.listing(it)).collect();
        set_member(result, list.key(), page);
    }
}

fn has_cursor(params: &Members) -> bool {
    params.get("cursor").is_some_and(|it| it.get() != "null")
}

fn verdict_on(result: &Members) -> Verdict {
    match member(result, "isError") {
        Some(true) => Verdict::Error,
        _ if result.contains_key("inputRequests") => Verdict::Asked,
        _ => Verdict::Ok,
    }
}

/// Removes what only the host may say, and what this session could not read.
fn fit_result(edge: &Edge, result: &RawValue) -> Result<Members, RpcError> {
    let mut result: Members = serde_json::from_str(result.get())
        .map_err(|_| RpcError::internal("The server's result is not an object"))?;
    for key in [
        "resultType",
        "inputRequests",
        "requestState",
        "ttlMs",
        "cacheScope",
    ] {
        result.remove(key);
    }
    let is_object = result
        .get("structuredContent")
        .map(|it| it.get().starts_with('{'));
    if is_object.is_some_and(|is_object| !edge.carries_structured(is_object))
        && let Some(structured) = result.remove("structuredContent")
        && structured.get() != "null"
        && read_member::<Vec<Value>>(&result, "content")?.is_none_or(|it| it.is_empty())
    {
        // The structured result is all that the server said, so it goes as text.
        set_member(&mut result, "content", [Block::text(structured.get())]);
    }
    content::screen_members(&mut result, Some(edge))?;
    Ok(result)
}

/// Adds what the host refused the server to a tool's failure. A call whose changes to the home met
/// a `loss` has failed, whatever the server says.
fn explain_result(
    exchange: &Exchange,
    result: &mut Members,
    loss: Option<String>,
) -> Result<(), RpcError> {
    if loss.is_some() {
        set_member(result, "isError", true);
    }
    if member(result, "isError") != Some(true) {
        exchange.forget_refusals();
        return Ok(());
    }
    let mut notes = exchange.refusals_for(result.get("content").map_or("", |it| it.get()));
    notes.extend(loss);
    if !notes.is_empty() {
        let mut content: Vec<Value> = read_member(result, "content")?.unwrap_or_default();
        content.push(json!(Block::text(notes.join("\n"))));
        set_member(result, "content", content);
    }
    Ok(())
}

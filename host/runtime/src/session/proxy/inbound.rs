//! Everything that a server writes, and the allowlist that it must pass.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use vivarium_package::Kind;
use vivarium_policy::Limit;
use vivarium_protocol::{Id, Message, RpcError, code, json::mend, jsonrpc, jsonrpc::Params};
use vivarium_sandbox::{
    Held, Level, parsing_overhead,
    server::{Purpose, Said},
};

use super::{
    Members, Server,
    exchange::{ROUND, weight},
    live, member, questions,
};
use crate::{
    Session,
    session::{
        flow::overloaded,
        lists::List,
        observer::Severity,
        request::{Outcome, raw},
    },
};

/// Leaves room for our own envelope within what JSON parsers commonly accept.
const MAX_DEPTH: usize = 100;
/// How many of a server's requests may be open, and how many if each is of `result-size`.
pub(super) const OPEN_QUESTIONS: usize = 256;
const LARGEST_QUESTIONS: usize = 4;

/// How one of the server's messages came.
struct Arrival {
    bytes: usize,
    /// The request on whose HTTP response it came.
    during: Option<u64>,
    /// Counts it, and what parsing makes of it, towards the tenant's `memory`.
    held: Held,
}

/// What one of the server's requests takes until it has been answered.
pub(super) struct OpenRequest {
    _places: Option<OwnedSemaphorePermit>,
    _held: Held,
}

impl Server {
    /// Returns at the end of the server's output. It waits on the agent only to pass on an answer.
    pub async fn listen(self: &Arc<Self>, session: &Arc<Session>, mut said: mpsc::Receiver<Said>) {
        let turns = Arc::default();
        while let Some(said) = said.recv().await {
            let (text, during, mut held) = match said {
                Said::Text { text, during, held } => (text, during.map(|id| id % ROUND), held),
                Said::NoMore(id, why) => {
                    self.settle(id, Err(RpcError::internal(why)));
                    continue;
                }
            };
            let text = mend(text.trim_start_matches('\u{feff}').trim());
            let patience = self.permit.limits().time(Limit::HandshakeTime);
            let parsed = if text.len() > Held::FREE {
                2 * text.len() + parsing_overhead(&text)
            } else {
                0
            };
            if let Err(reached) = held.cover_within(parsed, patience).await {
                self.turn_down(session, &text, overloaded(reached)).await;
                continue;
            }
            let (text, arrival) = (
                &*text,
                Arrival {
                    bytes: text.len(),
                    during,
                    held,
                },
            );
            match Message::parse(text, MAX_DEPTH) {
                Ok(Message::Response { id, outcome }) => {
                    self.wait_for_reader(session).await;
                    self.answered(session, id, outcome.map(ToOwned::to_owned), arrival)
                        .await
                }
                Ok(Message::Request { id, method, params }) => {
                    self.serve(session, Some(id), &method, params, arrival, &turns)
                        .await
                }
                Ok(Message::Notification { method, params })
                    if method.starts_with("notifications/") =>
                {
                    if let Err(error) = self.notice(session, &method, params, during) {
                        dropped(session, &method, &error);
                    }
                }
                Ok(Message::Notification { method, params }) => {
                    self.serve(session, None, &method, params, arrival, &turns)
                        .await
                }
                Err(_) if text.is_empty() => {}
                Err(malformed) => self.refuse(session, text, malformed).await,
            }
        }
    }

    /// Tells whoever waits on a message that the tenant has no memory to parse.
    async fn turn_down(&self, session: &Session, text: &str, error: RpcError) {
        session.deployment.warn(format_args!(
            "A message of the server's was refused. {}",
            error.message
        ));
        if let Some(id) = jsonrpc::id_of_broken_response(text) {
            self.fail(id, error);
        } else if let Ok(Message::Request { id, .. }) = Message::parse(text, MAX_DEPTH) {
            self.write(
                jsonrpc::error(Some(&id), &error),
                Purpose::Other,
                Vec::new(),
            )
            .await
            .ok();
        }
    }

    fn fail(&self, id: Id, error: RpcError) {
        if let Some(id) = number(Some(id)) {
            self.settle(id, Err(error));
        }
    }

    /// Tells whoever waits on a line that is no message.
    async fn refuse(
        self: &Arc<Self>,
        session: &Arc<Session>,
        text: &str,
        malformed: jsonrpc::Malformed,
    ) {
        let enclosure = &session.deployment.enclosure;
        let fault = format!("The server sent a bad message: {}", malformed.error.message);
        if let Some(id) = jsonrpc::id_of_broken_response(text) {
            enclosure.log(Level::Warning, &fault);
            self.fail(id, RpcError::internal(fault));
        } else if malformed.id.is_some() {
            // The id is one of the server's own, and names no request of the host's.
            enclosure.log(Level::Warning, &fault);
            self.write(malformed.reply(), Purpose::Other, Vec::new())
                .await
                .ok();
        } else {
            // Servers do print to the wrong stream.
            enclosure.log(Level::Info, text);
        }
    }

    async fn answered(
        self: &Arc<Self>,
        session: &Arc<Session>,
        id: Option<Id>,
        outcome: Outcome,
        arrival: Arrival,
    ) {
        let Some(id) = number(id) else {
            if let Err(error) = outcome {
                session.deployment.warn(format_args!(
                    "The server sent an error for no request: {}",
                    error.message
                ));
            }
            return;
        };
        let result = outcome
            .as_ref()
            .ok()
            .filter(|_| self.is_stateless.get().is_some());
        let result = result.and_then(|result| serde_json::from_str::<Members>(result.get()).ok());
        match result.filter(|result| {
            member::<String>(result, "resultType").is_some_and(|kind| kind == "input_required")
        }) {
            Some(required) => self.send_again(session, id, required, self.room(arrival).await),
            None => self.settle(id, outcome),
        }
    }

    /// A server that asks faster than it reads the answers is made to wait. The host holds each
    /// request until then, so a large one takes several places.
    async fn room(&self, Arrival { bytes, held, .. }: Arrival) -> OpenRequest {
        let most = OPEN_QUESTIONS / LARGEST_QUESTIONS;
        let places =
            bytes.saturating_mul(most) / self.permit.limits().size(Limit::ResultSize).max(1);
        let places = self
            .room_to_ask
            .clone()
            .acquire_many_owned(places.clamp(1, most) as u32)
            .await
            .ok();
        OpenRequest {
            _places: places,
            _held: held,
        }
    }

    async fn serve(
        self: &Arc<Self>,
        session: &Arc<Session>,
        id: Option<Id>,
        method: &str,
        params: Params<'_>,
        arrival: Arrival,
        turns: &live::Turns,
    ) {
        let about = if self.must_attribute() && questions::capability(method).is_some() {
            let is_host_asking = !self.waiting.lock().requests.is_empty();
            self.attribution.lock().asker(is_host_asking)
        } else {
            arrival.during
        };
        let (room, method) = (self.room(arrival).await, method.to_owned());
        let (server, session) = (self.clone(), session.clone());
        let outcome = match (&*method, params.parse::<Members>()) {
            (_, Err(error)) => Err(error),
            ("ping", _) => Ok(live::now(raw(json!({})))),
            // Waited for, so that events keep their order and are durable before the result that
            // follows them.
            ("push/event", Ok(params)) => Ok(live::now(session.push_for_server(params).await)),
            (_, Ok(params)) if id.is_some() && questions::capability(&method).is_some() => {
                Ok(Box::pin(
                    server
                        .clone()
                        .put(session.clone(), method.clone(), params, about),
                ) as _)
            }
            (_, Ok(params)) => server.speak(&session, id.clone(), &method, params, turns),
        };
        let cancel = self.ended.child_token();
        id.iter()
            .for_each(|id| drop(self.asked.lock().insert(id.clone(), cancel.clone())));
        let mut answering = Box::pin(async move {
            let outcome = cancel.run_until_cancelled(async { outcome?.await }).await;
            if let Some(Err(error)) = &outcome {
                dropped(&session, &method, error);
            }
            if let Some(id) = id {
                server.asked.lock().remove(&id);
                if let Some(mut outcome) = outcome {
                    if let Err(reached) = server.account.hold_message(weight(&outcome)) {
                        outcome = Err(overloaded(reached));
                    }
                    server
                        .write(jsonrpc::response(&id, outcome), Purpose::Other, Vec::new())
                        .await
                        .ok();
                }
            }
            drop(room);
        });
        // Polled here first, so that what it sends keeps the server's order.
        if futures_util::poll!(tokio::task::unconstrained(&mut answering)).is_pending() {
            tokio::spawn(answering);
        }
    }

    /// Whether its lines could be any client's, and do not say whose they are.
    fn must_attribute(&self) -> bool {
        self.is_shared && self.release.kind != Kind::Http
    }

    fn notice(
        &self,
        session: &Session,
        method: &str,
        params: Params<'_>,
        during: Option<u64>,
    ) -> Result<(), RpcError> {
        match method {
            "notifications/progress" => self.progress(params.parse()?),
            "notifications/message" => self.log(session, params, during)?,
            "notifications/tools/list_changed" => self.list_changed(session, List::Tools),
            "notifications/prompts/list_changed" => self.list_changed(session, List::Prompts),
            "notifications/resources/list_changed" => self.list_changed(session, List::Resources),
            "notifications/resources/updated" => {
                let uri = member::<String>(&params.parse()?, "uri");
                session.resource_changed(
                    &uri.ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))?,
                );
            }
            "notifications/cancelled" => {
                let id = params
                    .parse::<Members>()?
                    .get("requestId")
                    .and_then(|id| Id::parse(id));
                id.and_then(|id| self.asked.lock().remove(&id))
                    .into_iter()
                    .for_each(|cancel| cancel.cancel());
            }
            "notifications/elicitation/complete"
                if self.client["elicitation"].get("url").is_some() =>
            {
                session
                    .deployment
                    .enclosure
                    .charge_event()
                    .map_err(|reached| RpcError::new(code::OVERLOADED, reached))?;
                let params: Members = params.parse()?;
                session
                    .peer
                    .outlet()
                    .into_iter()
                    .for_each(|outlet| outlet.hint(method, &params));
            }
            "notifications/subscriptions/acknowledged" => {}
            _ => return Err(RpcError::method_not_found(method)),
        }
        Ok(())
    }

    fn progress(
        &self,
        Progress {
            progress_token,
            progress,
            total,
            message,
        }: Progress,
    ) {
        let waiting = self.waiting.lock();
        let waiter = progress_token
            .as_u64()
            .and_then(|id| waiting.requests.get(&(id % ROUND)));
        if let Some(observer) =
            waiter.and_then(|waiter| waiter.audience.as_ref()?.observer.as_ref())
        {
            observer.progress(progress, total, message.as_deref());
        }
    }

    /// A line goes with the request that it is about. If that is unknown and the server has only
    /// one client, it goes with the newest request that wants it, or else to the session.
    fn log(
        &self,
        session: &Session,
        params: Params<'_>,
        during: Option<u64>,
    ) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        struct Entry {
            level: Severity,
        }
        let about = if self.must_attribute() {
            let is_host_asking = !self.waiting.lock().requests.is_empty();
            self.attribution.lock().logger(is_host_asking)
        } else {
            during
        };
        let (enclosure, level) = (
            &session.deployment.enclosure,
            params.parse::<Entry>()?.level,
        );
        let text = enclosure.secrets().redact(params.text());
        if !enclosure.log(Level::Debug, &text) || self.is_shared && about.is_none() {
            return Ok(());
        }
        let params: Members = serde_json::from_str(&text).map_err(RpcError::invalid_params)?;
        let is_wanted = session.handshake.get().is_some()
            && session.log_level.lock().is_none_or(|least| level >= least);
        let waiting = self.waiting.lock();
        let candidates = waiting
            .requests
            .iter()
            .rev()
            .filter(|(id, _)| about.is_none_or(|about| about == **id));
        let audience = candidates
            .filter_map(|(_, waiter)| waiter.audience.as_ref())
            .find(|audience| {
                if audience.is_stateless {
                    audience.log_level.is_some_and(|least| level >= least)
                } else {
                    is_wanted
                }
            });
        let outlet = audience
            .map(|audience| audience.outlet.clone())
            .or(session.peer.outlet().filter(|_| is_wanted));
        outlet
            .into_iter()
            .for_each(|outlet| outlet.hint("notifications/message", &params));
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    progress_token: Value,
    progress: f64,
    total: Option<f64>,
    message: Option<String>,
}

fn number(id: Option<Id>) -> Option<u64> {
    let Id::Number(id) = id? else { return None };
    id.try_into().ok()
}

fn dropped(session: &Session, method: &str, error: &RpcError) {
    if matches!(
        error.code,
        code::CAPABILITY_DENIED | code::FEATURE_SET_NOT_ENABLED
    ) {
        let denial =
            session
                .authority
                .permit()
                .deny(format!("send {method:.100}"), &error.message, None);
        session
            .deployment
            .enclosure
            .deny(Some(&session.subscriber), &denial);
    }
    // Servers ask for roots by themselves as they start, and do without.
    let level = if method == "roots/list" {
        Level::Debug
    } else {
        Level::Warning
    };
    session.deployment.enclosure.log(
        level,
        &format!("The server's {method:.100} failed: {}", error.message),
    );
}

//! A server's questions for the agent: sampling, elicitation and roots.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::oneshot;
use vivarium_protocol::{RpcError, code};

use super::{
    Members, Server,
    exchange::{Heard, ROUND},
    inbound::OpenRequest,
    member, question_rules,
    rounds::Question,
    set_member, unreadable,
};
use crate::{
    Session,
    session::{
        Outlet,
        ask::{MAX_ROUNDS, PATIENCE},
        flow::overloaded,
        request::Outcome,
    },
};

/// The client capability that a question needs.
pub(super) fn capability(method: &str) -> Option<&'static str> {
    match method {
        "sampling/createMessage" => Some("sampling"),
        "elicitation/create" => Some("elicitation"),
        "roots/list" => Some("roots"),
        _ => None,
    }
}

/// While one of these lives, the server's requests do not time out.
pub(super) struct Pause(Arc<Server>);

impl Pause {
    pub fn new(server: &Arc<Server>) -> Self {
        server.questions.send_modify(|open| *open += 1);
        Self(server.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.questions.send_modify(|open| *open -= 1);
    }
}

/// Tells the client to stop asking its user, if the server stops waiting first.
struct Withdrawal(Option<Outlet>, u64);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.0.iter().for_each(|outlet| {
            outlet.hint("notifications/cancelled", json!({"requestId": self.1}))
        });
    }
}

pub(super) fn gone() -> RpcError {
    RpcError::internal("The client gave no answer")
}

/// The members of an object within a result, which stay as they were written.
fn nested<T: DeserializeOwned + Default>(members: &Members, key: &str) -> Result<T, RpcError> {
    let Some(member) = members.get(key) else {
        return Ok(T::default());
    };
    serde_json::from_str(member.get())
        .map(Option::unwrap_or_default)
        .map_err(|cause| unreadable(key, &cause))
}

impl Server {
    /// A question goes with the request that it is `about`. If that is unknown and the server has
    /// only one client, it goes with the newest request that can be asked.
    pub async fn put(
        self: Arc<Self>,
        session: Arc<Session>,
        method: String,
        mut params: Members,
        about: Option<u64>,
    ) -> Outcome {
        let needed = capability(&method).ok_or_else(|| RpcError::method_not_found(&method))?;
        let unsupported = || {
            RpcError::new(
                code::METHOD_NOT_FOUND,
                format!("No client that supports {needed} is waiting"),
            )
        };
        if self.is_shared && about.is_none() {
            return Err(RpcError::new(
                code::METHOD_NOT_FOUND,
                "No client was asked: several stateless clients share this server, and it is not certain whose \
                 request the question is about. Give each client a `?subscriber=` name of its own, and make one such \
                 call at a time",
            ));
        }
        let chosen = self
            .waiting
            .lock()
            .requests
            .iter()
            .rev()
            .find_map(|(id, waiter)| {
                let audience = waiter
                    .audience
                    .as_ref()
                    .filter(|audience| audience.client[needed].is_object())?;
                let can_ask = !audience.is_stateless
                    || matches!(
                        waiter.method,
                        "tools/call" | "prompts/get" | "resources/read"
                    );
                (can_ask && about.is_none_or(|about| about == *id))
                    .then(|| (audience.clone(), waiter.heard.clone()))
            });
        session
            .deployment
            .enclosure
            .charge_event()
            .map_err(|reached| RpcError::new(code::OVERLOADED, reached))?;
        let (sender, answer) = oneshot::channel();
        let mut withdrawal = Withdrawal(None, 0);
        match chosen {
            Some((audience, heard)) if audience.is_stateless => {
                question_rules::check(&method, &params, &audience.client)?;
                heard
                    .send(Heard::Question(Question {
                        method,
                        params,
                        answer: sender,
                    }))
                    .ok();
            }
            chosen => {
                let handshake = session
                    .handshake
                    .get()
                    .filter(|handshake| handshake.client[needed].is_object());
                question_rules::check(
                    &method,
                    &params,
                    &handshake.ok_or_else(unsupported)?.client,
                )?;
                question_rules::add_page_id(&method, &mut params);
                let outlet = chosen
                    .map(|(audience, _)| audience.outlet)
                    .or_else(|| session.peer.outlet());
                let outlet = outlet.ok_or_else(unsupported)?;
                let id = session.peer.request(
                    outlet.room().await.ok_or_else(gone)?,
                    &method,
                    params,
                    move |answer| {
                        sender.send(answer.map(ToOwned::to_owned)).ok();
                    },
                );
                (withdrawal.0, withdrawal.1) = (Some(outlet), id);
            }
        }
        let _pause = Pause::new(&self);
        let answer =
            tokio::time::timeout(PATIENCE, session.input_ended.run_until_cancelled(answer)).await;
        let outcome = answer
            .ok()
            .flatten()
            .and_then(Result::ok)
            .ok_or_else(gone)?;
        withdrawal.0 = None;
        outcome
    }

    /// Gets the answers that a stateless server's result requires, and repeats the request with
    /// them.
    pub fn send_again(
        self: &Arc<Self>,
        session: &Arc<Session>,
        id: u64,
        required: Members,
        room: OpenRequest,
    ) {
        let next = id.saturating_add(ROUND);
        let (method, mut params, heard) = match self.waiting.lock().requests.get_mut(&(id % ROUND))
        {
            Some(waiter) if waiter.id == id => {
                waiter.id = next;
                (waiter.method, waiter.params.clone(), waiter.heard.clone())
            }
            _ => return,
        };
        let (server, session) = (self.clone(), session.clone());
        tokio::spawn(async move {
            let repeating = async {
                if next / ROUND > MAX_ROUNDS.into() {
                    return Err(RpcError::internal(format!(
                        "The server still had questions after {MAX_ROUNDS} rounds"
                    )));
                }
                let mut questions = Vec::new();
                for (key, question) in
                    nested::<BTreeMap<String, Members>>(&required, "inputRequests")?
                {
                    let method = member::<String>(&question, "method");
                    let method = method.ok_or_else(|| {
                        RpcError::internal("The server's question has no `method`")
                    })?;
                    questions.push((key, method, nested::<Members>(&question, "params")?));
                }
                let answers = try_join_all(questions.into_iter().map(|(key, method, params)| {
                    let asking =
                        server
                            .clone()
                            .put(session.clone(), method, params, Some(id % ROUND));
                    let account = &server.account;
                    async move {
                        let answer = asking.await?;
                        let held = account.reserve(answer.get().len()).map_err(overloaded)?;
                        Ok::<_, RpcError>(((key, answer), held))
                    }
                }));
                let (answers, _held): (Members, Vec<_>) = answers.await?.into_iter().unzip();
                set_member(&mut params, "inputResponses", answers);
                params.extend(
                    required
                        .get("requestState")
                        .map(|state| ("requestState".into(), state.clone())),
                );
                server.post(next, method, params).await
            };
            tokio::select! {
                Err(error) = repeating => server.settle(next, Err(error)),
                () = heard.closed() => {}
            }
            drop(room);
        });
    }
}

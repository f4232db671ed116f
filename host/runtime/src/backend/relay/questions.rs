//! A server's questions for the agent: sampling, elicitation and roots.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use vivarium_protocol::{Method, RpcError, code};

use super::{
    attachment::Attachment,
    inbound::RequestRoom,
    question_rules,
    requests::{Heard, NextRound, Question, ROUND, Requests},
};
use crate::{
    backend::rounds::{ANSWER_PATIENCE, MAX_ROUNDS},
    members::{Members, member, set_member, unreadable},
    session::{flow::overloaded, request::Outcome},
};

pub(super) fn no_answer() -> RpcError {
    RpcError::internal("The client gave no answer")
}

pub(super) struct Questions {
    attachment: Arc<Attachment>,
    requests: Arc<Requests>,
}

impl Questions {
    pub fn new(attachment: &Arc<Attachment>, requests: &Arc<Requests>) -> Arc<Self> {
        Arc::new(Self {
            attachment: attachment.clone(),
            requests: requests.clone(),
        })
    }

    /// A question goes with the request that it is `about`. If that is unknown and the server has
    /// only one client, it goes with the newest request that can be asked.
    pub async fn put(
        self: Arc<Self>,
        method: Method,
        mut params: Members,
        about: Option<u64>,
    ) -> Outcome {
        let Some(needed) = method.client_capability() else {
            return Err(RpcError::method_not_found(method.name()));
        };
        if self.requests.is_shared() && about.is_none() {
            return Err(RpcError::new(
                code::METHOD_NOT_FOUND,
                "No client was asked: several stateless clients share this server, and it is not \
                 certain whose request the question is about. Give each client a `?subscriber=` \
                 name of its own, and make one such call at a time",
            ));
        }
        let agent = self.attachment.binding().agent.clone();
        let chosen = self.requests.to_ask(about, needed);
        self.attachment
            .context()
            .sandbox
            .charge_event()
            .map_err(overloaded)?;

        let (sender, answer) = oneshot::channel();
        let open = match chosen {
            Some((audience, heard)) if audience.is_stateless => {
                question_rules::check(method, &params, &audience.client)?;
                let _ = heard.send(Heard::Question(Question {
                    method,
                    params,
                    answer: sender,
                }));
                None
            }
            chosen => {
                let unsupported = || {
                    let message = format!("No client that supports {needed} is waiting");
                    RpcError::new(code::METHOD_NOT_FOUND, message)
                };
                let client = agent.handshake().map(|handshake| &handshake.client);
                let client = client.filter(|client| client[needed].is_object());
                question_rules::check(method, &params, client.ok_or_else(unsupported)?)?;
                question_rules::add_page_id(method, &mut params);
                let peer = &agent.peer;
                let outlet = chosen.map(|(audience, _)| audience.outlet);
                let outlet = outlet.or_else(|| peer.outlet()).ok_or_else(unsupported)?;
                let slot = outlet.reserve().await.ok_or_else(no_answer)?;
                let id = peer.request(slot, method, params, |answer| {
                    let _ = sender.send(answer.map(ToOwned::to_owned));
                });
                Some(outlet.cancel_on_drop(id))
            }
        };
        let _pause = self.requests.pause();
        let waiting = agent.input_ended.run_until_cancelled(answer);
        let Ok(Some(Ok(outcome))) = tokio::time::timeout(ANSWER_PATIENCE, waiting).await else {
            return Err(no_answer());
        };
        if let Some(open) = open {
            open.answered();
        }
        outcome
    }

    /// Gets the answers that a stateless server's result requires, and repeats the request with
    /// them.
    pub fn answer_and_repeat(self: &Arc<Self>, id: u64, required: Members, room: RequestRoom) {
        let Some(next) = self.requests.next_round(id) else {
            return;
        };
        let (this, id, heard) = (self.clone(), next.id, next.heard.clone());
        tokio::spawn(async move {
            tokio::select! {
                Err(error) = this.repeat(next, &required) => this.requests.settle(id, Err(error)),
                () = heard.closed() => {}
            }
            drop(room);
        });
    }

    async fn repeat(
        self: &Arc<Self>,
        mut next: NextRound,
        required: &Members,
    ) -> Result<(), RpcError> {
        if next.id / ROUND > MAX_ROUNDS.into() {
            return Err(RpcError::internal(format!(
                "The server still had questions after {MAX_ROUNDS} rounds"
            )));
        }
        let mut asking = Vec::new();
        for (key, question) in nested::<BTreeMap<String, Members>>(required, "inputRequests")? {
            let name = member::<String>(&question, "method")
                .ok_or_else(|| RpcError::internal("The server's question has no `method`"))?;
            let method = Method::parse(&name).ok_or_else(|| RpcError::method_not_found(&name))?;
            let params = nested(&question, "params")?;
            let answer = self.clone().put(method, params, Some(next.id % ROUND));
            asking.push(async move {
                let answer = answer.await?;
                let held = self
                    .attachment
                    .context()
                    .account()
                    .reserve(answer.get().len());
                Ok::<_, RpcError>(((key, answer), held.map_err(overloaded)?))
            });
        }
        let (answers, _held): (Members, Vec<_>) = try_join_all(asking).await?.into_iter().unzip();
        set_member(&mut next.params, "inputResponses", answers);
        if let Some(state) = required.get("requestState") {
            next.params.insert("requestState".into(), state.clone());
        }
        self.requests.write(next.id, next.method, next.params).await
    }
}

/// Reads the members of an object within a result, which stay as they were written.
fn nested<T: DeserializeOwned + Default>(members: &Members, key: &str) -> Result<T, RpcError> {
    let Some(member) = members.get(key) else {
        return Ok(T::default());
    };
    serde_json::from_str(member.get())
        .map(Option::unwrap_or_default)
        .map_err(|cause| unreadable(key, &cause))
}

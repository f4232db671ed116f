//! Getting the answers to a call's questions, and running it again with them.
//!
//! Before 2026-07-28 the host sends requests and waits. Since then it returns the questions with a
//! sealed state, and the client repeats its request. In a task, the questions wait in its record.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt as _, future::join_all};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use vivarium_policy::Name;
use vivarium_protocol::{
    Digest, RpcError, json::Object, jsonrpc::Params, mcpl::Capability, object,
};
use vivarium_sandbox::{
    Answered, CallId, ErrorKind, Failure, Held, Question, Respondent, Stop, Weigh as _,
};

use super::{proxy::Members, request::Request, request_state::RequestState};
use crate::{
    dispatch::{CallError, Order},
    schema::Schema,
    witness::Audited,
};

pub(super) const MAX_ROUNDS: u32 = 16;
/// How long a person gets to answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3600);

pub(super) enum Asked<T> {
    Done(T),
    InputRequired(Object),
}

/// What a stateless request brings from its earlier rounds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Inquiry {
    #[serde(skip)]
    method: &'static str,
    /// Enough of the request to find, only if it comes to that, what it is about.
    #[serde(skip)]
    params: String,
    pub input_responses: BTreeMap<String, Object>,
    pub request_state: Option<String>,
}

impl Inquiry {
    pub fn new(
        request: &Request,
        method: &'static str,
        params: Params<'_>,
    ) -> Result<Self, RpcError> {
        let Self {
            input_responses,
            request_state,
            ..
        } = if request.edge.revision.is_stateless() {
            params.parse()?
        } else {
            Self::default()
        };
        Ok(Self {
            input_responses,
            request_state,
            ..Self::first(request, method, params)
        })
    }

    /// For a request that is known to bring nothing.
    pub fn first(request: &Request, method: &'static str, params: Params<'_>) -> Self {
        let params = if request.edge.revision.is_stateless() {
            params.text().into()
        } else {
            String::new()
        };
        Self {
            method,
            params,
            ..Self::default()
        }
    }

    /// Names the request and who makes it, the same in every round.
    pub fn subject(&self, request: &Request) -> Digest {
        let params: Members = serde_json::from_str(&self.params).unwrap_or_default();
        // A member that no value can hold counts by its text, or all requests that have one would
        // be the same.
        let read = |key: &str| {
            let text = params.get(key).map_or("null", |member| member.get());
            serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))
        };
        let arguments = Some(read("arguments"))
            .filter(|arguments| !arguments.is_null())
            .unwrap_or(json!({}));
        let mut subject = json!([
            request.session.subscriber.identity,
            self.method,
            read("name"),
            read("uri"),
            arguments
        ]);
        subject.sort_all_objects();
        Digest::of(subject.to_string().as_bytes())
    }
}

impl Request {
    /// Runs a call that may ask questions.
    pub async fn converse<E: Audited>(
        &self,
        mut inquiry: Inquiry,
        capability: Option<Capability>,
        feature_set: Option<&Name>,
        entry: Arc<E>,
        check: impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<Asked<E::Output>, CallError> {
        let deployment = &self.session.deployment;
        let mut state = match &inquiry.request_state {
            Some(sealed) => Box::pin(RequestState::open(
                deployment,
                sealed,
                inquiry.subject(self),
            ))
            .await
            .map_err(CallError::Rejected)?,
            None => RequestState::new(CallId::fresh()),
        };
        for (name, answer) in std::mem::take(&mut inquiry.input_responses) {
            // With a state, only what it asked counts.
            let question = state.open.remove(&name);
            if question.is_some() || inquiry.request_state.is_none() {
                state.answers.insert(
                    name,
                    Answered {
                        question,
                        answer: Ok(answer),
                    },
                );
            }
        }

        // Counts the answers so far towards the tenant's `memory`.
        let kept = Mutex::default();
        loop {
            let (edge, capabilities) = (self.edge.clone(), self.client.clone());
            let respondent = Some(Arc::new(Respondent {
                edge,
                capabilities,
                answers: state.answers.clone(),
                validate,
            }));
            let order = Order {
                id: state.call,
                respondent,
                ..self.order(capability, feature_set)
            };
            let questions = match deployment.call_checked(&order, &entry, &check).await {
                Err(CallError::Unanswered(questions)) => questions,
                other => return other.map(Asked::Done),
            };
            let _held = deployment
                .account()
                .hold_message(2 * questions.weight())
                .map_err(CallError::Overloaded)?;
            state.rounds += 1;
            if state.rounds > MAX_ROUNDS {
                return Err(CallError::Failed(Failure::new(
                    ErrorKind::Limit,
                    format!("The call still had questions after {MAX_ROUNDS} rounds"),
                )));
            }
            let task = || self.task.as_ref().filter(|task| task.is_wanted());
            if self.edge.revision.is_stateless() && task().is_none() {
                let required =
                    Box::pin(self.input_required(&mut state, &questions, inquiry.subject(self)))
                        .await?;
                // Sealing may wait for the store, and a call that became a task meanwhile cannot
                // end this way.
                if task().is_none() {
                    return Ok(Asked::InputRequired(required));
                }
            }
            let answers = async {
                match task() {
                    Some(task) => {
                        let answers = task.ask(deployment, state.rounds, &questions).await;
                        answers
                            .into_iter()
                            .map(|answer| self.keep(answer, &kept))
                            .collect()
                    }
                    None => {
                        join_all(questions.iter().map(|question| {
                            self.put(question).map(|answer| self.keep(answer, &kept))
                        }))
                        .await
                    }
                }
            };
            let answers = Box::pin(self.wait_for(answers)).await?;
            let answered = questions.into_iter().zip(answers);
            state.answers.extend(answered.map(|(question, answer)| {
                (
                    question.name,
                    Answered {
                        question: Some(question.digest),
                        answer,
                    },
                )
            }));
        }
    }

    /// An answer for which the tenant has no memory becomes an error that says so. Each round
    /// copies those that are kept.
    fn keep(
        &self,
        answer: Result<Object, String>,
        kept: &Mutex<Vec<Held>>,
    ) -> Result<Object, String> {
        let weight = answer
            .as_ref()
            .map_or_else(|error| error.weight(), |answer| answer.weight());
        let held = self
            .session
            .deployment
            .account()
            .reserve(2 * weight)
            .map_err(|reached| reached.to_string())?;
        kept.lock().push(held);
        answer
    }

    async fn input_required(
        &self,
        state: &mut RequestState,
        questions: &[Question],
        subject: Digest,
    ) -> Result<Object, CallError> {
        state.open = questions
            .iter()
            .map(|question| (question.name.clone(), question.digest.clone()))
            .collect();
        let requests: Object = questions
            .iter()
            .map(|question| (question.name.clone(), input_request(question)))
            .collect();
        let sealed = state
            .seal(&self.session.deployment, subject)
            .await
            .map_err(CallError::Rejected)?;
        Ok(
            object! { "resultType": "input_required", "inputRequests": requests, "requestState": sealed },
        )
    }

    /// Sends a question as a request, beside the one that caused it.
    async fn put(&self, question: &Question) -> Result<Object, String> {
        if let Some(rehearsal) = self.session.deployment.rehearsal.get() {
            return rehearsal.answer(question);
        }
        let gone = || "it has gone".to_owned();
        let (sender, answer) = oneshot::channel();
        let id = self.session.peer.request(
            self.outlet.room().await.ok_or_else(gone)?,
            question.method,
            &question.params,
            move |answer| {
                let answer = answer.map_err(|error| error.message).and_then(|result| {
                    serde_json::from_str(result.get()).map_err(|error| error.to_string())
                });
                sender.send(answer).ok();
            },
        );
        let withdraw = Withdrawal { request: self, id };
        let answer = self.session.input_ended.run_until_cancelled(answer).await;
        std::mem::forget(withdraw);
        answer.and_then(Result::ok).ok_or_else(gone)?
    }

    async fn wait_for<T>(&self, answers: impl Future<Output = T>) -> Result<T, CallError> {
        tokio::select! {
            answers = answers => Ok(answers),
            () = self.cancel.cancelled() => Err(Stop::Cancelled.into()),
            () = self.session.deployment.draining.cancelled() => Err(Stop::Shutdown.into()),
            () = tokio::time::sleep(PATIENCE) => Err(CallError::Failed(Failure::new(ErrorKind::Unavailable, "Nobody answered within an hour"))),
        }
    }
}

/// Tells the client to stop asking its user, if the call ends first.
struct Withdrawal<'a> {
    request: &'a Request,
    id: u64,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.request
            .outlet
            .hint("notifications/cancelled", json!({"requestId": self.id}));
    }
}

pub(super) fn input_request(question: &Question) -> Value {
    json!({"method": question.method, "params": question.params})
}

fn validate(schema: &Value, content: &Value) -> Result<(), String> {
    Schema::new(schema.clone())
        .check(content)
        .map_err(|mismatch| mismatch.to_string())
}

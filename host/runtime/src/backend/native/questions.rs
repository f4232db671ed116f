//! Getting the answers to a call's questions, and running it again with them.
//!
//! Before 2026-07-28 the host sends requests and waits. Since then it returns the questions with a
//! sealed state, and the client repeats its request. In a task, the questions wait in its record.

use std::sync::Arc;

use futures_util::{FutureExt as _, future::join_all};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use vivarium_policy::Name;
use vivarium_protocol::{Digest, Method, json::Object, object};
use vivarium_quota::{Held, Weigh as _};
use vivarium_sandbox::{Answered, CallId, ErrorKind, Failure, Question, Respondent, Stop};

use super::{NativeRequest, request_state::RequestState};
use crate::{
    audit::Audited,
    backend::rounds::{ANSWER_PATIENCE, MAX_ROUNDS, Round},
    deployment::calls::{CallError, CallOptions},
    schema::Schema,
    session::tasks::{Task, input_request},
};

/// An answer, or the reason why there is none.
type Reply = Result<Object, String>;

pub(super) enum Asked<T> {
    Done(T),
    /// The result that has a stateless client answer the questions and repeat its request.
    InputRequired(Object),
}

impl NativeRequest {
    /// Runs a call that may ask questions. The rare waits are boxed, so that a call which asks
    /// nothing does not carry their state.
    pub async fn converse<E: Audited>(
        &self,
        mut round: Round,
        feature_set: Option<&Name>,
        entry: Arc<E>,
        check: impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<Asked<E::Output>, CallError> {
        let scope = &self.context().scope;
        let mut state = match &round.request_state {
            Some(sealed) => Box::pin(RequestState::open(scope, sealed, self.subject(&round)))
                .await
                .map_err(CallError::Rejected)?,
            None => RequestState::new(CallId::fresh()),
        };
        for (name, answer) in std::mem::take(&mut round.input_responses) {
            // If there is a state, only the answers to its questions count.
            let question = state.open.remove(&name);
            if question.is_some() || round.request_state.is_none() {
                let answer = Ok(answer);
                state.answers.insert(name, Answered { question, answer });
            }
        }
        // These count the answers so far towards the tenant's `memory`.
        let kept = Mutex::default();
        loop {
            let respondent = Respondent {
                edge: self.edge.clone(),
                capabilities: self.client.clone(),
                answers: state.answers.clone(),
                validate,
            };
            let options = CallOptions {
                id: state.call,
                respondent: Some(Arc::new(respondent)),
                ..self.options(feature_set)
            };
            let questions = match self
                .dispatcher()
                .call_checked(&options, &entry, &check)
                .await
            {
                Err(CallError::Unanswered(questions)) => questions,
                other => return other.map(Asked::Done),
            };
            let held = self
                .context()
                .account()
                .hold_message(2 * questions.weight());
            let _held = held.map_err(CallError::Overloaded)?;
            state.rounds += 1;
            if state.rounds > MAX_ROUNDS {
                let message = format!("The call still had questions after {MAX_ROUNDS} rounds");
                return Err(CallError::Failed(Failure::new(ErrorKind::Limit, message)));
            }
            if self.is_stateless() && self.wanted_task().is_none() {
                let required =
                    Box::pin(self.input_required(&mut state, &questions, &round)).await?;
                // Sealing may wait for the store, and a call that became a task meanwhile cannot
                // end this way.
                if self.wanted_task().is_none() {
                    return Ok(Asked::InputRequired(required));
                }
            }
            let replies = Box::pin(self.ask(state.rounds, &questions, &kept)).await?;
            for (Question { name, digest, .. }, answer) in questions.into_iter().zip(replies) {
                let question = Some(digest);
                state.answers.insert(name, Answered { question, answer });
            }
        }
    }

    fn subject(&self, round: &Round) -> Digest {
        round.subject(&self.guard().subscriber().identity, self.method)
    }

    fn wanted_task(&self) -> Option<&Task> {
        self.task.as_deref().filter(|task| task.is_wanted())
    }

    async fn input_required(
        &self,
        state: &mut RequestState,
        questions: &[Question],
        round: &Round,
    ) -> Result<Object, CallError> {
        let mut requests = Object::new();
        state.open.clear();
        for question in questions {
            let name = &question.name;
            state.open.insert(name.clone(), question.digest.clone());
            requests.insert(name.clone(), input_request(question));
        }
        let sealed = state.seal(&self.context().scope, self.subject(round)).await;
        Ok(object! {
            "resultType": "input_required",
            "inputRequests": requests,
            "requestState": sealed.map_err(CallError::Rejected)?,
        })
    }

    /// Waits for the replies to one round of questions.
    async fn ask(
        &self,
        round: u32,
        questions: &[Question],
        kept: &Mutex<Vec<Held>>,
    ) -> Result<Vec<Reply>, CallError> {
        let keep = |reply| self.keep(reply, kept);
        let replies = async {
            match self.wanted_task() {
                Some(task) => task
                    .ask(round, questions)
                    .await
                    .into_iter()
                    .map(keep)
                    .collect(),
                None => join_all(questions.iter().map(|it| self.put(it).map(keep))).await,
            }
        };
        tokio::select! {
            replies = replies => Ok(replies),
            () = self.cancel.cancelled() => Err(Stop::Cancelled.into()),
            () = self.context().shutdown.draining.cancelled() => Err(Stop::Shutdown.into()),
            () = tokio::time::sleep(ANSWER_PATIENCE) => {
                let message = "Nobody answered within an hour";
                Err(CallError::Failed(Failure::new(ErrorKind::Unavailable, message)))
            }
        }
    }

    /// An answer for which the tenant has no memory becomes an error that says so. Each round
    /// copies those that are kept.
    fn keep(&self, reply: Reply, kept: &Mutex<Vec<Held>>) -> Reply {
        let weight = match &reply {
            Ok(answer) => answer.weight(),
            Err(why) => why.weight(),
        };
        let held = self.context().account().reserve(2 * weight);
        kept.lock()
            .push(held.map_err(|reached| reached.to_string())?);
        reply
    }

    /// Sends a question as a request, beside the one that caused it.
    async fn put(&self, question: &Question) -> Reply {
        let gone = || "it has gone".to_owned();
        let method = Method::parse(question.method).ok_or("MCP has no such question")?;
        let slot = self.outlet.reserve().await.ok_or_else(gone)?;
        let slot = slot.for_question(&question.name);
        let (agent, (sender, reply)) = (&self.binding.agent, oneshot::channel());
        let id = agent
            .peer
            .request(slot, method, &question.params, |answer| {
                let reply = match answer {
                    Ok(result) => serde_json::from_str(result.get()).map_err(|it| it.to_string()),
                    Err(error) => Err(error.message),
                };
                let _ = sender.send(reply);
            });
        let open = self.outlet.cancel_on_drop(id);
        let reply = agent.input_ended.run_until_cancelled(reply).await;
        open.answered();
        reply.and_then(Result::ok).ok_or_else(gone)?
    }
}

fn validate(schema: &Value, content: &Value) -> Result<(), String> {
    Schema::new(schema.clone())
        .check(content)
        .map_err(|mismatch| mismatch.to_string())
}

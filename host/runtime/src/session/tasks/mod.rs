//! MCP's tasks extension: a tool call that goes on after its request has been answered.

mod methods;
mod record;

use std::{sync::Arc, time::Duration};

use record::{Record, Status};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use vivarium_policy::Limit;
use vivarium_protocol::{RpcError, code, envelope, json::Object};
use vivarium_sandbox::Question;
use vivarium_store::{Lease, Take};

use super::{
    ask::input_request,
    request::{Outcome, Request, raw, store_failure},
};
use crate::{Deployment, background::SLOW_POLL};

/// A call that lasts this long becomes a task without asking to.
const LONG: Duration = Duration::from_secs(5);

/// A call that may become a task.
pub(super) struct Task {
    id: String,
    wanted: CancellationToken,
    created: CancellationToken,
}

impl Task {
    pub fn new(deployment: &Deployment) -> Self {
        Self {
            id: Record::new_id(&deployment.scope),
            wanted: CancellationToken::new(),
            created: CancellationToken::new(),
        }
    }

    pub fn want(&self) {
        self.wanted.cancel();
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.is_cancelled()
    }

    /// Puts questions in the record, and waits for all their answers.
    pub async fn ask(
        &self,
        deployment: &Deployment,
        round: u32,
        questions: &[Question],
    ) -> Vec<Result<Object, String>> {
        self.created.cancelled().await;
        // A key may be used only once in a task's life.
        let key = |question: &Question| format!("{round}-{}", question.name);
        let open: Object = questions
            .iter()
            .map(|question| (key(question), input_request(question)))
            .collect();
        let asking = |status: &mut Status| {
            if *status != Status::Cancelling {
                *status = Status::Asking {
                    open: open.clone(),
                    answers: Default::default(),
                };
            }
        };
        let mut answers = match Record::change(&deployment.scope, &self.id, asking).await {
            Err(error) => return vec![Err(store_failure(error).message); questions.len()],
            Ok(None) => return vec![Err("the task has no record".into()); questions.len()],
            Ok(Some(_)) => self.until(deployment, |status| match status {
                Status::Asking { open, answers } if open.is_empty() => Some(answers),
                _ => None,
            }),
        }
        .await;
        questions
            .iter()
            .map(|question| {
                answers
                    .remove(&key(question))
                    .ok_or_else(|| "no answer came".into())
            })
            .collect()
    }

    async fn until<T>(&self, deployment: &Deployment, found: impl Fn(Status) -> Option<T>) -> T {
        let mut changes = deployment.scope.changes();
        loop {
            if let Ok(record) = Record::read(&deployment.scope, &self.id).await
                && let Some(found) = found(record.map_or(Status::Cancelled, |record| record.status))
            {
                return found;
            }
            tokio::time::timeout(SLOW_POLL, changes.changed())
                .await
                .ok();
        }
    }

    async fn create(
        &self,
        deployment: &Deployment,
        owner: &str,
    ) -> vivarium_store::Result<(Lease, Record)> {
        let scope = &deployment.scope;
        let lease = scope
            .acquire(&Record::lease(&self.id), Take::Over)
            .await?
            .ok_or(vivarium_store::Error::Fenced)?;
        let record = Record::create(scope, &self.id, owner)
            .await
            .inspect_err(|_| scope.release(&lease))?;
        self.created.cancel();
        Ok((lease, record))
    }

    /// Sees the call to its end, stopping it if an agent asks, and records how it went.
    async fn finish(
        &self,
        deployment: &Deployment,
        lease: Lease,
        cancel: &CancellationToken,
        mut call: impl Future<Output = Outcome> + Unpin,
    ) {
        let outcome = tokio::select! {
            outcome = &mut call => outcome,
            () = self.until(deployment, |status| (status == Status::Cancelling || status.has_ended()).then_some(())) => {
                cancel.cancel();
                call.await
            }
        };
        let ended = match outcome.and_then(|result| {
            vivarium_protocol::json::read_exactly::<Value>(result.get()).map_err(RpcError::internal)
        }) {
            Ok(mut result) => {
                result["resultType"] = "complete".into();
                Status::Completed(result)
            }
            Err(_) if cancel.is_cancelled() => Status::Cancelled,
            Err(error) => Status::Failed(envelope::restate(error)),
        };
        if let Err(error) = Record::change(&deployment.scope, &self.id, |status| {
            status.clone_from(&ended)
        })
        .await
        {
            let failed = Status::Failed(RpcError::internal(format!(
                "The call ended, but its result cannot be kept: {}",
                store_failure(error).message
            )));
            Record::change(&deployment.scope, &self.id, |status| {
                status.clone_from(&failed)
            })
            .await
            .ok();
        }
        deployment.scope.release(&lease);
    }
}

impl Request {
    /// Answers with the call's own result, or with a task if the call asks for one or lasts long.
    pub async fn or_task(
        self: Arc<Self>,
        task: Arc<Task>,
        call: impl Future<Output = Outcome> + Send + 'static,
    ) -> Outcome {
        let deployment = self.session.deployment.clone();
        let full = |_| {
            RpcError::new(
                code::OVERLOADED,
                deployment.limits().reached(Limit::QueuedCalls),
            )
        };
        let counted = (
            deployment
                .task_places
                .clone()
                .try_acquire_owned()
                .map_err(full)?,
            deployment.calls.token(),
        );
        let mut call = Box::pin(call);
        let long = async {
            deployment.loaded().await.ok();
            tokio::time::sleep(LONG).await;
        };
        let mut early = tokio::select! {
            biased;
            outcome = &mut call => Some(outcome),
            () = task.wanted.cancelled() => None,
            () = long => None,
        };
        if let Some(outcome) = early.take_if(|_| !task.is_wanted()) {
            return outcome;
        }
        task.want();
        // The call goes on meanwhile, in a task of its own, since it may hold a lock or a ticket.
        let running = tokio::spawn(async move {
            if let Some(outcome) = early {
                outcome
            } else {
                call.await
            }
        });
        let running = Box::pin(async { running.await.map_err(RpcError::internal)? });
        let (lease, record) = match task
            .create(&deployment, &self.session.subscriber.identity)
            .await
        {
            Ok(created) => created,
            // With no record to put questions in, they fail; the request itself carries the result.
            Err(_) => {
                task.created.cancel();
                return running.await;
            }
        };
        tokio::spawn(async move {
            task.finish(&deployment, lease, &self.cancel, running).await;
            drop(counted);
        });
        let mut result = record.show();
        result.insert("resultType".into(), "task".into());
        raw(result)
    }
}

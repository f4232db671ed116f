//! MCP's tasks extension: a tool call that goes on after its request has been answered.

mod methods;
mod record;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use vivarium_policy::Limit;
use vivarium_protocol::{
    RpcError, envelope,
    json::{Object, read_exactly},
};
use vivarium_sandbox::Question;
use vivarium_store::{ChangeTopic, Lease, Scope, SubscriberId, Take};

pub(super) use self::methods::answer;
use self::record::{Record, Status};
use super::{
    flow::overloaded,
    request::{Outcome, raw, store_failure},
};
use crate::{Deployment, backoff::SLOW_POLL};

/// A call that lasts this long becomes a task without asking to.
const LONG: Duration = Duration::from_secs(5);

pub(crate) fn unknown_task() -> RpcError {
    RpcError::invalid_params("There is no such task; it may have expired")
}

/// A question as it stands in `inputRequests`.
pub(crate) fn input_request(question: &Question) -> Value {
    json!({"method": question.method, "params": question.params})
}

/// A call that may become a task.
pub(crate) struct Task {
    scope: Scope,
    id: String,
    wanted: CancellationToken,
    created: CancellationToken,
}

impl Task {
    pub fn new(scope: &Scope) -> Arc<Self> {
        Arc::new(Self {
            scope: scope.clone(),
            id: Record::new_id(scope),
            wanted: CancellationToken::new(),
            created: CancellationToken::new(),
        })
    }

    pub fn want(&self) {
        self.wanted.cancel();
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.is_cancelled()
    }

    /// Gives the call's own result, or a task if the call asks for one or lasts long. `cancel`
    /// stops the call.
    pub async fn run(
        self: Arc<Self>,
        deployment: Arc<Deployment>,
        owner: Arc<SubscriberId>,
        cancel: CancellationToken,
        call: impl Future<Output = Outcome> + Send + 'static,
    ) -> Outcome {
        let Ok(slot) = deployment.task_slots.clone().try_acquire_owned() else {
            return Err(overloaded(deployment.limits().reached(Limit::QueuedCalls)));
        };
        let counted = deployment.context.shutdown.count_call();
        let mut call = Box::pin(call);
        let long = async {
            let _ = deployment.loaded().await;
            tokio::time::sleep(LONG).await;
        };
        let mut early = tokio::select! {
            biased;
            outcome = &mut call => Some(outcome),
            () = self.wanted.cancelled() => None,
            () = long => None,
        };
        if let Some(outcome) = early.take_if(|_| !self.is_wanted()) {
            return outcome;
        }
        self.want();

        // The call goes on while the record is written, since it may hold a lock or a ticket.
        let running = tokio::spawn(async move {
            match early {
                Some(outcome) => outcome,
                None => call.await,
            }
        });
        let running = Box::pin(async { running.await.map_err(RpcError::internal)? });
        let created = self.create(&owner.identity).await;
        self.created.cancel();
        // With no record to put questions in, they fail, and the request carries the result.
        let Ok((lease, record)) = created else {
            return running.await;
        };
        tokio::spawn(async move {
            self.finish(&cancel, running).await;
            self.scope.release(&lease);
            drop((slot, counted));
        });
        let mut result = record.show();
        result.insert("resultType".into(), "task".into());
        raw(result)
    }

    /// Puts questions in the record, and waits for all their answers.
    pub async fn ask(&self, round: u32, questions: &[Question]) -> Vec<Result<Object, String>> {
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
        match Record::change(&self.scope, &self.id, asking).await {
            Err(error) => return vec![Err(store_failure(error).message); questions.len()],
            Ok(None) => return vec![Err("the task has no record".into()); questions.len()],
            Ok(Some(_)) => {}
        }
        let all_answered = |status| match status {
            Status::Asking { open, answers } if open.is_empty() => Some(answers),
            _ => None,
        };
        let mut answers = self.until(all_answered).await;
        let answer = |question| {
            let answer = answers.remove(&key(question));
            answer.ok_or_else(|| "no answer came".into())
        };
        questions.iter().map(answer).collect()
    }

    /// Waits until `found` makes something of the task's status.
    async fn until<T>(&self, found: impl Fn(Status) -> Option<T>) -> T {
        let mut changes = self.scope.changes(&[ChangeTopic::Tasks]);
        loop {
            if let Ok(record) = Record::read(&self.scope, &self.id).await
                && let Some(found) = found(record.map_or(Status::Cancelled, |record| record.status))
            {
                return found;
            }
            let _ = tokio::time::timeout(SLOW_POLL, changes.changed()).await;
        }
    }

    async fn create(&self, owner: &str) -> vivarium_store::Result<(Lease, Record)> {
        let scope = &self.scope;
        let lease = scope.acquire(&Record::lease(&self.id), Take::Over).await?;
        let lease = lease.ok_or(vivarium_store::Error::Fenced)?;
        let record = Record::create(scope, &self.id, owner).await;
        let record = record.inspect_err(|_| scope.release(&lease))?;
        Ok((lease, record))
    }

    /// Sees the call to its end, stopping it if an agent asks, and records how it went.
    async fn finish(
        &self,
        cancel: &CancellationToken,
        mut call: impl Future<Output = Outcome> + Unpin,
    ) {
        let unwanted = |status: Status| {
            let is_unwanted = status == Status::Cancelling || status.has_ended();
            is_unwanted.then_some(())
        };
        let outcome = tokio::select! {
            outcome = &mut call => outcome,
            () = self.until(unwanted) => {
                cancel.cancel();
                call.await
            }
        };
        let result =
            outcome.and_then(|it| read_exactly::<Value>(it.get()).map_err(RpcError::internal));
        let ended = match result {
            Ok(mut result) => {
                result["resultType"] = "complete".into();
                Status::Completed(result)
            }
            Err(_) if cancel.is_cancelled() => Status::Cancelled,
            Err(error) => Status::Failed(envelope::restate(error)),
        };
        if let Err(error) = self.set_status(ended).await {
            let failed = Status::Failed(RpcError::internal(format!(
                "The call ended, but its result cannot be kept: {}",
                store_failure(error).message
            )));
            let _ = self.set_status(failed).await;
        }
    }

    async fn set_status(&self, new: Status) -> vivarium_store::Result<()> {
        Record::change(&self.scope, &self.id, |status| status.clone_from(&new)).await?;
        Ok(())
    }
}

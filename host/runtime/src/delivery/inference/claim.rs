//! One stored request, from asking the agent to the commit of the call that takes the answer.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use vivarium_policy::Name;
use vivarium_protocol::{Method, RpcError, json::Object};
use vivarium_quota::Held;
use vivarium_sandbox::{
    ErrorKind, Failure, InferenceJob,
    exports::{InferencePart, InferenceResult},
};
use vivarium_store::{Job, Result};

use super::{Inference, LeaseGuard, Stream};
use crate::{
    background::CommitTerms,
    backoff::{LEASE_POLL, SLOW_POLL, backoff},
    deployment::calls::CallError,
    session::guard::{may_infer, require_method},
};

const PATIENCE: Duration = Duration::from_secs(600);
/// Asking again would cost another inference, so a failing handler gets the same answer this often.
const HANDLER_ATTEMPTS: u32 = 3;

/// A stored request that this session alone is working on.
pub(super) struct Claim {
    inference: Arc<Inference>,
    job: Job,
    lease: LeaseGuard,
    _memory: Held,
}

enum Asked {
    /// The request was not sent, or the session ended, so it stays for another.
    Not,
    Silence,
    Answered(Result<Object, RpcError>),
}

impl Claim {
    pub fn new(inference: Arc<Inference>, job: Job, lease: LeaseGuard, memory: Held) -> Self {
        Self {
            inference,
            job,
            lease,
            _memory: memory,
        }
    }

    pub fn id(&self) -> i64 {
        self.job.id
    }

    pub async fn run(self) -> i64 {
        if let Err(error) = self.settle().await {
            self.inference.context.warn(format_args!(
                "An inference request is waiting for the store: {error}"
            ));
            sleep(LEASE_POLL).await;
        }
        self.job.id
    }

    async fn settle(&self) -> Result<()> {
        let context = &self.inference.context;
        // Whoever held the lease before may have finished the request since it was read.
        if !context.scope.job_exists(self.job.id).await? {
            return Ok(());
        }
        let Ok(request) = serde_json::from_slice::<InferenceJob>(&self.job.body) else {
            return self.abandon().await;
        };
        let unavailable = |why: &str| {
            let message = format!("Inference is unavailable: {why}");
            Failure::new(ErrorKind::Unavailable, message)
        };
        let outcome = match self.ask(&request).await {
            Asked::Not => return Ok(()),
            Asked::Answered(Err(error)) if error.is_transient() => {
                let pause = backoff(self.job.attempts);
                return context.scope.postpone(&self.job, pause).await;
            }
            Asked::Answered(answer) => answer.map_err(|error| unavailable(&error.message)),
            Asked::Silence => Err(unavailable("the agent did not answer")),
        };

        let mut failures = 0;
        while failures < HANDLER_ATTEMPTS {
            let pause = backoff(failures);
            let part = InferencePart::Done(outcome.clone());
            match self.call(&request, &request.handler, part).await {
                Ok(()) => return Ok(()),
                // The grant went while the agent was thinking, so the request waits for the next.
                Err(CallError::Denied(_)) if self.is_withdrawn() => return Ok(()),
                // The request is no longer this session's to drop.
                Err(CallError::Fenced) => return Ok(()),
                // A full queue is not the handler's failure.
                Err(CallError::Overloaded(_)) => {}
                Err(error) => {
                    failures += 1;
                    self.report(&request.handler, &error);
                }
            }
            let draining = &context.shutdown.draining;
            if draining.run_until_cancelled(sleep(pause)).await.is_none() {
                return Ok(());
            }
        }
        self.abandon().await
    }

    fn is_withdrawn(&self) -> bool {
        let Inference { agent, guard, .. } = &*self.inference;
        agent.closed.is_cancelled() || !may_infer(&guard.permit(), &self.job.feature_set)
    }

    async fn ask(&self, request: &InferenceJob) -> Asked {
        let Inference {
            context,
            agent,
            guard,
            streams,
            ..
        } = &*self.inference;
        let Ok(feature_set) = self.job.feature_set.parse::<Name>() else {
            return Asked::Not;
        };
        let clearing = guard.clear(Method::RequestInference, Some(&feature_set));
        let cleared = agent
            .closed
            .run_until_cancelled(timeout(SLOW_POLL, clearing));
        let Some(Ok(cleared)) = cleared.await else {
            return Asked::Not;
        };
        let is_draining = context.shutdown.draining.is_cancelled();
        let Some(slot) = cleared.ok().filter(|_| !is_draining) else {
            sleep(LEASE_POLL).await;
            return Asked::Not;
        };

        let may_stream = require_method(slot.permit(), Method::InferenceChunk).is_ok();
        let chunk_handler = request.chunk_handler.as_ref().filter(|_| may_stream);
        let mut params = request.params.clone();
        params.insert("stream".into(), chunk_handler.is_some().into());
        let stream = Arc::new(Stream {
            text: Mutex::default(),
            memory: Mutex::new(context.account().hold()),
            grown: Notify::new(),
        });
        let (id, answer) = {
            // The lock is held while sending, so that the first chunk finds its stream.
            let mut streams = streams.lock();
            let (id, answer) = slot.ask(Method::RequestInference, &params, PATIENCE);
            if chunk_handler.is_some() {
                streams.insert(id, stream.clone());
            }
            (id, answer)
        };
        drop(params);

        let mut answer = pin!(answer);
        let answer = loop {
            let ended = tokio::select! {
                biased;
                answer = &mut answer => Some(answer),
                () = agent.closed.cancelled() => Some(None),
                () = stream.grown.notified() => None,
            };
            let delta = std::mem::take(&mut *stream.text.lock());
            if let Some(handler) = chunk_handler
                && !delta.is_empty()
                && let Err(error) = self
                    .call(request, handler, InferencePart::Chunk(delta))
                    .await
            {
                self.report(handler, &error);
            }
            if let Some(answer) = ended {
                break answer;
            }
        };
        streams.lock().remove(&id);
        match answer {
            Some(answer) => Asked::Answered(answer),
            None if agent.closed.is_cancelled() => Asked::Not,
            None => Asked::Silence,
        }
    }

    /// Only the call that gets the whole answer consumes the request.
    async fn call(
        &self,
        request: &InferenceJob,
        handler: &Name,
        part: InferencePart,
    ) -> Result<(), CallError> {
        let inference = &self.inference;
        let commit = CommitTerms {
            lease: Some(&self.lease),
            job: matches!(part, InferencePart::Done(_)).then_some((&self.job, None)),
            ..CommitTerms::default()
        };
        let feature_set = self.job.feature_set.parse().ok();
        let halted = inference.context.shutdown.halted();
        let mut options = inference
            .background
            .call_options(feature_set.as_ref(), halted, commit);
        options.caller = self.job.owner.clone().map(Arc::new);
        let entry = InferenceResult {
            handler: handler.clone(),
            id: self.job.name.clone(),
            payload: request.payload.clone(),
            part,
        };
        inference.dispatcher.call(options, entry).await
    }

    fn report(&self, handler: &Name, error: &CallError) {
        self.inference.context.warn(format_args!(
            "The inference handler `{handler}` failed: {error}"
        ));
    }

    async fn abandon(&self) -> Result<()> {
        let (context, name) = (&self.inference.context, &self.job.name);
        context.warn(format_args!("Dropped the inference request {name}"));
        let mut transaction = context.scope.begin();
        transaction.settle_job(&self.job, None);
        transaction.commit().await
    }
}

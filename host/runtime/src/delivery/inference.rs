//! Stored inference requests, put to an agent that grants them, and their answers (MCPL §11).

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use vivarium_policy::{Grant, Limit, Name, Permit};
use vivarium_protocol::{RpcError, json::Object, jsonrpc::Params, mcpl::Capability};
use vivarium_sandbox::{
    ErrorKind, Failure, InferenceJob,
    exports::{InferencePart, InferenceResult},
    parsing_overhead,
};
use vivarium_store::{Job, JobKind, Result, Take};

use super::{Session, lease::Held};
use crate::{
    background::{IDLE_POLL, LEASE_POLL, SLOW_POLL},
    backoff::backoff,
    dispatch::{CallError, admit},
};

/// Requests that one agent is working on at once.
const WIDTH: usize = 4;
const PAGE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(600);
/// Asking again would cost another inference, so a failing handler gets the same answer this often.
const HANDLER_ATTEMPTS: u32 = 3;

/// Streamed text that the guest has yet to see, by the id of its request.
pub(super) type Streams = Mutex<HashMap<u64, Arc<Stream>>>;

pub(super) struct Stream {
    text: Mutex<String>,
    /// Counts the most text that has waited at once.
    memory: Mutex<vivarium_sandbox::Held>,
    grown: Notify,
}

/// A stored request that this session alone is working on.
struct Claim {
    session: Arc<Session>,
    job: Job,
    lease: Held,
    /// Counts the request as it was stored, parsed and sent.
    _memory: vivarium_sandbox::Held,
}

impl Session {
    pub(super) async fn serve_inference(self: &Arc<Self>) {
        let (mut changes, mut grants) = (
            self.deployment.scope.changes(),
            self.receipts.owed.subscribe(),
        );
        let (mut running, mut ids) = (FuturesUnordered::new(), Vec::new());
        loop {
            let mut wait = None;
            // An HTTP session outlives its stream, and must not hold requests that another session
            // could answer.
            let is_attached = self.peer.is_attached();
            if is_attached
                && self
                    .authority
                    .permit()
                    .capabilities()
                    .has(Capability::InferenceRequest)
            {
                let mut claims = Vec::new();
                wait = Some(
                    Box::pin(self.claim(&ids, &mut claims))
                        .await
                        .unwrap_or(LEASE_POLL),
                );
                ids.extend(claims.iter().map(|claim| claim.job.id));
                // In tasks of their own, so that an answer is committed even if the session ends
                // first.
                running.extend(claims.into_iter().map(|claim| tokio::spawn(claim.run())));
            }
            tokio::select! {
                Some(Ok(id)) = running.next() => ids.retain(|running| *running != id),
                _ = grants.changed() => {}
                _ = self.peer.room(), if !is_attached => {}
                _ = tokio::time::timeout(wait.unwrap_or_default(), changes.changed()), if wait.is_some() => {}
            }
        }
    }

    /// Takes the requests that are this agent's to answer. Returns how long to wait before looking
    /// again.
    async fn claim(self: &Arc<Self>, running: &[i64], claims: &mut Vec<Claim>) -> Result<Duration> {
        let (scope, permit) = (&self.deployment.scope, self.authority.permit());
        let feature_sets: Vec<&str> = permit
            .feature_sets()
            .map(|name| &**name)
            .filter(|name| may_infer(&permit, name))
            .collect();
        let (mut seen, mut wait) = (running.to_vec(), IDLE_POLL);
        while running.len() + claims.len() < WIDTH {
            let jobs = scope
                .jobs(JobKind::Inference, &feature_sets, &seen, PAGE)
                .await?;
            wait = jobs.next.map_or(wait, |next| next.min(wait));
            if jobs.due.is_empty() {
                break;
            }
            let subscribers = scope.subscribers().await?.list;
            for job in jobs.due {
                seen.push(job.id);
                let owner = subscribers.iter().find(|subscriber| {
                    Some(&subscriber.id) == job.owner.as_ref() && subscriber.id != *self.subscriber
                });
                let grant =
                    owner.and_then(|owner| serde_json::from_str::<Grant>(&owner.grant).ok());
                let is_anothers = grant.is_some_and(|grant| {
                    may_infer(&Permit::new(permit.offer(), &grant), &job.feature_set)
                });
                if is_anothers || running.len() + claims.len() == WIDTH {
                    continue;
                }
                let mut memory = self.deployment.account().hold();
                if !memory.try_cover(
                    3 * job.body.len() + 2 * parsing_overhead(&String::from_utf8_lossy(&job.body)),
                ) {
                    wait = wait.min(LEASE_POLL);
                    continue;
                }
                match Held::acquire(
                    &self.deployment,
                    format!("inference/{}", job.id),
                    Take::IfFree,
                )
                .await?
                {
                    Some(lease) => claims.push(Claim {
                        session: self.clone(),
                        job,
                        lease,
                        _memory: memory,
                    }),
                    None => wait = wait.min(LEASE_POLL),
                }
            }
        }
        Ok(wait)
    }

    pub(super) fn inference_chunk(&self, params: Params<'_>) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Chunk {
            request_id: u64,
            delta: String,
        }
        admit(
            &self.authority.permit(),
            Some(Capability::InferenceStreaming),
            None,
        )?;
        let Chunk { request_id, delta } = params.parse()?;
        let stream = self.streams.lock().get(&request_id).cloned();
        let stream =
            stream.ok_or_else(|| RpcError::invalid_params("no streaming request has that id"))?;
        let mut text = stream.text.lock();
        if text.len() + delta.len() > self.deployment.limits().size(Limit::MessageSize) {
            return Err(RpcError::invalid_params(
                self.deployment.limits().reached(Limit::MessageSize),
            ));
        }
        stream
            .memory
            .lock()
            .cover(text.len() + delta.len())
            .map_err(super::flow::overloaded)?;
        text.push_str(&delta);
        stream.grown.notify_one();
        Ok(())
    }
}

fn may_infer(permit: &Permit, feature_set: &str) -> bool {
    permit
        .require(Capability::InferenceRequest, feature_set)
        .is_ok()
}

impl Claim {
    async fn run(self) -> i64 {
        let deployment = &self.session.deployment;
        if let Err(error) = self.settle().await {
            deployment.warn(format_args!(
                "An inference request is waiting for the store: {error}"
            ));
            tokio::time::sleep(LEASE_POLL).await;
        }
        self.job.id
    }

    async fn settle(&self) -> Result<()> {
        let scope = &self.session.deployment.scope;
        // Whoever held the lease before may have finished it since we read it.
        if !scope.job_exists(self.job.id).await? {
            return Ok(());
        }
        let Ok(request) = serde_json::from_slice::<InferenceJob>(&self.job.body) else {
            return self.abandon().await;
        };
        let unavailable = |why: &str| {
            Failure::new(
                ErrorKind::Unavailable,
                format!("Inference is unavailable: {why}"),
            )
        };
        let outcome = match self.ask(&request).await {
            Asked::Not => return Ok(()),
            Asked::Answered(Err(error)) if error.is_transient() => {
                return scope.postpone(&self.job, backoff(self.job.attempts)).await;
            }
            Asked::Answered(answer) => answer.map_err(|error| unavailable(&error.message)),
            Asked::Silence => Err(unavailable("the agent did not answer")),
        };
        let deployment = &self.session.deployment;
        let mut failures = 0;
        while failures < HANDLER_ATTEMPTS {
            let pause = backoff(failures);
            match self
                .call(
                    &request,
                    &request.handler,
                    InferencePart::Done(outcome.clone()),
                )
                .await
            {
                Ok(()) => return Ok(()),
                // The grant went while the agent was thinking, so the request waits for the next
                // one.
                Err(CallError::Denied(_)) if self.is_withdrawn() => return Ok(()),
                // The request is no longer this session's to drop.
                Err(CallError::Fenced) => return Ok(()),
                // A full queue is not the handler's failure.
                Err(CallError::Overloaded(_)) => {}
                Err(error) => {
                    failures += 1;
                    deployment.warn(format_args!(
                        "The inference handler `{}` failed: {error}",
                        request.handler
                    ))
                }
            }
            if deployment
                .draining
                .run_until_cancelled(tokio::time::sleep(pause))
                .await
                .is_none()
            {
                return Ok(());
            }
        }
        self.abandon().await
    }

    fn is_withdrawn(&self) -> bool {
        self.session.closed.is_cancelled()
            || !may_infer(&self.session.authority.permit(), &self.job.feature_set)
    }

    async fn ask(&self, request: &InferenceJob) -> Asked {
        let session = &self.session;
        let floor = session
            .closed
            .run_until_cancelled(tokio::time::timeout(SLOW_POLL, session.floor()));
        let Some(Ok(floor)) = floor.await else {
            return Asked::Not;
        };
        let permit = &floor.ticket.term.permit;
        if !may_infer(permit, &self.job.feature_set) || session.deployment.draining.is_cancelled() {
            drop(floor);
            tokio::time::sleep(LEASE_POLL).await;
            return Asked::Not;
        }
        let chunk_handler = request
            .chunk_handler
            .as_ref()
            .filter(|_| permit.capabilities().has(Capability::InferenceStreaming));
        let mut params = request.params.clone();
        params.insert("stream".into(), chunk_handler.is_some().into());
        let stream = Arc::new(Stream {
            text: Mutex::default(),
            memory: session.deployment.account().hold().into(),
            grown: Notify::new(),
        });
        let (id, answer) = {
            // Held while sending, so that the first chunk finds its stream.
            let mut streams = session.streams.lock();
            let (id, answer) = session.send_request(floor, "inference/request", params, PATIENCE);
            streams.extend(chunk_handler.map(|_| (id, stream.clone())));
            (id, answer)
        };
        let mut answer = pin!(answer);
        let answer = loop {
            let answer = tokio::select! {
                biased;
                answer = &mut answer => Some(answer),
                () = session.closed.cancelled() => Some(None),
                () = stream.grown.notified() => None,
            };
            let delta = std::mem::take(&mut *stream.text.lock());
            if let Some(handler) = chunk_handler.filter(|_| !delta.is_empty())
                && let Err(error) = self
                    .call(request, handler, InferencePart::Chunk(delta))
                    .await
            {
                session.deployment.warn(format_args!(
                    "The inference handler `{handler}` failed: {error}"
                ));
            }
            if let Some(answer) = answer {
                break answer;
            }
        };
        session.streams.lock().remove(&id);
        answer.map_or_else(
            || {
                if session.closed.is_cancelled() {
                    Asked::Not
                } else {
                    Asked::Silence
                }
            },
            Asked::Answered,
        )
    }

    /// Only the call that gets the whole answer consumes the request.
    async fn call(
        &self,
        request: &InferenceJob,
        handler: &Name,
        part: InferencePart,
    ) -> Result<(), CallError> {
        let deployment = &self.session.deployment;
        let feature_set = self.job.feature_set.parse().ok();
        let job = matches!(part, InferencePart::Done(_)).then_some((&self.job, None));
        let mut order = deployment.background.order(
            feature_set.as_ref(),
            &deployment.halted,
            Some(&*self.lease),
            job,
        );
        order.caller = self.job.owner.clone().map(Arc::new);
        let entry = InferenceResult {
            handler: handler.clone(),
            id: self.job.name.clone(),
            payload: request.payload.clone(),
            part,
        };
        deployment.call(order, entry).await
    }

    async fn abandon(&self) -> Result<()> {
        self.session.deployment.warn(format_args!(
            "Dropped the inference request {}",
            self.job.name
        ));
        let mut transaction = self.session.deployment.scope.begin();
        transaction.settle_job(&self.job, None);
        transaction.commit().await
    }
}

enum Asked {
    /// It was not sent, or the session ended, so it stays for another.
    Not,
    Silence,
    Answered(Result<Object, RpcError>),
}

//! Stored inference requests, put to an agent that grants them, and their answers (MCPL §11).

mod claim;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{sync::Notify, time::timeout};
use vivarium_policy::{Grant, Limit, Permit};
use vivarium_protocol::{Method, RpcError, jsonrpc::Params};
use vivarium_quota::{Held, parsing_overhead};
use vivarium_store::{ChangeTopic, Job, JobKind, Result, Subscriber, Take};

use self::claim::Claim;
use super::lease::LeaseGuard;
use crate::{
    Deployment,
    background::CombinedGrants,
    backoff::{IDLE_POLL, LEASE_POLL},
    deployment::{Context, calls::Dispatcher},
    session::{
        Agent,
        flow::overloaded,
        guard::{Guard, may_infer},
    },
};

/// How many requests one agent works on at once.
const WIDTH: usize = 4;
const PAGE: usize = 64;

/// One session's part in answering the plugin's requests for inference.
pub(crate) struct Inference {
    context: Arc<Context>,
    dispatcher: Arc<Dispatcher>,
    /// The handlers that take the answers run under these, like all background work.
    background: Arc<CombinedGrants>,
    agent: Arc<Agent>,
    guard: Arc<Guard>,
    /// The answers that are being streamed, by the ids of their requests.
    streams: Mutex<HashMap<u64, Arc<Stream>>>,
}

/// Streamed text that the guest has yet to see.
struct Stream {
    text: Mutex<String>,
    /// Counts the most text that has waited at once.
    memory: Mutex<Held>,
    grown: Notify,
}

impl Inference {
    pub(super) fn new(
        deployment: &Deployment,
        agent: &Arc<Agent>,
        guard: &Arc<Guard>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: deployment.context.clone(),
            dispatcher: deployment.dispatcher.clone(),
            background: deployment.background.grants.clone(),
            agent: agent.clone(),
            guard: guard.clone(),
            streams: Mutex::default(),
        })
    }

    pub(super) async fn serve(self: &Arc<Self>) {
        let topics = [ChangeTopic::Jobs, ChangeTopic::Grants, ChangeTopic::Leases];
        let mut changes = self.context.scope.changes(&topics);
        let mut grants = self.guard.changes();
        let (mut running, mut ids) = (FuturesUnordered::new(), Vec::new());
        loop {
            let mut wait = None;
            // An HTTP session outlives its stream, and must not hold requests that another session
            // could answer.
            let is_attached = self.agent.peer.is_attached();
            if is_attached && self.guard.check(Method::RequestInference).is_ok() {
                let mut claims = Vec::new();
                let claimed = Box::pin(self.claim(&ids, &mut claims)).await;
                wait = Some(claimed.unwrap_or(LEASE_POLL));
                for claim in claims {
                    ids.push(claim.id());
                    // A claim has a task, so that its answer commits even if the session ends.
                    running.push(tokio::spawn(claim.run()));
                }
            }
            tokio::select! {
                Some(Ok(id)) = running.next() => ids.retain(|running| *running != id),
                _ = grants.changed() => {}
                _ = self.agent.peer.reserve(), if !is_attached => {}
                _ = timeout(wait.unwrap_or_default(), changes.changed()), if wait.is_some() => {}
            }
        }
    }

    /// Takes the requests that are this agent's to answer. Returns how long to wait before looking
    /// again.
    async fn claim(self: &Arc<Self>, running: &[i64], claims: &mut Vec<Claim>) -> Result<Duration> {
        let (scope, permit) = (&self.context.scope, self.guard.permit());
        let enabled = permit.feature_sets().map(|name| &**name);
        let feature_sets: Vec<&str> = enabled.filter(|name| may_infer(&permit, name)).collect();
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
                if running.len() + claims.len() == WIDTH || self.is_anothers(&job, &subscribers) {
                    continue;
                }
                match self.try_claim(job).await? {
                    Some(claim) => claims.push(claim),
                    None => wait = wait.min(LEASE_POLL),
                }
            }
        }
        Ok(wait)
    }

    /// Whether a request was made on behalf of another subscriber, which still grants it.
    fn is_anothers(&self, job: &Job, subscribers: &[Subscriber]) -> bool {
        let is_owner = |subscriber: &&Subscriber| {
            Some(&subscriber.id) == job.owner.as_ref() && subscriber.id != **self.guard.subscriber()
        };
        let owner = subscribers.iter().find(is_owner);
        let grant = owner.and_then(|owner| serde_json::from_str::<Grant>(&owner.grant).ok());
        grant.is_some_and(|grant| {
            let permit = Permit::new(self.guard.permit().offer(), &grant);
            may_infer(&permit, &job.feature_set)
        })
    }

    /// Gives None if another session has the request, or the tenant has no memory for it.
    async fn try_claim(self: &Arc<Self>, job: Job) -> Result<Option<Claim>> {
        // The request is held as it was stored, parsed and sent.
        let parsed = parsing_overhead(&String::from_utf8_lossy(&job.body));
        let mut memory = self.context.account().hold();
        if !memory.try_cover(3 * job.body.len() + 2 * parsed) {
            return Ok(None);
        }
        let name = format!("inference/{}", job.id);
        let lease = LeaseGuard::acquire(&self.context.scope, &name, Take::IfFree).await?;
        Ok(lease.map(|lease| Claim::new(self.clone(), job, lease, memory)))
    }

    /// Takes the parameters of `inference/chunk`.
    pub fn take_chunk(&self, params: Params<'_>) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Chunk {
            request_id: u64,
            delta: String,
        }
        let Chunk { request_id, delta } = params.parse()?;
        let Some(stream) = self.streams.lock().get(&request_id).cloned() else {
            return Err(RpcError::invalid_params("no streaming request has that id"));
        };
        let (limits, mut text) = (&self.context.limits, stream.text.lock());
        let length = text.len() + delta.len();
        if length > limits.size(Limit::MessageSize) {
            return Err(RpcError::invalid_params(limits.reached(Limit::MessageSize)));
        }
        stream.memory.lock().cover(length).map_err(overloaded)?;
        text.push_str(&delta);
        stream.grown.notify_one();
        Ok(())
    }
}

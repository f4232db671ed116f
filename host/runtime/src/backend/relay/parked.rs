//! A question for a stateless client. Its request ends with `input_required`, and the server's goes
//! on waiting here until the client repeats it. Unlike a native plugin's, that state lives in one
//! host's memory and is used once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use vivarium_policy::Limit;
use vivarium_protocol::{Digest, RpcError, json::Object};
use vivarium_store::random_id;

use super::requests::{Audience, Exchange, Question};
use crate::{
    deployment::Context,
    members::{Members, members, set_member},
    session::{Agent, request::raw},
};

/// How long a request stays parked, since its client may never come back.
const PATIENCE: Duration = Duration::from_secs(600);
/// The name of the one question in `inputRequests`.
const KEY: &str = "question";

pub(super) struct ParkedRequests {
    context: Arc<Context>,
    agent: Arc<Agent>,
    by_state: Mutex<HashMap<String, Parked>>,
}

struct Parked {
    exchange: Exchange,
    question: Question,
    /// Names the request, so that no other can take its place.
    subject: Digest,
    since: Instant,
    _expiry: AbortOnDropHandle<()>,
}

impl ParkedRequests {
    pub fn new(context: &Arc<Context>, agent: &Arc<Agent>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            agent: agent.clone(),
            by_state: Mutex::default(),
        })
    }

    /// Gives the result that puts the question to the client.
    pub fn park(
        self: &Arc<Self>,
        exchange: Exchange,
        question: Question,
        subject: Digest,
    ) -> Members {
        let state = random_id();
        let mut request = members(json!({"method": question.method.name()}));
        set_member(&mut request, "params", &question.params);
        let mut result = members(json!({"resultType": "input_required", "requestState": state}));
        set_member(
            &mut result,
            "inputRequests",
            BTreeMap::from([(KEY, request)]),
        );

        let mut by_state = self.by_state.lock();
        if by_state.len() >= self.context.limits.size(Limit::QueuedCalls) {
            let oldest = by_state.iter().min_by_key(|(_, parked)| parked.since);
            if let Some(oldest) = oldest.map(|(state, _)| state.clone()) {
                by_state.remove(&oldest);
            }
        }
        let parked = Parked {
            exchange,
            question,
            subject,
            since: Instant::now(),
            _expiry: AbortOnDropHandle::new(tokio::spawn(self.clone().expire(state.clone()))),
        };
        by_state.insert(state, parked);
        result
    }

    async fn expire(self: Arc<Self>, state: String) {
        tokio::select! {
            () = tokio::time::sleep(PATIENCE) => {}
            () = self.context.shutdown.draining.cancelled() => {}
            () = self.agent.closed.cancelled() => {}
        }
        self.by_state.lock().remove(&state);
    }

    /// Takes a request out again, and passes on the client's answer if `responses` has one.
    pub fn resume(
        &self,
        state: &str,
        subject: Digest,
        responses: &BTreeMap<String, Object>,
        audience: Audience,
    ) -> Result<Exchange, RpcError> {
        let mut by_state = self.by_state.lock();
        let is_ours = by_state.get(state).is_some_and(|it| it.subject == subject);
        let Some(parked) = is_ours.then(|| by_state.remove(state)).flatten() else {
            return Err(RpcError::invalid_params(
                "Invalid params: `requestState` has expired, was used, or is from another request",
            ));
        };
        drop(by_state);
        let answer = responses.get(KEY).map(raw);
        parked.exchange.resume(audience, parked.question, answer);
        Ok(parked.exchange)
    }
}

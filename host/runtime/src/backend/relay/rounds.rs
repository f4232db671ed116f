//! A question for a stateless client. Its request ends with `input_required`, and the server's goes
//! on waiting here until the client repeats it. Unlike a native plugin's, that state lives in one
//! host's memory and is used once.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use vivarium_policy::Limit;
use vivarium_protocol::{Digest, RpcError};
use vivarium_store::random_id;

use super::{
    Members,
    exchange::{Exchange, Heard},
    members, set_member,
};
use crate::session::{
    ask::Inquiry,
    request::{Outcome, Request, raw},
};

/// A client may never come back.
const PATIENCE: Duration = Duration::from_secs(600);
const KEY: &str = "question";

pub(super) struct Question {
    pub method: String,
    pub params: Members,
    pub answer: oneshot::Sender<Outcome>,
}

pub(super) struct Parked {
    exchange: Exchange,
    question: Question,
    /// Names the request, so that no other can take its place.
    subject: Digest,
    since: std::time::Instant,
    _expiry: AbortOnDropHandle<()>,
}

impl Request {
    pub(super) fn park(
        &self,
        exchange: Exchange,
        question: Question,
        inquiry: &Inquiry,
    ) -> Members {
        let state = random_id();
        let mut request = members(json!({"method": question.method}));
        set_member(&mut request, "params", &question.params);
        let mut result = members(json!({"resultType": "input_required", "requestState": state}));
        set_member(
            &mut result,
            "inputRequests",
            BTreeMap::from([(KEY, request)]),
        );

        let (session, expired) = (self.session.clone(), state.clone());
        let expiry = tokio::spawn(async move {
            let waiting = session
                .deployment
                .draining
                .run_until_cancelled(tokio::time::sleep(PATIENCE));
            session.closed.run_until_cancelled(waiting).await;
            session.proxy.parked.lock().remove(&expired);
        });
        let mut parked = self.session.proxy.parked.lock();
        if parked.len() >= self.session.deployment.limits().size(Limit::QueuedCalls) {
            let oldest = parked
                .iter()
                .min_by_key(|(_, parked)| parked.since)
                .map(|(state, _)| state.clone());
            parked.remove(&oldest.unwrap_or_default());
        }
        let (subject, since) = (inquiry.subject(self), std::time::Instant::now());
        parked.insert(
            state,
            Parked {
                exchange,
                question,
                subject,
                since,
                _expiry: AbortOnDropHandle::new(expiry),
            },
        );
        result
    }

    /// Passes on the client's answer. With none, the question is put again.
    pub(super) fn resume(&self, inquiry: &mut Inquiry) -> Result<Option<Exchange>, RpcError> {
        let Some(state) = &inquiry.request_state else {
            return Ok(None);
        };
        let parked = {
            let mut parked = self.session.proxy.parked.lock();
            let is_ours = parked
                .get(state)
                .is_some_and(|parked| parked.subject == inquiry.subject(self));
            is_ours.then(|| parked.remove(state)).flatten()
        };
        let Parked {
            exchange, question, ..
        } = parked.ok_or_else(|| {
            RpcError::invalid_params(
                "Invalid params: `requestState` has expired, was used, or is from another request",
            )
        })?;
        if let Some(waiter) = exchange
            .server
            .waiting
            .lock()
            .requests
            .get_mut(&exchange.id)
        {
            waiter.audience = Some(self.audience());
            match inquiry.input_responses.remove(KEY) {
                Some(answer) => drop(question.answer.send(raw(answer))),
                None => drop(waiter.heard.send(Heard::Question(question))),
            }
        }
        Ok(Some(exchange))
    }
}

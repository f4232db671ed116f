//! One request to a server, as whoever waits for it holds it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::task_tracker::TaskTrackerToken;
use vivarium_policy::Limit;
use vivarium_protocol::{Method, RpcError};
use vivarium_quota::Held;

use super::{Audience, Requests};
use crate::{members::Members, session::request::Outcome};

pub(crate) enum Heard {
    Answer(Outcome),
    /// A question for a stateless client, which can be asked only in a result.
    Question(Question),
}

pub(crate) struct Question {
    pub method: Method,
    pub params: Members,
    pub answer: oneshot::Sender<Outcome>,
}

/// Dropping an exchange before its answer cancels the request.
pub(crate) struct Exchange {
    requests: Arc<Requests>,
    id: u64,
    heard: mpsc::UnboundedReceiver<Heard>,
    _memory: Arc<Mutex<Held>>,
    _counted: TaskTrackerToken,
}

impl Exchange {
    pub(super) fn new(
        requests: &Arc<Requests>,
        id: u64,
        heard: mpsc::UnboundedReceiver<Heard>,
        memory: Arc<Mutex<Held>>,
    ) -> Self {
        Self {
            requests: requests.clone(),
            id,
            heard,
            _memory: memory,
            _counted: requests.exchanges.token(),
        }
    }

    /// Waits with no deadline.
    pub(super) async fn next(&mut self) -> Option<Heard> {
        self.heard.recv().await
    }

    /// Waits for `wall-time`, which starts again whenever the agent has answered the server's
    /// questions.
    pub async fn hear(&mut self) -> Heard {
        let (requests, link) = (&self.requests, &self.requests.link);
        let overdue = async {
            let mut pauses = requests.pauses.subscribe();
            loop {
                let _ = pauses.wait_for(|pauses| *pauses == 0).await;
                tokio::select! {
                    () = tokio::time::sleep(link.time_limit(Limit::WallTime)) => return,
                    _ = pauses.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            Some(heard) = self.heard.recv() => heard,
            failure = link.failure() => Heard::Answer(Err(failure)),
            () = overdue => {
                requests.probe();
                let reached = link.permit().limits().reached(Limit::WallTime);
                Heard::Answer(Err(RpcError::internal(reached)))
            }
        }
    }

    /// Hands the exchange to the client's repeat of its request, which may bring the answer to a
    /// question. With no answer, the question is put again.
    pub fn resume(&self, audience: Audience, question: Question, answer: Option<Outcome>) {
        if let Some(waiter) = self.requests.waiting.lock().get_mut(&self.id) {
            waiter.audience = Some(audience);
            if let Some(answer) = answer {
                let _ = question.answer.send(answer);
            } else {
                let _ = waiter.heard.send(Heard::Question(question));
            }
        }
    }

    /// Notes that the request succeeded, so that what was refused meanwhile explains no failure.
    pub fn forget_refusals(&self) {
        if self.requests.waiting.lock().is_empty() {
            self.requests.refusals.take();
        }
    }

    /// WASI's error codes carry no text, so this gives what the host refused the server, to add to
    /// the text of the failure that followed.
    pub fn refusals_for(&self, failure: &str) -> Vec<String> {
        let requests = &self.requests;
        // A refusal names an address or a path, which may have come from another client's
        // arguments.
        let mut notes = Vec::new();
        if !requests.is_shared() || requests.attribution.lock().was_alone(self.id) {
            notes = requests.refusals.take();
        }
        // A guest meets a folder that it was not given as a path that does not exist, without
        // asking the host. Only the guest's own words can tell of that.
        let is_missing = failure.contains("ENOENT") || failure.contains("No such file");
        if is_missing && requests.link.permit().environment().mounts.is_empty() {
            let note =
                "The server was given no folder. To give it one: --dir PATH, or --dir PATH:rw";
            notes.push(note.into());
        }
        let named = crate::MissingVariable::named_in(failure);
        notes.extend(requests.link.advice_on(named));
        notes
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let unanswered = self.requests.waiting.lock().remove(&self.id);
        if let Some(waiter) = unanswered {
            self.requests.attribution.lock().abandon(self.id);
            self.requests.link.cancel(waiter.id);
        }
    }
}

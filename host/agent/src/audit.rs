//! A line in the log for each operation between the agent and its server (MCPL §13.2).
//!
//! The lines are at the level `debug`, and hold no content.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::Level;
use vivarium_protocol::{Id, Message, RpcError, jsonrpc::Params};

use crate::{inbox::MAX_DEPTH, reference::label};

/// A server may cancel its requests, and past this many the open ones count as unanswered.
const MAX_OPEN: usize = 1024;

/// The party that wrote a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Sender {
    Agent,
    Server,
}

pub(crate) struct Audit {
    /// The server's address, without its query.
    server: String,
    /// The requests that have had no answer yet.
    open: Mutex<HashMap<(Sender, Id), Operation>>,
}

struct Operation {
    method: String,
    names: Names,
}

/// What the parameters of an operation, or its result, say that it is about.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    feature_set: Option<String>,
    inference_id: Option<String>,
}

impl Names {
    fn of(params: Params<'_>) -> Self {
        let names: Self = params.parse().unwrap_or_default();
        Self {
            feature_set: names.feature_set.as_deref().map(label),
            inference_id: names.inference_id.as_deref().map(label),
        }
    }
}

impl Operation {
    fn new(method: &str, params: Params<'_>) -> Self {
        Self {
            method: label(method),
            names: Names::of(params),
        }
    }
}

impl Audit {
    pub fn new(server: String) -> Self {
        Self {
            server,
            open: Mutex::default(),
        }
    }

    /// Sees the text of a message in either direction.
    pub fn note(&self, sender: Sender, text: &str) {
        if !tracing::enabled!(Level::DEBUG) {
            return;
        }
        match Message::parse(text, MAX_DEPTH) {
            Ok(Message::Request { id, method, params }) => {
                let mut open = self.open.lock();
                if open.len() == MAX_OPEN {
                    for (_, operation) in open.drain() {
                        self.write(&operation, "unanswered");
                    }
                }
                open.insert((sender, id), Operation::new(&method, params));
            }
            Ok(Message::Notification { method, params }) => {
                self.write(&Operation::new(&method, params), "sent");
            }
            Ok(Message::Response {
                id: Some(id),
                outcome,
            }) => self.answered(sender, id, outcome),
            Ok(Message::Response { id: None, .. }) | Err(_) => {}
        }
    }

    fn answered(&self, answerer: Sender, id: Id, outcome: Result<&RawValue, RpcError>) {
        let asker = match answerer {
            Sender::Agent => Sender::Server,
            Sender::Server => Sender::Agent,
        };
        let Some(mut operation) = self.open.lock().remove(&(asker, id)) else {
            return;
        };
        match outcome {
            Ok(result) => {
                // A hook names its feature set only in its result (MCPL §6.5).
                let named = &mut operation.names.feature_set;
                *named = named.take().or(Names::of(result.into()).feature_set);
                self.write(&operation, "success");
            }
            Err(error) => self.write(&operation, &format!("failure ({})", error.code)),
        }
    }

    /// Ends a request of the agent's, unless it has been answered.
    pub fn give_up(&self, id: &Id, outcome: &str) {
        if let Some(operation) = self.open.lock().remove(&(Sender::Agent, id.clone())) {
            self.write(&operation, outcome);
        }
    }

    fn write(&self, Operation { method, names }: &Operation, outcome: &str) {
        tracing::debug!(
            server = self.server,
            feature_set = names.feature_set,
            inference = names.inference_id,
            at = %jiff::Timestamp::now(),
            "{method}: {outcome}"
        );
    }
}

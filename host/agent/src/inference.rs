//! Answers `inference/request` with the application's [`Model`] (MCPL §11).

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Semaphore, oneshot};
use vivarium_protocol::{
    Id, RpcError, code,
    jsonrpc::{self, Params},
    mcpl::Capability,
};

use crate::{Agent, Chunks, Grant, Model, Preferences, Prompt, inbox::Inbox, reference::Source};

const MAX_RUNNING: usize = 4;
const MAX_UNANSWERED: u32 = 64;

pub(crate) struct Inferences {
    model: Option<Model>,
    timeout: Duration,
    running: Semaphore,
    places: Arc<Semaphore>,
    unanswered: Mutex<HashMap<Id, Unanswered>>,
}

struct Unanswered {
    feature_set: String,
    stream: bool,
    /// Stops the work with this error, or, if dropped, with no answer.
    stop: oneshot::Sender<RpcError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    feature_set: String,
    conversation_id: Option<String>,
    stream: Option<bool>,
    messages: Vec<Message>,
    preferences: Option<Preferences>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Value,
}

impl Inferences {
    pub fn new(model: Option<Model>, timeout: Duration) -> Self {
        let places = Arc::new(Semaphore::new(MAX_UNANSWERED as usize));
        Self {
            model,
            timeout,
            running: Semaphore::new(MAX_RUNNING),
            places,
            unanswered: Mutex::default(),
        }
    }

    pub fn model(&self) -> Result<&Model, RpcError> {
        self.model
            .as_ref()
            .ok_or_else(|| RpcError::new(code::METHOD_NOT_FOUND, "This agent has no model"))
    }

    pub fn cancel(&self, id: &Id) {
        self.unanswered.lock().remove(id);
    }

    /// Stops those that `grant` does not allow.
    pub fn narrow(&self, grant: &Grant) {
        let mut unanswered = self.unanswered.lock();
        for (id, request) in std::mem::take(&mut *unanswered) {
            match check(grant, &request.feature_set, request.stream) {
                Ok(()) => {
                    unanswered.insert(id, request);
                }
                Err(denial) => {
                    let _ = request.stop.send(denial);
                }
            }
        }
    }
}

fn check(grant: &Grant, feature_set: &str, stream: bool) -> Result<(), RpcError> {
    grant.require_in_set(Capability::InferenceRequest, feature_set)?;
    if stream {
        grant.require(Capability::InferenceStreaming)
    } else {
        Ok(())
    }
}

impl Inbox {
    pub(crate) fn start_inference(
        self: &Arc<Self>,
        id: &Id,
        params: Params<'_>,
    ) -> Result<(), RpcError> {
        // Held until the request is listed, so that no narrowing can miss it.
        let grant = self.grant.lock();
        grant.require(Capability::InferenceRequest)?;
        let request: Request = params.parse()?;
        let (feature_set, stream) = (request.feature_set.clone(), request.stream.unwrap_or(false));
        check(&grant, &feature_set, stream)?;
        let handler = self.inferences.model()?.handler.clone();
        let busy = |_| {
            RpcError::new(
                code::AGENT_BUSY,
                "Too many inferences are waiting; ask again later",
            )
        };
        let held = (
            self.inferences
                .places
                .clone()
                .try_acquire_owned()
                .map_err(busy)?,
            self.room(params.text().len())?,
        );
        let prompt = self.prompt(request)?;
        let (stop, stopped) = oneshot::channel();
        let mut unanswered = self.inferences.unanswered.lock();
        if unanswered.contains_key(id) {
            return Err(RpcError::invalid_request(
                "A request with this id is still unanswered",
            ));
        }
        unanswered.insert(
            id.clone(),
            Unanswered {
                feature_set,
                stream,
                stop,
            },
        );

        let chunks = Chunks::new(id.clone(), stream.then(|| self.outgoing.clone()));
        let (inbox, id) = (self.clone(), id.clone());
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            let (inferences, _held) = (&inbox.inferences, held);
            let work = async {
                let _turn = inferences.running.acquire().await;
                let late = |_| format!("The model gave no answer within {:?}", inferences.timeout);
                tokio::time::timeout(inferences.timeout, handler(prompt, chunks))
                    .await
                    .map_err(late)?
            };
            let outcome = tokio::select! {
                biased;
                denial = stopped => match denial { Ok(denial) => Err(denial), Err(_) => return },
                outcome = work => outcome.map_err(RpcError::internal),
            };
            inferences.cancel(&id);
            let _ = inbox.outgoing.send(jsonrpc::response(&id, outcome)).await;
        }));
        Ok(())
    }

    fn prompt(&self, request: Request) -> Result<Prompt, RpcError> {
        let Request {
            feature_set,
            conversation_id,
            messages,
            preferences,
            ..
        } = request;
        let view = |Message { role, content }| {
            self.references
                .view_of(&content, Source::Prompt(&feature_set))
                .map(|content| (role, content))
        };
        let messages: Option<Vec<_>> = messages.into_iter().map(view).collect();
        let messages = messages
            .filter(|messages| !messages.is_empty())
            .ok_or_else(|| {
                RpcError::invalid_params(
                    "Invalid params: an inference needs messages, each with text or content blocks",
                )
            })?;
        Ok(Prompt {
            feature_set,
            conversation_id,
            messages,
            preferences: preferences.unwrap_or_default(),
        })
    }
}

impl Agent {
    /// Returns once the inferences under way have been answered. Meanwhile new ones are told to
    /// wait.
    pub async fn finish_inferences(&self) {
        drop(
            self.peer
                .inbox
                .inferences
                .places
                .acquire_many(MAX_UNANSWERED)
                .await,
        );
    }
}

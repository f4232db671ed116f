//! Inference on the agent's model. A request leaves after the commit, and its answer is a later call
//! to an [`on_inference`](crate::on_inference) handler.

use serde::Serialize;

use crate::{Result, export::handler, exports::describe::HandlerKind, host::inference};
pub use crate::{
    exports::inference_results::Completion,
    host::inference::{Model, Usage},
};

/// How a request ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    pub id: String,
    /// An error of the kind `Unavailable` if the agent refused or never answered.
    pub completion: Result<Completion>,
}

/// More of an answer that is being streamed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Chunk {
    pub id: String,
    pub delta: String,
}

/// What the agent last said of its model. Needs `modelInfo`.
pub fn model() -> Result<Model> {
    Ok(inference::model_info()?)
}

#[must_use = "nothing happens without `send`"]
pub struct Request {
    request: inference::InferenceRequest,
    handler: Option<String>,
}

impl Request {
    /// A conversation that starts with this message from the user.
    pub fn new(prompt: impl Into<String>) -> Self {
        let request = inference::InferenceRequest {
            handler: String::new(),
            chunk_handler: None,
            messages: Vec::new(),
            conversation_id: None,
            max_tokens: None,
            temperature: None,
            preferences: None,
            payload: String::new(),
            extra: None,
        };
        Self {
            request,
            handler: None,
        }
        .user(prompt)
    }

    pub fn user(self, text: impl Into<String>) -> Self {
        self.message("user", text.into())
    }

    pub fn assistant(self, text: impl Into<String>) -> Self {
        self.message("assistant", text.into())
    }

    fn message(mut self, role: &str, text: String) -> Self {
        self.request.messages.push(inference::Message {
            role: role.into(),
            text,
            extra: None,
        });
        self
    }

    pub fn conversation(mut self, id: impl Into<String>) -> Self {
        self.request.conversation_id = Some(id.into());
        self
    }

    pub fn max_tokens(mut self, tokens: u32) -> Self {
        self.request.max_tokens = Some(tokens);
        self
    }

    pub fn temperature(mut self, temperature: f64) -> Self {
        self.request.temperature = Some(temperature);
        self
    }

    /// Further hints, such as `model`, from an object. The agent may ignore them.
    pub fn preferences(mut self, members: &impl Serialize) -> Result<Self> {
        self.request.preferences = Some(serde_json::to_string(members)?);
        Ok(self)
    }

    /// Needed when the plugin has several inference handlers.
    pub fn handler(self, name: impl Into<String>) -> Self {
        Self {
            handler: Some(name.into()),
            ..self
        }
    }

    /// Also streams the answer to this [`on_inference_chunk`](crate::on_inference_chunk) handler, where that is granted.
    pub fn stream_to(mut self, handler: impl Into<String>) -> Self {
        self.request.chunk_handler = Some(handler.into());
        self
    }

    /// Queues the request and returns its id. The handlers get `payload` back.
    pub fn send(mut self, payload: &(impl Serialize + ?Sized)) -> Result<String> {
        self.request.handler =
            handler::choose(&HandlerKind::Inference, self.handler.as_deref())?.into();
        self.request.payload = serde_json::to_string(payload)?;
        Ok(inference::request(&self.request)?)
    }
}

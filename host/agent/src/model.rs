//! The model that an application lends to a server (MCPL §11, §12).

use std::sync::Arc;

use futures_util::{FutureExt as _, future::BoxFuture};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use vivarium_protocol::{Id, jsonrpc};

use crate::View;

type Handler =
    dyn Fn(Prompt, Chunks) -> BoxFuture<'static, Result<Completion, String>> + Send + Sync;

#[derive(Clone)]
pub struct Model {
    pub(crate) info: Value,
    pub(crate) handler: Arc<Handler>,
}

impl Model {
    /// `info` is the result of `model/info`. The handler's error is shown to the server, and its
    /// future is dropped when the request is cancelled, times out or loses its grant.
    pub fn new<F>(
        info: Value,
        handler: impl Fn(Prompt, Chunks) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Completion, String>> + Send + 'static,
    {
        Self {
            info,
            handler: Arc::new(move |prompt, chunks| handler(prompt, chunks).boxed()),
        }
    }
}

/// What a server wants completed.
#[derive(Debug)]
pub struct Prompt {
    pub feature_set: String,
    pub conversation_id: Option<String>,
    /// The messages, each with its role.
    pub messages: Vec<(String, View)>,
    pub preferences: Preferences,
}

/// What the server would like of a completion, which the model may ignore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preferences {
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Completion {
    /// The whole text, whether or not it was streamed.
    pub content: String,
    pub model: String,
    pub finish_reason: FinishReason,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    EndTurn,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// Takes a completion's text as it is made, and passes it on if the server asked for a stream.
pub struct Chunks {
    request: Id,
    outgoing: Option<mpsc::Sender<String>>,
    sent: u64,
}

impl Chunks {
    pub(crate) fn new(request: Id, outgoing: Option<mpsc::Sender<String>>) -> Self {
        Self {
            request,
            outgoing,
            sent: 0,
        }
    }

    /// Waits while the server is behind.
    pub async fn send(&mut self, delta: &str) {
        let Some(outgoing) = self.outgoing.as_ref().filter(|_| !delta.is_empty()) else {
            return;
        };
        let chunk = json!({"requestId": self.request, "index": self.sent, "delta": delta});
        // Sending fails only once the session has ended.
        let _ = outgoing
            .send(jsonrpc::notification("inference/chunk", chunk))
            .await;
        self.sent += 1;
    }
}

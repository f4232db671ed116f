//! A server's MCPL requests to the agent: inference, the model and its channels.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::{sync::oneshot, time::timeout};
use vivarium_policy::Name;
use vivarium_protocol::{Id, Method, Need, RpcError, code};

use super::{
    attachment::{Attachment, Client},
    content,
    questions::no_answer,
    requests::Requests,
};
use crate::{
    members::{Members, member},
    session::{
        Binding,
        flow::overloaded,
        guard::require_method,
        request::{Outcome, Pending},
    },
};

/// How long an agent gets to have room for a message, and then to answer it.
const ROOM_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct LiveRequests {
    attachment: Arc<Attachment>,
    requests: Arc<Requests>,
    /// This lock is held until a message has left, so that the agent sees the server's order.
    output_order: tokio::sync::Mutex<()>,
    /// The server's ids for the inference requests that the agent is streaming, by the host's.
    streaming: Mutex<HashMap<u64, Id>>,
}

/// One request that has passed the guard once, and must again as it leaves.
struct LiveRequest {
    client: Arc<Client>,
    id: Option<Id>,
    method: Method,
    params: Members,
    feature_set: Option<Name>,
    streams: bool,
}

/// Forgets a streaming request however it ends.
struct Streaming<'a>(&'a LiveRequests, u64);

impl Drop for Streaming<'_> {
    fn drop(&mut self) {
        self.0.streaming.lock().remove(&self.1);
    }
}

impl LiveRequests {
    pub fn new(attachment: &Arc<Attachment>, requests: &Arc<Requests>) -> Arc<Self> {
        Arc::new(Self {
            attachment: attachment.clone(),
            requests: requests.clone(),
            output_order: tokio::sync::Mutex::default(),
            streaming: Mutex::default(),
        })
    }

    /// The server's id for the request to which a chunk with this id belongs.
    pub fn streaming_id(&self, ours: u64) -> Option<Id> {
        self.streaming.lock().get(&ours).cloned()
    }

    /// Passes one of the server's messages to the agent, always as a request.
    pub fn pass(
        self: &Arc<Self>,
        id: Option<Id>,
        method: Method,
        mut params: Members,
    ) -> Result<Pending, RpcError> {
        // What needs no capability is the host's own to say.
        if method.need() == Need::Nothing {
            return Err(RpcError::method_not_found(method.name()));
        }
        let is_inference = method == Method::RequestInference;
        let names_set = is_inference || params.contains_key("featureSet");
        let feature_set = names_set.then(|| feature_set(&params)).transpose()?;
        let streams = is_inference && params.get("stream").is_some_and(|it| it.get() != "false");
        let client = self.attachment.client();
        let Binding { guard, agent, .. } = &*client.binding;
        guard.admit_outbound(method, feature_set.as_ref())?;
        if self.attachment.is_away() {
            return Err(agent_is_away());
        }
        // A plain client's permit has channels for the host's tools, but it knows no MCPL request.
        if !agent.is_mcpl() {
            return Err(RpcError::method_not_found(method.name()));
        }
        if streams {
            guard.check(Method::InferenceChunk)?;
        }
        if is_inference && self.requests.is_waiting_for(Method::BeforeInference) {
            let message = "A server cannot ask for inference while its hook runs";
            return Err(RpcError::new(code::CAPABILITY_DENIED, message));
        }

        let messages = member::<Vec<IgnoredAny>>(&params, "messages").filter(|_| !is_inference);
        for _ in 0..messages.map_or(1, |messages| messages.len().max(1)) {
            let sandbox = &self.attachment.context().sandbox;
            sandbox.charge_event().map_err(overloaded)?;
        }
        content::screen_members(&mut params, agent.handshake().map(|it| &it.edge))?;
        let request = LiveRequest {
            client,
            id,
            method,
            params,
            feature_set,
            streams,
        };
        Ok(Box::pin(self.clone().send(request)))
    }

    async fn send(self: Arc<Self>, request: LiveRequest) -> Outcome {
        let (method, client) = (request.method, &request.client);
        let in_order = self.output_order.lock().await;
        let Binding { guard, agent, .. } = &*client.binding;
        let clearing = guard.clear(method, request.feature_set.as_ref());
        let cleared = timeout(ROOM_PATIENCE, agent.closed.run_until_cancelled(clearing)).await;
        let slot = cleared
            .map_err(|_| no_answer())?
            .ok_or_else(agent_is_away)??;
        if request.streams {
            require_method(slot.permit(), Method::InferenceChunk)?;
        }
        let (sender, answer) = oneshot::channel();
        let streaming = {
            // The lock is held while sending, so that the first chunk finds its request.
            let mut streaming = self.streaming.lock();
            let ours = slot.send(method, request.params, |answer| {
                let _ = sender.send(answer.map(ToOwned::to_owned));
            });
            if let Some(its) = request.id.filter(|_| request.streams) {
                streaming.insert(ours, its);
            }
            Streaming(&self, ours)
        };
        drop(in_order);

        let pause = (method == Method::RequestInference).then(|| self.requests.pause());
        let answer = timeout(ANSWER_PATIENCE, answer).await;
        drop((pause, streaming));
        if request.streams {
            // The answer must stay behind the chunks that came before it.
            drop(client.in_order.lock().await);
        }
        answer.ok().and_then(Result::ok).ok_or_else(no_answer)?
    }
}

/// Has the code that MCPL's agents give when they are busy, so that the server may ask again.
fn agent_is_away() -> RpcError {
    RpcError::new(code::OVERLOADED, "The agent is away; try again later")
}

/// The feature set that a message names.
pub(super) fn feature_set(params: &Members) -> Result<Name, RpcError> {
    member(params, "featureSet")
        .ok_or_else(|| RpcError::invalid_params("Invalid params: `featureSet` must be a name"))
}

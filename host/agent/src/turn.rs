//! What a server hears of the agent's own turns: the context hook and the lifecycle (MCPL §10).

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use vivarium_protocol::{jsonrpc, mcpl::Capability};

use crate::{Agent, Error, Grant, Usage, View, agent::read, inbox::Extras, reference::Source};

const HOOK: &str = "context/beforeInference";
const LIFECYCLE: &str = "inference/lifecycle";
/// A hook has this long to answer (MCPL §10.6).
const HOOK_TIMEOUT: Duration = Duration::from_secs(5);

/// One inference of the agent's.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Turn {
    pub inference_id: String,
    pub conversation_id: String,
    pub turn_index: u64,
    /// Reaches only a server that may observe.
    pub user_message: Option<String>,
    /// The model, in the shape of a `model/info` result.
    pub model: Value,
    /// The context of the agent's channels (MCPL §14.4).
    pub channels: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Position {
    System,
    BeforeUser,
    AfterUser,
}

impl Position {
    pub fn capability(self) -> Capability {
        match self {
            Self::System => Capability::InjectSystem,
            Self::BeforeUser => Capability::InjectBeforeUser,
            Self::AfterUser => Capability::InjectAfterUser,
        }
    }
}

/// What a hook adds to a turn.
#[derive(Debug, Default)]
pub struct Contribution {
    /// The feature set that the server claims the contribution is from.
    pub feature_set: Option<String>,
    pub injections: Vec<Injection>,
    /// Why each of the other injections was dropped, for the operator.
    pub dropped: Vec<String>,
}

#[derive(Debug)]
pub struct Injection {
    pub namespace: String,
    pub position: Position,
    pub content: View,
    /// The injection as it came. It holds the addresses of references, so it is not for a model.
    pub raw: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    feature_set: Option<String>,
    context_injections: Option<Vec<Value>>,
}

/// A turn that has been announced. Dropping it announces that it was aborted.
#[must_use = "dropping it aborts the turn"]
pub struct Started<'a> {
    agent: &'a Agent,
    /// `None` once the end has been announced, or if the start was not.
    turn: Option<&'a Turn>,
}

impl Grant {
    /// Whether the hook is called: a server that may only inject still is (§10.1).
    pub fn has_hook(&self) -> bool {
        use Capability::*;
        [Observe, InjectSystem, InjectBeforeUser, InjectAfterUser]
            .iter()
            .any(|leaf| self.capabilities().has(*leaf))
    }
}

impl Agent {
    /// Runs the server's hook, if it has one. After an error, which a timeout is, the turn should
    /// go on without it.
    pub async fn before_inference(&self, turn: &Turn) -> Result<Contribution, Error> {
        let grant = self.grant();
        if !grant.has_hook() {
            return Ok(Contribution::default());
        }
        let mut params = turn.ids();
        params["userMessage"] = json!(
            turn.user_message
                .as_ref()
                .filter(|_| grant.capabilities().has(Capability::Observe))
        );
        params["model"] = turn.model.clone();
        if let Some(channels) = &turn.channels {
            params["channels"] = channels.clone();
        }
        let answer = self
            .peer
            .request(
                self.peer.next_id(),
                HOOK,
                params,
                Extras::default(),
                HOOK_TIMEOUT,
            )
            .await?;
        // §5.4: the grant that counts is the one in force now.
        let grant = self.grant();
        let Response {
            feature_set,
            context_injections,
        } = read(HOOK, &answer)?;
        let mut contribution = Contribution {
            feature_set,
            ..Contribution::default()
        };
        for raw in context_injections.unwrap_or_default() {
            match self.authorise(&grant, raw) {
                Ok(injection) => contribution.injections.push(injection),
                Err(why) => contribution.dropped.push(why),
            }
        }
        Ok(contribution)
    }

    /// Authorises an injection by its position alone: the feature set that a response claims must
    /// play no part (§5.4, §10.8).
    fn authorise(&self, grant: &Grant, raw: Value) -> Result<Injection, String> {
        let position =
            Position::deserialize(&raw["position"]).map_err(|_| "its position is unknown")?;
        if !grant.capabilities().has(position.capability()) {
            return Err(format!("{} is not granted", position.capability()));
        }
        let namespace = raw["namespace"]
            .as_str()
            .ok_or("it has no namespace")?
            .to_owned();
        let content = self
            .references()
            .view_of(&raw["content"], Source::Injection(&namespace));
        Ok(Injection {
            content: content.ok_or("it has no content")?,
            namespace,
            position,
            raw,
        })
    }

    /// Announces a turn, if `inferenceLifecycle` is granted.
    pub async fn start_turn<'a>(&'a self, turn: &'a Turn) -> Result<Started<'a>, Error> {
        let Some(params) = self.lifecycle(turn, "started") else {
            return Ok(Started {
                agent: self,
                turn: None,
            });
        };
        self.peer.notify(LIFECYCLE, params).await?;
        Ok(Started {
            agent: self,
            turn: Some(turn),
        })
    }

    fn lifecycle(&self, turn: &Turn, phase: &str) -> Option<Value> {
        let granted = self.peer.inbox.grant.lock().capabilities();
        let mut params = turn.ids();
        params["phase"] = phase.into();
        if granted.has(Capability::ModelInfo) {
            params["model"] = turn.model.clone();
        }
        granted
            .has(Capability::InferenceLifecycle)
            .then_some(params)
    }
}

impl Turn {
    fn ids(&self) -> Value {
        json!({"inferenceId": self.inference_id, "conversationId": self.conversation_id, "turnIndex": self.turn_index})
    }
}

impl Started<'_> {
    pub async fn complete(self, usage: Option<Usage>) -> Result<(), Error> {
        self.end("completed", usage).await
    }

    pub async fn fail(self) -> Result<(), Error> {
        self.end("failed", None).await
    }

    async fn end(mut self, phase: &str, usage: Option<Usage>) -> Result<(), Error> {
        let Some(mut params) = self
            .turn
            .take()
            .and_then(|turn| self.agent.lifecycle(turn, phase))
        else {
            return Ok(());
        };
        if let Some(usage) = usage {
            params["usage"] = json!(usage);
        }
        self.agent.peer.notify(LIFECYCLE, params).await
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        if let Some(params) = self
            .turn
            .and_then(|turn| self.agent.lifecycle(turn, "aborted"))
        {
            // §10.5 asks for an attempt, not for delivery.
            let _ = self
                .agent
                .peer
                .inbox
                .outgoing
                .try_send(jsonrpc::notification(LIFECYCLE, params));
        }
    }
}

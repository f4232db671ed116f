use std::sync::Arc;

use vivarium_policy::Name;
use vivarium_protocol::{
    json::Object,
    mcpl::{Capabilities, Capability},
    object,
};
use wasmtime::Store;

use super::{Entered, Entry, Exports, value};
use crate::{
    ErrorKind, Failure,
    bindings::hooks::{self, Phase, Position},
    guest::Guest,
    members::{Members, assemble, optional},
};

const MAX_INJECTIONS: usize = 256;

pub struct BeforeInference {
    pub handler: Name,
    /// The parameters of `context/beforeInference`, whatever the agent put in them.
    pub params: Arc<Object>,
}

impl BeforeInference {
    /// Returns the capabilities of which the hook needs at least one.
    pub fn capabilities() -> Capabilities {
        [
            Capability::Observe,
            Capability::InjectSystem,
            Capability::InjectBeforeUser,
            Capability::InjectAfterUser,
        ]
        .into_iter()
        .collect()
    }
}

pub struct Injection {
    /// The injection as the agent gets it (MCPL §10.4).
    pub object: Object,
}

impl Entry for BeforeInference {
    type Output = Vec<Injection>;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Vec<Injection>> {
        let mut params = Members::of(&self.params);
        let granted = store.data_mut().call().permit.capabilities() & Self::capabilities();
        // The grant may have narrowed since the hook was queued.
        if granted.is_empty() {
            return Ok(Err(Failure::new(
                ErrorKind::Denied,
                "The hook is no longer granted",
            )));
        }
        if !granted.has(Capability::Observe) {
            // A member that we do not know could hold the user's words as well.
            params.keep_only(&[
                "inferenceId",
                "conversationId",
                "turnIndex",
                "model",
                "channels",
            ]);
        }
        let turn = hooks::Turn {
            inference_id: params.text("inferenceId"),
            conversation_id: params.take("conversationId"),
            turn_index: params.take("turnIndex"),
            user_message: params.take("userMessage"),
            model: params.model("model"),
            extra: params.extra(),
        };
        let returned = value!(
            exports
                .hooks()?
                .call_before_inference(&mut *store, &self.handler, &turn)
                .await?
        );
        if returned.len() > MAX_INJECTIONS {
            return Ok(Err(Failure::invalid(format!(
                "A hook returns at most {MAX_INJECTIONS} injections"
            ))));
        }
        let mut injections = Vec::new();
        for injection in returned {
            injections.push(value!(store.data_mut().injection(injection).await));
        }
        Ok(Ok(injections))
    }

    const IS_HOOK: bool = true;
}

impl Guest {
    async fn injection(&mut self, injection: hooks::Injection) -> Result<Injection, Failure> {
        let position = match injection.position {
            Position::System => "system",
            Position::BeforeUser => "beforeUser",
            Position::AfterUser => "afterUser",
        };
        let content = self.blocks(injection.content).await?.blocks;
        let object = object! {
            "namespace": injection.namespace.unwrap_or_else(|| self.call().permit.offer().manifest().name.to_string()),
            "position": position,
            "content": content,
            "metadata": optional("An injection's metadata", injection.metadata)?,
        };
        Ok(Injection {
            object: assemble(object, injection.extra)?,
        })
    }
}

pub struct Lifecycle {
    pub handler: Name,
    /// The parameters of `inference/lifecycle`.
    pub params: Arc<Object>,
}

impl Entry for Lifecycle {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let mut params = Members::of(&self.params);
        // The event must carry no content (MCPL §10.5), even if the agent put some in.
        let mut kept = vec![
            "inferenceId",
            "conversationId",
            "turnIndex",
            "phase",
            "usage",
        ];
        if store
            .data_mut()
            .call()
            .permit
            .capabilities()
            .has(Capability::ModelInfo)
        {
            kept.push("model");
        }
        params.keep_only(&kept);
        let event = hooks::LifecycleEvent {
            inference_id: params.text("inferenceId"),
            conversation_id: params.take("conversationId"),
            turn_index: params.take("turnIndex"),
            phase: match &*params.text("phase") {
                "started" => Phase::Started,
                "completed" => Phase::Completed,
                "aborted" => Phase::Aborted,
                "failed" => Phase::Failed,
                other => Phase::Other(other.into()),
            },
            model: params.model("model"),
            usage: params.usage(),
            extra: params.extra(),
        };
        exports
            .hooks()?
            .call_lifecycle(store, &self.handler, &event)
            .await
    }

    const IS_HOOK: bool = true;
}

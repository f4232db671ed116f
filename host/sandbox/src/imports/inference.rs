use std::time::Duration;

use serde::{Deserialize, Serialize};
use vivarium_policy::{HandlerKind, Name};
use vivarium_protocol::{json::Object, mcpl::Capability, object};
use vivarium_store::{Due, JobKind};

use crate::{
    ErrorKind, Failure,
    bindings::inference,
    guest::Guest,
    members::{Members, assemble},
};

/// The stored body of an inference request.
#[derive(Serialize, Deserialize)]
pub struct InferenceJob {
    pub handler: Name,
    pub chunk_handler: Option<Name>,
    pub payload: String,
    /// The parameters of `inference/request`, but for `stream`, which depends on the session's
    /// grant.
    pub params: Object,
}

impl inference::Host for Guest {
    fn request(&mut self, request: inference::InferenceRequest) -> Result<String, Failure> {
        let handler = self.handler(HandlerKind::Inference, &request.handler)?;
        let chunk_handler = request
            .chunk_handler
            .map(|name| self.handler(HandlerKind::InferenceChunk, &name))
            .transpose()?;
        let feature_set = handler
            .feature_set
            .as_deref()
            .ok_or_else(|| Failure::invalid("An inference handler needs a feature set"))?;
        let permit = self.call().permit.clone();
        permit
            .require(Capability::InferenceRequest, feature_set)
            .map_err(|denial| self.refuse(denial))?;
        if self.call().is_hook {
            let remedy = Some("set a timer, and make the request from its handler".into());
            return Err(self.refuse(permit.deny(
                "request inference from a hook".into(),
                "That could loop (MCPL §10.7)",
                remedy,
            )));
        }
        if request.messages.is_empty()
            || request
                .messages
                .iter()
                .any(|message| !matches!(&*message.role, "user" | "assistant"))
        {
            return Err(Failure::invalid(
                "An inference request needs messages, each from `user` or `assistant`",
            ));
        }

        let message = |message: inference::Message| {
            assemble(
                object! { "role": message.role, "content": message.text },
                message.extra,
            )
        };
        let messages = request
            .messages
            .into_iter()
            .map(message)
            .collect::<Result<Vec<_>, _>>()?;
        let preferences = assemble(
            object! { "maxTokens": request.max_tokens, "temperature": request.temperature },
            request.preferences,
        )?;
        let params = object! {
            "featureSet": feature_set,
            "conversationId": request.conversation_id,
            "stream": false,
            "messages": messages,
            "preferences": (!preferences.is_empty()).then_some(preferences),
        };
        let params = assemble(params, request.extra)?;
        let body = InferenceJob {
            handler: handler.name.clone(),
            chunk_handler: chunk_handler.map(|handler| handler.name),
            payload: request.payload,
            params,
        };

        self.context
            .charge_event()
            .map_err(|limit| self.refuse(limit))?;
        let job = self.job(
            JobKind::Inference,
            None,
            &handler,
            &body,
            Due::In(Duration::ZERO),
        );
        let id = job.name.clone();
        self.call().transaction.put_job(job)?;
        Ok(id)
    }

    fn model_info(&mut self) -> Result<inference::Model, Failure> {
        self.call()
            .permit
            .require_capability(Capability::ModelInfo)
            .map_err(|denial| self.refuse(denial))?;
        let model = self
            .call()
            .model
            .as_deref()
            .and_then(|model| Members::of(model).into_model());
        model.ok_or_else(|| {
            Failure::new(
                ErrorKind::Unavailable,
                "Model information is unavailable: the agent has not given any",
            )
        })
    }
}

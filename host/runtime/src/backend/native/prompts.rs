//! `prompts/get` and `completion/complete`.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;
use vivarium_policy::HandlerKind;
use vivarium_protocol::{RpcError, jsonrpc::Params};
use vivarium_sandbox::exports::{Complete, GetPrompt};

use super::{NativeRequest, questions::Asked};
use crate::{
    audit::Verdict,
    backend::rounds::Round,
    delivery::events,
    session::request::{Answer, raw},
};

const MAX_SUGGESTIONS: usize = 100;

#[derive(Default, Deserialize)]
struct Arguments {
    #[serde(default)]
    name: String,
    arguments: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Completing {
    #[serde(rename = "ref")]
    reference: Reference,
    argument: Typed,
    context: Option<Arguments>,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Reference {
    #[serde(rename = "ref/prompt")]
    Prompt { name: String },
    #[serde(rename = "ref/resource")]
    Resource { uri: String },
}

#[derive(Deserialize)]
struct Typed {
    name: String,
    value: String,
}

pub(super) fn get(request: NativeRequest, params: Params<'_>) -> Result<Answer, RpcError> {
    let Arguments { name, arguments } = params.parse()?;
    let arguments = arguments.unwrap_or_default();
    let round = Round::read(&request, params)?;
    Answer::soon(async move {
        let catalog = request.release().await.catalog();
        let refuse = |message: String| {
            request.refuse(&name, Verdict::Invalid);
            Err(RpcError::invalid_params(message))
        };
        let Some(prompt) = catalog.prompts.get(&name) else {
            return refuse(format!("Unknown prompt {name:.100}"));
        };
        for argument in &prompt.detail.arguments {
            if argument.required && !arguments.contains_key(&argument.name) {
                let missing = &argument.name;
                return refuse(format!("The prompt {name} needs the argument `{missing}`"));
            }
        }
        let entry = Arc::new(GetPrompt {
            name: prompt.name.clone(),
            arguments: arguments.into_iter().collect(),
            edge: request.edge.clone(),
        });
        let feature_set = prompt.feature_set.as_ref();
        let asked = request.converse(round, feature_set, entry, |_| Ok(()));
        let (Asked::Done(result) | Asked::InputRequired(result)) = asked.await?;
        raw(result)
    })
}

pub(super) fn complete(request: NativeRequest, params: Params<'_>) -> Result<Answer, RpcError> {
    let completing: Completing = params.parse()?;
    let view = request.guard().view();
    let (name, is_events) = match &completing.reference {
        Reference::Prompt { name } => (view.prompt_name(name), false),
        Reference::Resource { uri } => (view.resource_name(uri), uri.starts_with(events::URI)),
    };
    if name.is_none() && !is_events {
        return Err(RpcError::invalid_params(
            "Invalid params: there is no such prompt or template",
        ));
    }
    let mut handlers = request.handlers(HandlerKind::Completion).into_iter();
    let handler = handlers.find(|handler| Some(&handler.name) == name);
    Answer::soon(async move {
        let mut values = Vec::new();
        if let Some(handler) = handler {
            let context = completing.context.and_then(|context| context.arguments);
            let entry = Complete {
                handler: handler.name.clone(),
                argument: completing.argument.name,
                typed: completing.argument.value,
                context: context.into_iter().flatten().collect(),
            };
            values = request.call(&handler, entry).await?;
        }
        let (total, has_more) = (values.len(), values.len() > MAX_SUGGESTIONS);
        values.truncate(MAX_SUGGESTIONS);
        raw(json!({"completion": {"values": values, "total": total, "hasMore": has_more}}))
    })
}

//! `prompts/get` and `completion/complete`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use vivarium_policy::HandlerKind;
use vivarium_protocol::{RpcError, jsonrpc::Params};
use vivarium_sandbox::exports::{Complete, GetPrompt};

use super::{
    ask::{Asked, Inquiry},
    request::{Answer, Request, raw},
};
use crate::witness::{Audited as _, Verdict};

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

impl Request {
    pub fn get_prompt(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let Arguments { name, arguments } = params.parse()?;
        let (arguments, inquiry) = (
            arguments.unwrap_or_default(),
            Inquiry::new(&self, "prompts/get", params)?,
        );
        Answer::soon(async move {
            self.session.deployment.refresh_offering().await;
            let catalog = self.session.deployment.release().catalog();
            let witness = self.witness(GetPrompt::ACTION, &name, Verdict::Invalid);
            let prompt = catalog
                .prompts
                .get(&name)
                .ok_or_else(|| RpcError::invalid_params(format!("Unknown prompt {name:.100}")))?;
            if let Some(missing) = prompt
                .detail
                .arguments
                .iter()
                .find(|argument| argument.required && !arguments.contains_key(&argument.name))
            {
                return Err(RpcError::invalid_params(format!(
                    "The prompt {name} needs the argument `{}`",
                    missing.name
                )));
            }
            witness.dismiss();
            let entry = GetPrompt {
                name: prompt.name.clone(),
                arguments: arguments.into_iter().collect(),
                edge: self.edge.clone(),
            };
            let (Asked::Done(result) | Asked::InputRequired(result)) = self
                .converse(
                    inquiry,
                    None,
                    prompt.feature_set.as_ref(),
                    entry.into(),
                    |_| Ok(()),
                )
                .await?;
            raw(result)
        })
    }

    pub fn complete(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let Completing {
            reference,
            argument,
            context,
        } = params.parse()?;
        let (catalog, permit) = (
            self.session.deployment.release().catalog(),
            self.session.authority.permit(),
        );
        let found = match &reference {
            Reference::Prompt { name } => catalog
                .prompts
                .get(name)
                .map(|prompt| (&prompt.name, &prompt.feature_set)),
            Reference::Resource { uri } => {
                let template = catalog
                    .templates
                    .get(uri)
                    .map(|template| (&template.name, &template.feature_set));
                template.or(catalog
                    .resources
                    .get(uri)
                    .map(|fixed| (&fixed.name, &fixed.feature_set)))
            }
        };
        let is_ours = matches!(&reference, Reference::Resource { uri } if uri.starts_with(super::events::URI));
        let name = found
            .filter(|(_, feature_set)| permit.enables(feature_set.as_deref()))
            .map(|(name, _)| name);
        if name.is_none() && !is_ours {
            return Err(RpcError::invalid_params(
                "Invalid params: there is no such prompt or template",
            ));
        }
        let handler = self
            .handlers(HandlerKind::Completion)
            .into_iter()
            .find(|handler| Some(&handler.name) == name);
        Answer::soon(async move {
            let mut values = Vec::new();
            if let Some(handler) = handler {
                let context = context
                    .and_then(|context| context.arguments)
                    .into_iter()
                    .flatten()
                    .collect();
                let entry = Complete {
                    handler: handler.name.clone(),
                    argument: argument.name,
                    typed: argument.value,
                    context,
                };
                values = self
                    .session
                    .deployment
                    .call(self.order(None, handler.feature_set.as_ref()), entry)
                    .await?;
            }
            let total = values.len();
            values.truncate(MAX_SUGGESTIONS);
            raw(
                json!({"completion": {"values": values, "total": total, "hasMore": total > MAX_SUGGESTIONS}}),
            )
        })
    }
}

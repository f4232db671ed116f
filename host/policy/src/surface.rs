//! What a plugin's code handles: its answer to `describe`, as embedded at build time.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};

use vivarium_protocol::{Mirrored, UriTemplate, json::Object, mcpl::Capability, wellformed};

use crate::{Manifest, Name, Offering};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Surface {
    #[serde(flatten)]
    pub offering: Offering,
    pub handlers: Vec<Handler>,
    #[serde(skip)]
    pub library: crate::Library,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handler {
    pub kind: HandlerKind,
    pub name: Name,
    pub feature_set: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HandlerKind {
    Start,
    Timer,
    Webhook,
    Response,
    Socket,
    BeforeInference,
    Lifecycle,
    Inference,
    InferenceChunk,
    Channel,
    ResourceList,
    Completion,
}

impl HandlerKind {
    /// What its feature set must use for it ever to be called.
    fn capability(self) -> Option<Capability> {
        match self {
            Self::Lifecycle => Some(Capability::InferenceLifecycle),
            Self::Inference | Self::InferenceChunk => Some(Capability::InferenceRequest),
            _ => None,
        }
    }
}

impl fmt::Display for HandlerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// A way in which the code disagrees with itself or with its manifest.
#[derive(Debug, thiserror::Error)]
pub enum SurfaceError {
    #[error("there are two of the {0}")]
    Duplicate(String),
    #[error("the {0} belongs to the feature set `{1}`, which plugin.toml does not declare")]
    UnknownFeature(String, Name),
    #[error(
        "the {0} belongs to the feature set `{1}`, so its `uses` in plugin.toml must include \"{2}\""
    )]
    Unused(String, Name, Capability),
    #[error("the webhook `{0}` is missing from `needs.webhooks` in plugin.toml")]
    UndeclaredWebhook(Name),
    #[error("plugin.toml needs the webhook `{0}`, but the code has no handler for it")]
    UnhandledWebhook(Name),
    #[error("the resource `{0}` cannot be offered: {1}")]
    Address(Name, String),
    #[error("clients would refuse the {0} `{1}`: {2}")]
    Listing(&'static str, Name, String),
}

impl Surface {
    pub fn handler(&self, kind: HandlerKind, name: &str) -> Option<&Handler> {
        self.handlers(kind).find(|handler| *handler.name == *name)
    }

    pub fn handlers(&self, kind: HandlerKind) -> impl Iterator<Item = &Handler> {
        self.handlers
            .iter()
            .filter(move |handler| handler.kind == kind)
    }

    pub fn check(&self, manifest: &Manifest) -> Result<(), SurfaceError> {
        let Offering {
            tools,
            prompts,
            resources,
            templates,
        } = &self.offering;
        let prompts = prompts.iter().map(|prompt| {
            (
                format!("prompt `{}`", prompt.name),
                &prompt.feature_set,
                None,
            )
        });
        let resources = resources.iter().chain(templates).map(|resource| {
            (
                format!("resource `{}`", resource.name),
                &resource.feature_set,
                None,
            )
        });
        let tools = tools.iter().map(|tool| {
            (
                format!("tool `{}`", tool.name),
                &tool.feature_set,
                Some(Capability::Tools),
            )
        });
        let handlers = self.handlers.iter().map(|handler| {
            (
                format!("{} handler `{}`", handler.kind, handler.name),
                &handler.feature_set,
                handler.kind.capability(),
            )
        });
        let mut seen = HashSet::new();
        for (what, feature_set, capability) in tools.chain(prompts).chain(resources).chain(handlers)
        {
            if !seen.insert(what.clone()) {
                return Err(SurfaceError::Duplicate(what));
            }
            let Some(name) = feature_set else { continue };
            let Some(feature) = manifest.features.get(name) else {
                return Err(SurfaceError::UnknownFeature(what, name.clone()));
            };
            if let Some(capability) = capability.filter(|capability| !feature.uses.has(*capability))
            {
                return Err(SurfaceError::Unused(what, name.clone(), capability));
            }
        }
        self.check_addresses()?;
        self.check_listings()?;
        self.check_webhooks(manifest)
    }

    fn check_addresses(&self) -> Result<(), SurfaceError> {
        let fixed = self
            .offering
            .resources
            .iter()
            .map(|fixed| (fixed, wellformed::uri(&fixed.uri).err()));
        let templates = self.offering.templates.iter().map(|template| {
            (
                template,
                UriTemplate::parse(&template.uri)
                    .err()
                    .map(|error| error.to_string()),
            )
        });
        let mut seen = HashSet::new();
        for (resource, mistake) in fixed.chain(templates) {
            let reserved = resource
                .uri
                .starts_with("vivarium:")
                .then(|| "the scheme `vivarium` is the host's".into());
            if let Some(mistake) = mistake
                .or(reserved)
                .or((!seen.insert(&resource.uri)).then(|| "another has the same URI".into()))
            {
                return Err(SurfaceError::Address(resource.name.clone(), mistake));
            }
        }
        Ok(())
    }

    fn check_listings(&self) -> Result<(), SurfaceError> {
        let Offering {
            tools,
            prompts,
            resources,
            templates,
        } = &self.offering;
        let refusal =
            |kind, name: &Name, mistake| SurfaceError::Listing(kind, name.clone(), mistake);
        // A listing leaves out its null members.
        let members = |extra: &Object| {
            wellformed::members(
                &extra
                    .clone()
                    .into_iter()
                    .filter(|(_, value)| !value.is_null())
                    .collect(),
            )
        };
        for tool in tools {
            let checked = Mirrored::all_in(&tool.input_schema).and(members(&tool.extra));
            checked.map_err(|mistake| refusal("tool", &tool.name, mistake))?;
        }
        for prompt in prompts {
            let extras = prompt
                .arguments
                .iter()
                .map(|argument| &argument.rest)
                .chain([&prompt.extra]);
            for extra in extras {
                members(extra).map_err(|mistake| refusal("prompt", &prompt.name, mistake))?;
            }
        }
        for resource in resources.iter().chain(templates) {
            let checked = resource
                .mime_type
                .as_deref()
                .map_or(Ok(()), wellformed::mime_type)
                .and(members(&resource.extra));
            checked.map_err(|mistake| refusal("resource", &resource.name, mistake))?;
        }
        Ok(())
    }

    fn check_webhooks(&self, manifest: &Manifest) -> Result<(), SurfaceError> {
        let needed: HashSet<_> = manifest
            .all_needs()
            .flat_map(|needs| &needs.webhooks)
            .collect();
        let handled: HashSet<_> = self
            .handlers(HandlerKind::Webhook)
            .map(|handler| &handler.name)
            .collect();
        if let Some(name) = handled.difference(&needed).min() {
            return Err(SurfaceError::UndeclaredWebhook((*name).clone()));
        }
        if let Some(name) = needed.difference(&handled).min() {
            return Err(SurfaceError::UnhandledWebhook((*name).clone()));
        }
        Ok(())
    }
}

//! Whether a manifest asks for what its plugin's handlers need, and for nothing that no handler
//! would serve.
//!
//! A host can run a plugin that fails this, with parts of it never called. So only building checks
//! it.

use vivarium_policy::{HandlerKind, Manifest, Surface};
use vivarium_protocol::mcpl::Capability::{self, *};

use crate::Problem;

/// Each kind of handler is called only under one of its capabilities, and they serve nothing
/// without one.
const PAIRS: &[(HandlerKind, &[Capability])] = &[
    (
        HandlerKind::BeforeInference,
        &[InjectBeforeUser, InjectAfterUser, InjectSystem, Observe],
    ),
    (HandlerKind::Lifecycle, &[InferenceLifecycle]),
    (HandlerKind::Inference, &[InferenceRequest]),
    (
        HandlerKind::Channel,
        &[
            ChannelsRegister,
            ChannelsIncoming,
            ChannelsPublish,
            ChannelsLifecycle,
            ChannelsStreaming,
            ChannelsAcknowledge,
            ChannelsTyping,
        ],
    ),
];

/// Names every disagreement at once.
pub fn check_agreement(manifest: &Manifest, surface: &Surface) -> Result<(), Problem> {
    let mut faults: Vec<_> = surface
        .check(manifest)
        .err()
        .iter()
        .map(ToString::to_string)
        .collect();
    for &(kind, capabilities) in PAIRS {
        let used = manifest.features.iter().find_map(|(name, feature)| {
            Some((
                name,
                capabilities
                    .iter()
                    .find(|capability| feature.uses.has(**capability))?,
            ))
        });
        match (surface.handlers(kind).next(), used) {
            (Some(handler), None) => faults.push(format!(
                "the {kind} handler `{}` would never run: add \"{}\" to a feature set's `uses` in plugin.toml",
                handler.name, capabilities[0]
            )),
            (None, Some((set, capability))) => faults.push(format!(
                "the feature set `{set}` in plugin.toml uses \"{capability}\", but the code has no {kind} handler"
            )),
            _ => {}
        }
    }
    let offering = &surface.offering;
    let prompts = offering.prompts.iter().map(|prompt| &prompt.name);
    let completable: Vec<_> = prompts
        .chain(offering.templates.iter().map(|template| &template.name))
        .collect();
    // A dynamic plugin may offer the prompt later.
    for handler in surface
        .handlers(HandlerKind::Completion)
        .filter(|_| !manifest.dynamic)
    {
        if !completable.contains(&&handler.name) {
            faults.push(format!(
                "the completion handler `{}` is not named after a prompt or a template",
                handler.name
            ));
        }
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Problem::Disagreement(faults))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(uses: &str, handlers: &str) -> Result<(), String> {
        let manifest = format!(
            "name = 'a'\nversion = '1.0.0'\n[features.b]\ndescription = 'c'\nuses = ['{uses}']"
        );
        let surface = serde_json::from_str(&format!(r#"{{"handlers": [{handlers}]}}"#)).unwrap();
        check_agreement(&Manifest::parse(&manifest).unwrap(), &surface)
            .map_err(|problem| problem.to_string())
    }

    #[test]
    fn each_handler_needs_its_capability_and_each_capability_its_handler() {
        for (kind, capabilities) in PAIRS {
            let handler = format!(r#"{{"kind": "{kind}", "name": "h"}}"#);
            assert_eq!(verdict(capabilities[0].path(), &handler), Ok(()));
            assert!(
                verdict("tools", &handler)
                    .unwrap_err()
                    .contains(&format!("add \"{}\"", capabilities[0]))
            );
            assert!(
                verdict(capabilities[0].path(), "")
                    .unwrap_err()
                    .contains(&format!("no {kind} handler"))
            );
        }
    }

    #[test]
    fn every_disagreement_is_named_at_once() {
        let handlers = r#"{"kind": "timer", "name": "t", "featureSet": "absent"}, {"kind": "completion", "name": "x"}"#;
        let message = verdict("inferenceLifecycle", handlers).unwrap_err();
        for expected in [
            "feature set `absent`",
            "no lifecycle handler",
            "completion handler `x`",
        ] {
            assert!(message.contains(expected), "{message}");
        }
    }
}

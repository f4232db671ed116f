//! A report on a plugin, as JSON.

use serde_json::{Value, json};
use vivarium_package::Plugin;
use vivarium_policy::{Limit, Offer, invisible};
use vivarium_protocol::json::Object;

/// What a plugin says and can reach under a policy.
pub fn report(plugin: &Plugin, offer: &Offer) -> Value {
    let Plugin {
        digest,
        kind,
        surface,
        ..
    } = plugin;
    let manifest = offer.manifest();
    let tools = surface
        .offering
        .tools
        .iter()
        .filter(|tool| offer.policy().allows_tool(&tool.name));
    let unmet = offer
        .shortfalls()
        .iter()
        .map(|lack| json!({"featureSet": lack.feature_set, "need": lack.need, "flag": lack.flag}));
    let limits = Limit::ALL.iter().map(|limit| {
        (
            limit.name().into(),
            json!({"value": offer.limits().show(*limit), "meaning": limit.meaning()}),
        )
    });
    json!({
        "name": manifest.name,
        "version": manifest.version,
        "description": manifest.description,
        "digest": vivarium_control::show_digest(digest),
        "size": plugin.size(),
        "kind": kind,
        "hasManifest": !manifest.is_stand_in,
        "open": manifest.open,
        "imports": plugin.imports(),
        "tools": tools.collect::<Vec<_>>(),
        "leftOut": surface.library.left_out,
        "prompts": surface.offering.prompts,
        "resources": surface.offering.resources,
        "resourceTemplates": surface.offering.templates,
        "handlers": surface.handlers,
        "settings": manifest.settings,
        "needs": manifest.needs,
        "featureSets": manifest.features,
        "unmet": unmet.collect::<Vec<_>>(),
        "limits": limits.collect::<Object>(),
        "mcpl": offer.advertisement(),
    })
}

pub(super) fn findings(report: &Value) -> Vec<invisible::Finding> {
    // The MCPL manifest repeats the feature sets.
    let said = report
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "mcpl");
    invisible::find(
        &said
            .map(|(key, member)| (key.clone(), member.clone()))
            .collect(),
    )
}

pub(super) fn with_findings(mut report: Value) -> Value {
    report["invisible"] = json!(findings(&report));
    report
}

//! What a manifest asks for, in words.

use maud::{Markup, html};
use vivarium_policy::{Access, Feature, Manifest, Name, Risk, SecretNeed};

use crate::widgets::{Tone, badge, choice};

/// In `needs.dirs`, this name stands for whichever folders are given without a name.
pub const ANY_FOLDER: &str = "*";

#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// An address rule, with `{settings.NAME}` still in it.
    Address(&'a str),
    Folder(&'a str, Access),
    /// A secret, which has no `SecretNeed` if it only checks a webhook's signature.
    Secret(&'a Name, Option<&'a SecretNeed>),
    Variable(&'a Name),
    Webhook(&'a Name),
}

/// Each need, with the feature set that has it unless the whole plugin does.
pub fn needs(manifest: &Manifest) -> Vec<(Need<'_>, Option<&Name>)> {
    let features = manifest
        .features
        .iter()
        .map(|(name, feature)| (Some(name), &feature.needs));
    let mut all = Vec::new();
    for (feature, needs) in [(None, &manifest.needs)].into_iter().chain(features) {
        let signing = needs
            .webhooks
            .iter()
            .filter_map(|name| manifest.signature(name));
        let own = (needs.net.iter().map(|rule| Need::Address(rule)))
            .chain(
                needs
                    .dirs
                    .iter()
                    .map(|(name, access)| Need::Folder(name, *access)),
            )
            .chain(
                needs
                    .secrets
                    .iter()
                    .map(|(name, need)| Need::Secret(name, Some(need))),
            )
            .chain(signing.map(|signature| Need::Secret(&signature.secret, None)))
            .chain(needs.env.iter().map(Need::Variable))
            .chain(needs.webhooks.iter().map(Need::Webhook));
        all.extend(own.map(|need| (need, feature)));
    }
    all
}

/// Where the host will put a secret.
pub fn secret_use(need: Option<&SecretNeed>) -> String {
    let Some(SecretNeed {
        description,
        to,
        places,
        ..
    }) = need
    else {
        return "Checks a webhook's signature.".into();
    };
    let places: Vec<_> = places.iter().map(ToString::to_string).collect();
    let to = if to.is_empty() {
        String::new()
    } else {
        format!(", to {}", to.join(", "))
    };
    let description = if description.is_empty() {
        String::new()
    } else {
        format!("{}. ", description.trim_end_matches('.'))
    };
    format!("{description}Goes in {}{to}", places.join(", "))
}

/// What a feature set does to an agent that grants it.
pub fn powers(feature: &Feature) -> String {
    let power = |path: &'static str| match path {
        "tools" => "offers tools",
        "pushEvents" => "sends events",
        "modelInfo" => "learns the model's name",
        "inferenceLifecycle" => "follows the model's turns",
        _ if path.ends_with(".observe") => "reads the user's messages",
        _ if path.contains(".inject.") => "adds to the model's context",
        _ if path.starts_with("inferenceRequest") => "runs the agent's model",
        _ if path.starts_with("channels.") => "carries conversations",
        _ => path,
    };
    let mut powers: Vec<_> = feature
        .uses
        .iter()
        .map(|capability| power(capability.path()))
        .collect();
    powers.dedup();
    powers.join(", ")
}

pub fn is_among(risk: Risk, texts: &[String]) -> bool {
    texts
        .iter()
        .any(|text| text.parse::<Risk>().is_ok_and(|named| named == risk))
}

pub fn above_ceiling() -> Markup {
    html! { " " (badge(Tone::Warn, "Above the ceiling")) }
}

pub fn risk_choice(risk: Risk, accepted: &[String], is_above_ceiling: bool) -> Markup {
    let meaning = match risk {
        Risk::PlainHttpSecrets => "Secrets may travel without TLS.",
        Risk::EnvSecrets => "The plugin may hold a secret's value, as an environment variable.",
        Risk::ObserveAndSend => {
            "The plugin may read the user's messages although it can send data out."
        }
        Risk::Changes => "The plugin may change what it says and needs, without approval.",
    };
    let name = risk.to_string();
    let label = html! { code { (name) } @if is_above_ceiling { (above_ceiling()) } };
    choice("allow", &name, is_among(risk, accepted), label, meaning)
}

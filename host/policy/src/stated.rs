//! The feature sets that a server states in its handshake, where its file declares none.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use vivarium_protocol::mcpl::{self, Capabilities, Capability};

use crate::{Feature, Manifest, Name, manifest::MAX_FEATURES};

/// The feature set of the events that a server sends on Claude Code's channel.
pub const CLAUDE_CHANNEL_SET: &str = "claude.channel";
/// All of a server's feature sets may take as much as a manifest.
const MAX_BYTES: usize = 256 << 10;

/// A feature set before it has been checked.
struct Draft<'a> {
    name: String,
    uses: Capabilities,
    declaration: &'a Value,
}

impl Manifest {
    /// Whether the running server says which feature sets there are.
    pub fn takes_stated_features(&self) -> bool {
        self.open && (self.features.is_empty() || self.has_stated_features)
    }

    /// This manifest with a server's feature sets, in place of any that it stated earlier.
    pub fn with_stated_features(&self, features: BTreeMap<Name, Feature>) -> Self {
        Self {
            features,
            has_stated_features: true,
            ..self.clone()
        }
    }
}

/// The names of the feature sets in a server's MCPL manifest, each with its declaration.
pub fn declared_feature_sets(mcpl: &Value) -> Vec<(&str, &Value)> {
    match &mcpl["featureSets"] {
        Value::Object(sets) => sets.iter().map(|(name, set)| (&**name, set)).collect(),
        // Servers from before MCPL 0.5 send a list.
        Value::Array(sets) => sets
            .iter()
            .map(|set| (set["name"].as_str().unwrap_or_default(), set))
            .collect(),
        _ => Vec::new(),
    }
}

/// Reads the feature sets in a server's `capabilities.experimental`, and leaves out those that a
/// manifest could not have.
pub fn stated_features(experimental: &Value) -> BTreeMap<Name, Feature> {
    let mcpl = &experimental["mcpl"];
    let mut drafts = drafts_of(mcpl);
    let claimed = all_uses(&drafts);
    let other = json!({"description": "What the server advertises outside its feature sets"});
    drafts.extend(unclaimed(advertised(mcpl) - claimed, &other));
    let channel = json!({"description": "Messages that the server sends on Claude Code's channel"});
    if experimental["claude/channel"].is_object() {
        drafts.push(Draft {
            name: CLAUDE_CHANNEL_SET.into(),
            uses: Capability::PushEvents.into(),
            declaration: &channel,
        });
    }

    let (mut manifest, mut bytes) = (Manifest::stand_in(""), 0);
    for draft in drafts {
        let feature = json!({
            "description": draft.declaration["description"].as_str().unwrap_or_default(),
            "uses": draft.uses,
            "rollback": draft.declaration["rollback"] == true,
            "tag-ontology": draft.declaration["tagOntology"],
        });
        let size = feature.to_string().len();
        if let (Ok(name), Ok(feature)) =
            (draft.name.parse::<Name>(), serde_json::from_value(feature))
            && bytes + size <= MAX_BYTES
            && !manifest.features.contains_key(&name)
        {
            manifest.features.insert(name.clone(), feature);
            if manifest.is_sound() {
                bytes += size;
            } else {
                manifest.features.remove(&name);
            }
        }
    }
    manifest.features
}

/// Before MCPL 0.5, `uses` was advice that no agent enforced.
fn is_lenient(mcpl: &Value) -> bool {
    let version = mcpl["version"].as_str();
    version.is_some_and(|version| !mcpl::sends_grants(version))
}

fn of(capabilities: &[Capability]) -> Capabilities {
    capabilities.iter().copied().collect()
}

/// The capabilities that are at a path or beneath it.
fn under(path: &str) -> Capabilities {
    let is_under = |capability: &Capability| {
        let rest = capability.path().strip_prefix(path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    Capability::ALL.iter().copied().filter(is_under).collect()
}

fn all_uses(drafts: &[Draft<'_>]) -> Capabilities {
    drafts.iter().flat_map(|draft| draft.uses.iter()).collect()
}

fn advertised(mcpl: &Value) -> Capabilities {
    let advertised = Capabilities::advertised(mcpl);
    // Registering channels and speaking on them had no capabilities of their own before MCPL 0.5.
    if is_lenient(mcpl) && mcpl["channels"].is_object() {
        return advertised | of(&[Capability::ChannelsRegister, Capability::ChannelsIncoming]);
    }
    advertised
}

fn drafts_of(mcpl: &Value) -> Vec<Draft<'_>> {
    let mut drafts = Vec::new();
    for (name, declaration) in declared_feature_sets(mcpl).into_iter().take(MAX_FEATURES) {
        let uses = if is_lenient(mcpl) {
            lenient_uses(&declaration["uses"], advertised(mcpl))
        } else {
            serde_json::from_value(declaration["uses"].clone()).unwrap_or_default()
        };
        drafts.push(Draft {
            name: name.into(),
            uses,
            declaration,
        });
    }
    if is_lenient(mcpl) {
        // Such a server may name any of its feature sets in these messages.
        let claimed = all_uses(&drafts);
        for path in [Capability::PushEvents, Capability::InferenceRequest].map(Capability::path) {
            if (claimed & under(path)).is_empty() {
                for draft in &mut drafts {
                    draft.uses = draft.uses | (advertised(mcpl) & under(path));
                }
            }
        }
    }
    drafts
}

/// Reads a `uses` in which a path stands for all that is advertised beneath it, and one that is
/// unknown stands for nothing.
fn lenient_uses(uses: &Value, advertised: Capabilities) -> Capabilities {
    let mut all = Capabilities::NONE;
    for path in uses
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        all = all | (under(path) & advertised) | Capability::parse(path).into_iter().collect();
    }
    if all.is_empty() {
        Capability::Tools.into()
    } else {
        all
    }
}

/// MCPL grants these capabilities to a connection, so no feature set need use them. A permit has
/// only what some set uses, and so each kind gets a set of its own.
fn unclaimed(capabilities: Capabilities, declaration: &Value) -> Vec<Draft<'_>> {
    let kinds = [
        "channels",
        "contextHooks",
        "inferenceLifecycle",
        "modelInfo",
    ];
    let drafts = kinds.into_iter().map(|kind| Draft {
        name: format!("other.{kind}"),
        uses: capabilities & under(kind),
        declaration,
    });
    drafts.filter(|draft| !draft.uses.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uses(mcpl: Value) -> Vec<String> {
        let features = stated_features(&json!({"mcpl": mcpl}));
        let shown = features.iter();
        shown
            .map(|(name, feature)| format!("{name}: {}", feature.uses))
            .collect()
    }

    #[test]
    fn only_a_server_from_before_0_5_may_push_from_a_set_that_does_not_say_so() {
        let sets = json!([{"name": "beat", "uses": ["tools"]}, {"name": "odd", "uses": ["x"]}]);
        let mcpl = |version| json!({"version": version, "pushEvents": true, "featureSets": sets});
        assert_eq!(
            uses(mcpl("0.4")),
            ["beat: pushEvents, tools", "odd: pushEvents, tools"]
        );
        assert_eq!(uses(mcpl("0.5")), ["beat: tools"]);
    }

    #[test]
    fn what_is_advertised_and_in_no_set_gets_a_set_of_its_kind() {
        let sets = json!({"chat": {"uses": ["channels.publish"]}});
        let channels = json!({"publish": true, "register": true});
        assert_eq!(
            uses(json!({"version": "0.5", "channels": channels, "featureSets": sets})),
            [
                "chat: channels.publish",
                "other.channels: channels.register"
            ]
        );
    }
}

//! What the operator wishes, and the grant that this makes of a server's advertisement.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use vivarium_protocol::{
    Printable, RpcError, code,
    mcpl::{Capabilities, Capability, Update, pattern_matches},
};

use crate::Error;

/// These steer the model or spend its budget, so neither the default nor a wildcard grants them.
const NAMED_ONLY: [Capability; 3] = [
    Capability::InjectSystem,
    Capability::InferenceRequest,
    Capability::InferenceStreaming,
];

/// The most that the operator will grant. In every pattern, `*` stands for one segment.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Only these capabilities are granted. An empty list means all but `inject.system` and
    /// `inferenceRequest`.
    pub allow: Vec<String>,
    /// These capabilities are granted too, on top of `allow` or the default.
    pub also: Vec<String>,
    pub deny: Vec<String>,
    /// Only these feature sets are enabled. An empty list means all.
    pub enabled: Vec<String>,
    pub disabled: Vec<String>,
}

impl Wishes {
    /// A pattern that names nothing is an error, since a misspelt denial would deny nothing.
    pub(crate) fn capabilities(&self) -> Result<Capabilities, Error> {
        let paths: Vec<&str> = Capability::ALL
            .iter()
            .map(|capability| capability.path())
            .collect();
        all_match(
            self.allow.iter().chain(&self.also).chain(&self.deny),
            &paths,
            "capability",
        )?;
        let is_allowed = |capability: &Capability| {
            if NAMED_ONLY.contains(capability) {
                self.allow
                    .iter()
                    .chain(&self.also)
                    .any(|pattern| pattern == capability.path())
            } else {
                self.allow.is_empty()
                    || [&self.allow, &self.also]
                        .iter()
                        .any(|list| any_matches(list, capability.path()))
            }
        };
        let allowed: Capabilities = Capability::ALL.iter().copied().filter(is_allowed).collect();
        Ok(allowed - Capabilities::matching(&self.deny))
    }

    fn selects(&self, set: &str) -> bool {
        (self.enabled.is_empty() || any_matches(&self.enabled, set))
            && !any_matches(&self.disabled, set)
    }
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern_matches(pattern, name))
}

fn all_match<'a>(
    mut patterns: impl Iterator<Item = &'a String>,
    names: &[&str],
    kind: &str,
) -> Result<(), Error> {
    let Some(pattern) =
        patterns.find(|pattern| !names.iter().any(|name| pattern_matches(pattern, name)))
    else {
        return Ok(());
    };
    let known = if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    };
    let (pattern, known) = (Printable::line(pattern), Printable::line(&known));
    Err(Error::Wish(format!(
        "`{pattern}` matches no {kind}\n  The choices are: {known}"
    )))
}

/// What one session allows its server (MCPL §5.4). The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    capabilities: Capabilities,
    advertised: Capabilities,
    sets: BTreeMap<String, FeatureSet>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct FeatureSet {
    uses: Capabilities,
    selected: bool,
}

impl Grant {
    /// `manifest` is the server's `experimental.mcpl`; `has_tools` comes from MCP's own
    /// capabilities.
    pub(crate) fn new(
        wishes: &Wishes,
        manifest: Option<&Value>,
        has_tools: bool,
    ) -> Result<Self, Error> {
        let tools = Capabilities::from(Capability::Tools);
        let extended = manifest.map(Capabilities::advertised).unwrap_or_default() - tools;
        let advertised = if has_tools {
            extended | tools
        } else {
            extended
        };
        let declared: Vec<(&str, &Value)> = match manifest.map(|manifest| &manifest["featureSets"])
        {
            Some(Value::Object(sets)) => sets
                .iter()
                .map(|(name, set)| (name.as_str(), set))
                .collect(),
            Some(Value::Array(sets)) => sets
                .iter()
                .filter_map(|set| Some((set["name"].as_str()?, set)))
                .collect(),
            _ => Vec::new(),
        };
        let sets = declared.into_iter().map(|(name, set)| {
            // §6.4: absent, empty or unrecognised `uses` disables the set.
            let uses: Capabilities =
                serde::Deserialize::deserialize(&set["uses"]).unwrap_or_default();
            (
                name.to_owned(),
                FeatureSet {
                    uses,
                    selected: !uses.is_empty() && wishes.selects(name),
                },
            )
        });
        Ok(Self {
            capabilities: advertised & wishes.capabilities()?,
            advertised,
            sets: sets.collect(),
        })
    }

    /// Catches a misspelt feature set. It is not for a changed manifest, which may rightly have
    /// lost one.
    pub(crate) fn check_sets(&self, wishes: &Wishes) -> Result<(), Error> {
        let names: Vec<&str> = self.sets.keys().map(String::as_str).collect();
        all_match(
            wishes.enabled.iter().chain(&wishes.disabled),
            &names,
            "feature set of this server",
        )
    }

    /// The capabilities under which a server speaks first.
    pub fn unasked() -> Capabilities {
        use Capability::*;
        [
            PushEvents,
            ChannelsRegister,
            ChannelsIncoming,
            InferenceRequest,
        ]
        .into_iter()
        .collect()
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// What the server offered, granted or not.
    pub fn advertised(&self) -> Capabilities {
        self.advertised
    }

    /// The feature sets that are enabled, each with what it uses.
    pub fn enabled(&self) -> impl Iterator<Item = (&str, Capabilities)> {
        self.sets
            .iter()
            .filter(|(_, set)| self.enables(set))
            .map(|(name, set)| (name.as_str(), set.uses))
    }

    pub fn is_enabled(&self, name: &str) -> bool {
        self.sets.get(name).is_some_and(|set| self.enables(set))
    }

    fn enables(&self, set: &FeatureSet) -> bool {
        set.selected && set.uses.within(self.capabilities)
    }

    /// What both allow: the grant in force while a change awaits its receipt (§6.7).
    pub(crate) fn shared_with(&self, earlier: &Self) -> Self {
        let mut shared = Self {
            capabilities: self.capabilities & earlier.capabilities,
            ..self.clone()
        };
        for (name, set) in &mut shared.sets {
            let before = earlier.sets.get(name).filter(|before| before.selected);
            set.selected &= before.is_some() && set.uses.within(shared.capabilities);
            set.uses = set.uses & before.map_or(Capabilities::NONE, |before| before.uses);
        }
        shared
    }

    /// What is left when the server falls back on plain MCP.
    pub(crate) fn tools_only(mut self) -> Self {
        self.capabilities = self.capabilities & Capability::Tools.into();
        self
    }

    pub(crate) fn update(&self) -> Update {
        let paths = |set: Capabilities| {
            set.iter()
                .map(|capability| capability.path().to_owned())
                .collect()
        };
        let names = |selected: bool| {
            self.sets
                .iter()
                .filter(|(_, set)| set.selected == selected)
                .map(|(name, _)| name.clone())
                .collect()
        };
        Update {
            effective_capabilities: Some(paths(self.capabilities)),
            denied_capabilities: Some(paths(self.advertised - self.capabilities)),
            enabled: Some(names(true)),
            disabled: Some(names(false)),
        }
    }

    pub(crate) fn require(&self, capability: Capability) -> Result<(), RpcError> {
        if self.capabilities.has(capability) {
            Ok(())
        } else {
            Err(denied(capability, "Capability denied"))
        }
    }

    /// Checks a message that names its feature set (§6.5).
    pub(crate) fn require_in_set(
        &self,
        capability: Capability,
        name: &str,
    ) -> Result<(), RpcError> {
        self.require(capability)?;
        let refusal = |code, message| {
            Err(RpcError::new(code, message).with_data(json!({"featureSet": name})))
        };
        match self.sets.get(name) {
            None => refusal(code::UNKNOWN_FEATURE_SET, "Unknown feature set"),
            Some(set) if !self.enables(set) => {
                refusal(code::FEATURE_SET_NOT_ENABLED, "Feature set not enabled")
            }
            Some(set) if !set.uses.has(capability) => {
                tracing::warn!(
                    "declaration mismatch: {} does not declare {capability}",
                    Printable::line(name)
                );
                Err(denied(
                    capability,
                    "The feature set does not declare this capability",
                ))
            }
            Some(_) => Ok(()),
        }
    }
}

fn denied(capability: Capability, message: &str) -> RpcError {
    RpcError::new(code::CAPABILITY_DENIED, message)
        .with_data(json!({"capability": capability.path()}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(allow: &[&str], deny: &[&str]) -> Result<String, Error> {
        let list = |patterns: &[&str]| patterns.iter().map(|pattern| pattern.to_string()).collect();
        let wishes = Wishes {
            allow: list(allow),
            deny: list(deny),
            ..Wishes::default()
        };
        let hooks = json!({"beforeInference": {"inject": {"system": true}}});
        let manifest = json!({"tools": true, "pushEvents": true, "inferenceRequest": true, "contextHooks": hooks});
        Grant::new(&wishes, Some(&manifest), false).map(|grant| grant.capabilities.to_string())
    }

    #[test]
    fn risky_capabilities_are_granted_only_by_name() {
        assert_eq!(granted(&[], &[]).unwrap(), "pushEvents");
        assert_eq!(
            granted(&["*", "*.*", "*.*.*.*"], &[]).unwrap(),
            "pushEvents"
        );
        assert_eq!(
            granted(&["inferenceRequest", "modelInfo"], &[]).unwrap(),
            "inferenceRequest"
        );
    }

    #[test]
    fn a_denial_wins_and_a_misspelt_one_is_an_error() {
        assert_eq!(granted(&["pushEvents"], &["*"]).unwrap(), "");
        assert!(
            granted(&[], &["pushevents"])
                .unwrap_err()
                .to_string()
                .contains("`pushevents` matches no capability")
        );
    }

    #[test]
    fn a_set_with_invalid_or_ungranted_uses_is_disabled() {
        let sets = json!({"a": {"uses": ["tools"]}, "b": {"uses": []}, "c": {"uses": ["tools", "x"]}, "d": {"uses": ["modelInfo"]}});
        let grant = Grant::new(
            &Wishes::default(),
            Some(&json!({"featureSets": sets})),
            true,
        )
        .unwrap();
        assert_eq!(
            grant.enabled().map(|(name, _)| name).collect::<Vec<_>>(),
            ["a"]
        );
    }
}

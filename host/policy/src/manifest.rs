//! `plugin.toml`: what a plugin offers and what it needs.

mod parse;
mod signature;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU16,
};

pub use parse::ManifestError;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
pub use signature::{
    Claim, Encoding, Form, Preamble, SecretEncoding, Signature, SignedTime, UnreadableHeader,
};
use vivarium_protocol::{json::Object, mcpl::Capabilities};

use crate::{Name, NetRule, SecretNeed};

/// A permit keeps its feature sets in one word.
pub(crate) const MAX_FEATURES: usize = 64;
/// In `dirs`, this name stands for the folders that the operator gives without a name.
pub(crate) const UNNAMED: &str = "*";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Name,
    pub version: String,
    #[serde(default)]
    pub description: String,
    /// How many calls may run at once in one scope.
    #[serde(default = "one")]
    pub concurrency: NonZeroU16,
    /// The plugin may change its tools, prompts and resources while it runs.
    #[serde(default)]
    pub dynamic: bool,
    /// Besides its needs, the plugin takes the folders, addresses, variables and secrets that the
    /// policy gives.
    #[serde(default)]
    pub open: bool,
    /// The server gets a home and a temporary folder of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub home: bool,
    #[serde(default)]
    pub settings: BTreeMap<Name, Setting>,
    #[serde(default)]
    pub needs: Needs,
    #[serde(default)]
    pub features: BTreeMap<Name, Feature>,
    #[serde(default)]
    pub webhooks: BTreeMap<Name, Webhook>,
    #[serde(default, skip_serializing)]
    pub build: Option<Recipe>,
    /// The component has no manifest, and the policy stands in for one.
    #[serde(skip)]
    pub is_stand_in: bool,
    /// It stands in for a server that runs elsewhere.
    #[serde(skip)]
    pub is_remote: bool,
    /// The feature sets are those of a server's handshake, since its file declares none.
    #[serde(skip)]
    pub has_stated_features: bool,
}

/// How `vivarium build` makes the component, in a language that it has no toolchain for. A host
/// never runs it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The command, which `sh` runs in the project's folder.
    pub command: String,
    pub output: std::path::PathBuf,
}

fn one() -> NonZeroU16 {
    NonZeroU16::MIN
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    #[serde(default)]
    pub description: String,
    pub default: Option<String>,
    /// The plugin does not start without a value.
    #[serde(default)]
    pub required: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    pub dirs: BTreeMap<String, Access>,
    /// Network rules, in which `{settings.NAME}` stands for a setting.
    pub net: Vec<String>,
    pub secrets: BTreeMap<Name, SecretNeed>,
    pub env: Vec<Name>,
    pub webhooks: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

impl<'de> Deserialize<'de> for Access {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?
            .to_ascii_lowercase()
            .as_str()
        {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            other => Err(D::Error::unknown_variant(other, &["read", "write"])),
        }
    }
}

/// An MCPL feature set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Feature {
    pub description: String,
    pub uses: Capabilities,
    #[serde(default)]
    pub needs: Needs,
    /// The plugin refuses a grant that leaves this set unavailable (MCPL §6.7).
    #[serde(default)]
    pub required: bool,
    /// The host keeps checkpoints of the bucket that has this set's name (MCPL §8).
    #[serde(default)]
    pub rollback: bool,
    /// What the tags on this set's events mean (MCPL §16.4).
    pub tag_ontology: Option<Object>,
}

/// How the host tells a real delivery. With no signature, the sender needs a token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Webhook {
    pub signature: Option<Signature>,
    /// No two deliveries have the same body, so one that repeats a body is a replay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unique_bodies: bool,
}

impl Manifest {
    /// The secrets that the plugin sends, and those that sign its webhooks.
    pub fn secrets(&self) -> impl Iterator<Item = &Name> {
        let signing = self
            .webhooks
            .keys()
            .filter_map(|name| self.signature(name))
            .map(|signature| &signature.secret);
        self.all_needs()
            .flat_map(|needs| needs.secrets.keys())
            .chain(signing)
    }

    /// The rule that an entry of `needs.net` stands for, where `given` has the settings that are
    /// not at their default.
    pub fn address<'a>(
        &'a self,
        template: &str,
        given: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<NetRule> {
        let setting = |name: &str| given(name).or(self.settings.get(name)?.default.as_deref());
        NetRule::parse_need(&expand(template, setting).ok()?).ok()
    }

    pub fn takes_secret(&self, name: &Name) -> bool {
        self.open || self.secrets().any(|asked| asked == name)
    }

    /// The plugin's own needs, then each feature set's.
    pub fn all_needs(&self) -> impl Iterator<Item = &Needs> {
        [&self.needs]
            .into_iter()
            .chain(self.features.values().map(|feature| &feature.needs))
    }

    /// Every webhook that it asks for, signed or not.
    pub fn webhook_names(&self) -> BTreeSet<&Name> {
        self.all_needs().flat_map(|needs| &needs.webhooks).collect()
    }

    /// The signature that a webhook's deliveries must carry.
    pub fn signature(&self, webhook: &str) -> Option<&Signature> {
        self.webhooks.get(webhook)?.signature.as_ref()
    }
}

/// Replaces each `{settings.NAME}`. The error is the first name that has no value.
pub(crate) fn expand<'a, 'v>(
    template: &'a str,
    value: impl Fn(&str) -> Option<&'v str>,
) -> Result<String, &'a str> {
    let mut pieces = template.split("{settings.");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').ok_or(piece)?;
        expanded.extend([value(name).ok_or(name)?, rest]);
    }
    Ok(expanded)
}

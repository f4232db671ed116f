//! manifest ∩ policy.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use vivarium_protocol::mcpl::{Capabilities, Capability};

use crate::{
    Access, Feature, Limits, Manifest, Name, Needs, NetRule, Place, Policy, Risk, Sieve,
    manifest::{UNNAMED, expand},
};

/// Everything that a deployment could do if an agent granted it all.
#[derive(Debug)]
pub struct Offer {
    pub(crate) manifest: Arc<Manifest>,
    /// The plugin's own manifest, if part of it is withheld until it is approved.
    pub(crate) declared: Option<Arc<Manifest>>,
    pub(crate) policy: Policy,
    pub(crate) base: Opening,
    /// The feature sets whose needs the policy meets.
    pub(crate) features: Vec<(Name, Opening)>,
    shortfalls: Vec<Shortfall>,
}

/// What one table of needs opens, with settings filled in.
#[derive(Debug, Default)]
pub(crate) struct Opening {
    pub mounts: Vec<Mount>,
    /// What the manifest asks for. A destination must fit the policy's rules as well.
    pub net: Vec<NetRule>,
    pub secrets: Vec<SecretUse>,
    pub env: Vec<Name>,
    pub webhooks: Vec<Name>,
}

#[derive(Debug)]
pub(crate) struct SecretUse {
    pub name: Name,
    pub to: Vec<NetRule>,
    pub places: Vec<Place>,
    pub variable: Option<Name>,
}

/// A folder as a guest sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub guest_path: String,
    pub host_path: PathBuf,
    pub access: Access,
}

/// A need that the policy does not meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// The feature set that is withheld for it; none for a need of the whole plugin.
    pub feature_set: Option<Name>,
    pub need: String,
    pub flag: String,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.feature_set {
            Some(name) => {
                write!(
                    f,
                    "The feature set {name} is off: it needs {}. To allow it: {}",
                    self.need, self.flag
                )
            }
            None => write!(
                f,
                "The plugin asks for {}, which it was not given. To allow it: {}",
                self.need, self.flag
            ),
        }
    }
}

/// A policy that cannot be meant for this plugin.
#[derive(Debug, thiserror::Error)]
pub enum OfferError {
    #[error("the plugin asks for no {kind} named `{name}`. {}", choices(.known))]
    NotAsked {
        kind: &'static str,
        name: String,
        known: Vec<String>,
    },
    #[error("the plugin takes no folder without a name: write --dir NAME={}. {}", .path.display(), choices(.known))]
    Unnamed { path: PathBuf, known: Vec<String> },
    #[error("--tool names `{name}`, but the plugin has no such tool. It has: {}", .known.join(", "))]
    NoSuchTool { name: String, known: Vec<String> },
    #[error("two folders would appear at {0}")]
    SameMount(String),
    #[error("the plugin needs the setting `{0}`. To give it: --set {0}=VALUE")]
    MissingSetting(Name),
    #[error("the settings turn `{template}` into {expanded:?}, which is not an address: {cause}")]
    BadAddress {
        template: String,
        expanded: String,
        cause: String,
    },
}

fn choices(known: &[String]) -> String {
    if known.is_empty() {
        "It asks for none".into()
    } else {
        format!("It asks for: {}", known.join(", "))
    }
}

impl Offer {
    pub fn new(manifest: Manifest, policy: Policy) -> Result<Self, OfferError> {
        let manifest = manifest.fitted_to(&policy);
        check_names(&manifest, &policy)?;
        Self::meet(manifest.into(), None, policy)
    }

    /// Trades its manifest for an equal one, which other offers may hold too.
    pub fn with_shared_manifest(self, share: impl FnOnce(Arc<Manifest>) -> Arc<Manifest>) -> Self {
        Self {
            manifest: share(self.manifest),
            ..self
        }
    }

    /// This offer with only what passes the sieve.
    pub fn sifted(&self, sieve: &mut Sieve<'_>) -> Arc<Self> {
        let whole = self.declared.as_ref().unwrap_or(&self.manifest).clone();
        let (manifest, declared) = match sieve.manifest(&whole) {
            passed if passed == *whole => (whole, None),
            passed => (passed.into(), Some(whole)),
        };
        Arc::new(
            Self::meet(manifest, declared, self.policy.clone())
                .expect("each of its rules has been read before"),
        )
    }

    /// Refuses a subset of tools that names one which is not among these.
    pub fn check_tools(&self, tools: &[crate::Tool]) -> Result<(), OfferError> {
        let known: Vec<_> = tools.iter().map(|tool| tool.name.to_string()).collect();
        match self
            .policy
            .tools
            .iter()
            .flatten()
            .find(|name| !known.contains(name))
        {
            Some(name) => Err(OfferError::NoSuchTool {
                name: name.clone(),
                known,
            }),
            None => Ok(()),
        }
    }

    fn meet(
        manifest: Arc<Manifest>,
        declared: Option<Arc<Manifest>>,
        policy: Policy,
    ) -> Result<Self, OfferError> {
        let (base, features) = (Opening::default(), Vec::new());
        let mut offer = Self {
            manifest,
            declared,
            policy,
            base,
            features,
            shortfalls: Vec::new(),
        };
        let mut shortfalls = Vec::new();
        offer.base = offer.open(None, &offer.manifest.needs, &mut shortfalls)?;
        for (name, feature) in &offer.manifest.features {
            let before = shortfalls.len();
            let opening = offer.open(Some(name), &feature.needs, &mut shortfalls)?;
            if shortfalls.len() == before {
                offer.features.push((name.clone(), opening));
            }
        }
        offer.features.shrink_to_fit();
        offer.shortfalls = shortfalls;
        offer.withhold_observers();
        Ok(offer)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The manifest as the plugin wrote it, approved or not.
    pub fn declared(&self) -> &Manifest {
        self.declared.as_deref().unwrap_or(&self.manifest)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn limits(&self) -> &Limits {
        &self.policy.limits
    }

    pub fn shortfalls(&self) -> &[Shortfall] {
        &self.shortfalls
    }

    /// The feature sets that are advertised.
    pub fn feature_sets(&self) -> impl Iterator<Item = (&Name, &Feature)> {
        self.features
            .iter()
            .map(|(name, _)| (name, &self.manifest.features[name]))
    }

    /// The capabilities that are advertised.
    pub fn capabilities(&self) -> Capabilities {
        self.feature_sets()
            .fold(Capability::Tools.into(), |all, (_, feature)| {
                all | feature.uses
            })
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.policy
            .settings
            .get(name)
            .or(self.manifest.settings.get(name)?.default.as_ref())
            .map(String::as_str)
    }

    fn open(
        &self,
        feature_set: Option<&Name>,
        needs: &Needs,
        shortfalls: &mut Vec<Shortfall>,
    ) -> Result<Opening, OfferError> {
        let mut lack = |need: String, flag: String| {
            let shortfall = Shortfall {
                feature_set: feature_set.cloned(),
                need,
                flag,
            };
            if !shortfalls.contains(&shortfall) {
                shortfalls.push(shortfall);
            }
        };
        let mut opening = Opening {
            net: self.rules(&needs.net, &mut lack)?,
            env: needs.env.clone(),
            ..Opening::default()
        };
        for rule in opening
            .net
            .iter()
            .filter(|rule| !self.policy.net.iter().any(|allowed| allowed.overlaps(rule)))
        {
            lack(
                format!("the address {rule}"),
                format!("--net {}", quoted(rule)),
            );
        }
        for (name, &access) in &needs.dirs {
            opening.mounts.extend(self.mounts(name, access, &mut lack));
        }
        for (name, need) in &needs.secrets {
            let (places, variable) = (need.places.clone(), need.variable.clone());
            let secret = SecretUse {
                name: name.clone(),
                to: self.rules(&need.to, &mut lack)?,
                places,
                variable,
            };
            let in_env = secret
                .places
                .iter()
                .any(|place| matches!(place, Place::Env(_)));
            let risk = in_env.then_some(Risk::EnvSecrets).or(secret
                .to
                .iter()
                .any(NetRule::is_plain)
                .then_some(Risk::PlainHttpSecrets));
            if let Some(risk) = risk.filter(|risk| !self.policy.risks.contains(risk)) {
                let how = if in_env {
                    "in an environment variable"
                } else {
                    "over plain HTTP"
                };
                lack(
                    format!("the secret `{name}` {how}"),
                    format!("--allow {risk}"),
                );
            }
            if self.has_secret(name, &mut lack) {
                opening.secrets.push(secret);
            }
        }
        for name in &needs.webhooks {
            if self
                .manifest
                .signature(name)
                .is_none_or(|signature| self.has_secret(&signature.secret, &mut lack))
            {
                opening.webhooks.push(name.clone());
            }
        }
        for name in needs
            .env
            .iter()
            .filter(|name| !self.policy.env.contains_key(*name))
        {
            lack(
                format!("the variable {name}"),
                format!("--env {name}=VALUE"),
            );
        }
        Ok(opening)
    }

    fn has_secret(&self, name: &Name, lack: &mut impl FnMut(String, String)) -> bool {
        let is_given = self.policy.secrets.contains(name);
        if !is_given {
            lack(
                format!("the secret `{name}`"),
                format!("--secret {name}=env:VARIABLE"),
            );
        }
        is_given
    }

    fn mounts(
        &self,
        name: &str,
        access: Access,
        lack: &mut impl FnMut(String, String),
    ) -> Vec<Mount> {
        let given = self
            .policy
            .folders
            .iter()
            .filter(|folder| folder.name.as_deref().unwrap_or(UNNAMED) == name);
        let mounts: Vec<_> = given
            .clone()
            .map(|folder| Mount {
                guest_path: guest_path(folder),
                host_path: folder.path.clone(),
                access: access.min(folder.access),
            })
            .collect();
        if !mounts.iter().any(|mount| mount.access == access) {
            let path = given
                .map(crate::Folder::place)
                .next()
                .unwrap_or("PATH".into());
            let (what, label) = if name == UNNAMED {
                ("a folder".into(), String::new())
            } else {
                (format!("the folder `{name}`"), format!("{name}="))
            };
            let (verb, suffix) = if access == Access::Write {
                ("write", ":rw")
            } else {
                ("read", "")
            };
            lack(
                format!("{verb} access to {what}"),
                format!("--dir {}", quoted(format!("{label}{path}{suffix}"))),
            );
        }
        mounts
    }

    fn rules(
        &self,
        templates: &[String],
        lack: &mut impl FnMut(String, String),
    ) -> Result<Vec<NetRule>, OfferError> {
        let mut rules = Vec::new();
        for template in templates {
            match expand(template, |name| self.setting(name)) {
                Err(name) => lack(
                    format!("the setting `{name}`"),
                    format!("--set {name}=VALUE"),
                ),
                Ok(expanded) => rules.push(NetRule::parse_need(&expanded).map_err(|cause| {
                    OfferError::BadAddress {
                        template: template.clone(),
                        expanded,
                        cause: cause.to_string(),
                    }
                })?),
            }
        }
        Ok(rules)
    }

    /// A plugin that reads the user's messages and can also send data out could leak them.
    fn withhold_observers(&mut self) {
        let can_send = |opening: &Opening| {
            opening
                .mounts
                .iter()
                .any(|mount| mount.access == Access::Write)
                || !opening.webhooks.is_empty()
                || opening
                    .net
                    .iter()
                    .any(|rule| self.policy.net.iter().any(|allowed| allowed.overlaps(rule)))
        };
        let could_leak =
            can_send(&self.base) || self.features.iter().any(|(_, opening)| can_send(opening));
        if !could_leak || self.policy.risks.contains(&Risk::ObserveAndSend) {
            return;
        }
        let observers = self.features.extract_if(.., |(name, _)| {
            self.manifest.features[name].uses.has(Capability::Observe)
        });
        self.shortfalls.extend(observers.map(|(name, _)| Shortfall {
            feature_set: Some(name),
            need: "to read the user's messages, which the plugin could then send out".into(),
            flag: format!("--allow {}", Risk::ObserveAndSend),
        }));
    }
}

fn guest_path(folder: &crate::Folder) -> String {
    folder.name.as_ref().or(folder.alias.as_ref()).map_or_else(
        || folder.path.display().to_string(),
        |name| format!("/{name}"),
    )
}

/// A flag's value as it must be typed in a shell.
pub(crate) fn quoted(value: impl ToString) -> String {
    let value = value.to_string();
    let is_plain = value
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./:=".contains(c));
    if is_plain {
        value
    } else {
        format!("'{}'", value.replace('\'', r"'\''"))
    }
}

/// Refuses what is most likely a typo: something given that the plugin never asks for.
fn check_names(manifest: &Manifest, policy: &Policy) -> Result<(), OfferError> {
    fn known<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
        names
            .map(String::from)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }
    fn check<'a>(
        kind: &'static str,
        mut given: impl Iterator<Item = &'a Name>,
        known: Vec<String>,
    ) -> Result<(), OfferError> {
        match given.find(|name| !known.iter().any(|known| **known == ***name)) {
            Some(name) => Err(OfferError::NotAsked {
                kind,
                name: name.to_string(),
                known,
            }),
            None => Ok(()),
        }
    }
    let folders = known(
        manifest
            .all_needs()
            .flat_map(|needs| needs.dirs.keys())
            .map(String::as_str),
    );
    let mut mounted = BTreeMap::new();
    for folder in &policy.folders {
        if folder.name.is_none() && !folders.iter().any(|name| name == UNNAMED) {
            return Err(OfferError::Unnamed {
                path: folder.place().into(),
                known: folders,
            });
        }
        if mounted.insert(guest_path(folder), ()).is_some() {
            return Err(OfferError::SameMount(guest_path(folder)));
        }
    }
    check(
        "folder",
        policy
            .folders
            .iter()
            .filter_map(|folder| folder.name.as_ref()),
        folders,
    )?;
    check(
        "setting",
        policy.settings.keys(),
        known(manifest.settings.keys().map(|name| &**name)),
    )?;
    check(
        "variable",
        policy.env.keys(),
        known(
            manifest
                .all_needs()
                .flat_map(|needs| &needs.env)
                .map(|name| &**name),
        ),
    )?;
    check(
        "secret",
        policy.secrets.iter(),
        known(manifest.secrets().map(|name| &**name)),
    )?;
    let unset = manifest.settings.iter().find(|(name, setting)| {
        setting.required && setting.default.is_none() && !policy.settings.contains_key(*name)
    });
    unset.map_or(Ok(()), |(name, _)| {
        Err(OfferError::MissingSetting(name.clone()))
    })
}

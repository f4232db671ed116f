//! An offer: what a manifest asks for and its policy allows.

mod mismatch;
mod needs;
mod remote;

use std::{fmt, path::PathBuf, sync::Arc};

use vivarium_protocol::mcpl::{Capabilities, Capability};

pub use self::mismatch::OfferError;
use self::mismatch::check_names;
use crate::{
    Access, ApprovalFilter, Feature, HostTool, Limits, Manifest, Name, NetRule, Policy, Risk,
    SecretLocation,
};

/// Everything that a deployment could do if an agent granted it all.
#[derive(Debug)]
pub struct Offer {
    pub(crate) manifest: Arc<Manifest>,
    /// The plugin's own manifest, if part of it is withheld until it is approved.
    pub(crate) declared: Option<Arc<Manifest>>,
    pub(crate) policy: Policy,
    pub(crate) base: ResolvedNeeds,
    /// The feature sets whose needs the policy meets.
    pub(crate) features: Vec<(Name, ResolvedNeeds)>,
    shortfalls: Vec<Shortfall>,
}

/// What one table of needs opens, with settings filled in.
#[derive(Debug, Default)]
pub(crate) struct ResolvedNeeds {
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
    pub places: Vec<SecretLocation>,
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
    /// The feature set that is withheld for lack of it, or None for a need of the whole plugin.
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

impl Offer {
    pub fn new(manifest: Manifest, policy: Policy) -> Result<Self, OfferError> {
        let manifest = manifest.fitted_to(&policy);
        remote::check(&manifest, &policy)?;
        check_names(&manifest, &policy)?;
        Self::intersect(manifest.into(), None, policy)
    }

    /// Trades its manifest for an equal one, which other offers may hold too.
    pub fn with_shared_manifest(self, share: impl FnOnce(Arc<Manifest>) -> Arc<Manifest>) -> Self {
        Self {
            manifest: share(self.manifest),
            ..self
        }
    }

    /// This offer with only what passes the filter.
    pub fn filtered(&self, filter: &mut ApprovalFilter<'_>) -> Arc<Self> {
        let whole = self.declared.as_ref().unwrap_or(&self.manifest).clone();
        let (manifest, declared) = match filter.manifest(&whole) {
            passed if passed == *whole => (whole, None),
            passed => (passed.into(), Some(whole)),
        };
        Arc::new(
            Self::intersect(manifest, declared, self.policy.clone())
                .expect("each of its rules has been read before"),
        )
    }

    /// Refuses a subset of tools that names one which is neither among these nor one that the host
    /// adds for this plugin.
    pub fn check_tools(&self, tools: &[crate::Tool]) -> Result<(), OfferError> {
        let features = self.declared().features.values();
        let used = features.fold(Capabilities::NONE, |all, feature| all | feature.uses);
        let mut known: Vec<_> = tools.iter().map(|tool| tool.name.to_string()).collect();
        let added = HostTool::ALL
            .into_iter()
            .filter(|tool| tool.applies_to(used));
        known.extend(added.map(|tool| tool.name().into()));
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

    fn intersect(
        manifest: Arc<Manifest>,
        declared: Option<Arc<Manifest>>,
        policy: Policy,
    ) -> Result<Self, OfferError> {
        let mut offer = Self {
            manifest,
            declared,
            policy,
            base: ResolvedNeeds::default(),
            features: Vec::new(),
            shortfalls: Vec::new(),
        };
        let mut shortfalls = Vec::new();
        offer.base = offer.resolve(None, &offer.manifest.needs, &mut shortfalls)?;
        for (name, feature) in &offer.manifest.features {
            let before = shortfalls.len();
            let resolved = offer.resolve(Some(name), &feature.needs, &mut shortfalls)?;
            if shortfalls.len() == before {
                offer.features.push((name.clone(), resolved));
            }
        }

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

    /// Withholds the feature sets that observe, since a plugin that reads the user's messages and
    /// can also send data out could leak them.
    fn withhold_observers(&mut self) {
        let can_send = |resolved: &ResolvedNeeds| {
            resolved
                .mounts
                .iter()
                .any(|mount| mount.access == Access::Write)
                || !resolved.webhooks.is_empty()
                || resolved
                    .net
                    .iter()
                    .any(|rule| self.policy.net.iter().any(|allowed| allowed.overlaps(rule)))
        };
        let could_leak =
            can_send(&self.base) || self.features.iter().any(|(_, resolved)| can_send(resolved));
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

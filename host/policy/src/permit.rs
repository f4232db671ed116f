//! A permit: what is both on offer and granted.

mod checks;
mod credentials;
mod raw;

use std::{collections::BTreeMap, sync::Arc};

use vivarium_protocol::mcpl::{Capabilities, Capability};

use crate::{
    Destination, Grant, Limits, Mount, Name, Offer, Risk, SecretLocation,
    offer::{ResolvedNeeds, SecretUse},
    policy::weigh_texts,
};

/// What one call may do.
#[derive(Clone, Debug)]
pub struct Permit {
    offer: Arc<Offer>,
    capabilities: Capabilities,
    /// A bit for each of the offer's feature sets.
    enabled: u64,
    /// The enabled sets that one grant gave all that they use. The rest have only what a plain
    /// session holds.
    whole: u64,
    environment: Arc<Environment>,
}

/// The part of a permit that instantiation fixes. An instance serves only permits that agree on it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Environment {
    pub mounts: Vec<Mount>,
    pub variables: BTreeMap<String, Variable>,
    pub args: Arc<[String]>,
}

impl Environment {
    /// About how many bytes of memory one copy takes. All copies share the arguments.
    pub fn weight(&self) -> usize {
        let paths = self
            .mounts
            .iter()
            .flat_map(|mount| [mount.guest_path.len(), mount.host_path.as_os_str().len()]);
        let variables = self
            .variables
            .iter()
            .flat_map(|(name, variable)| match variable {
                Variable::Text(text) => [name.len(), text.len()],
                Variable::Secret(secret) | Variable::Placeholder(secret) => {
                    [name.len(), secret.len()]
                }
            });
        weigh_texts(paths.chain(variables))
    }

    /// About how many bytes of memory a guest's copy takes, which includes the arguments.
    pub fn weight_in_guest(&self) -> usize {
        self.weight() + weigh_texts(self.args.iter().map(String::len))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Variable {
    Text(String),
    Secret(Name),
    /// What stands for the secret of this name.
    Placeholder(Name),
}

impl Permit {
    pub fn new(offer: &Arc<Offer>, grant: &Grant) -> Self {
        let mut enabled = 0;
        let mut whole = 0;
        let mut used = Capabilities::from(Capability::Tools);
        let granted = grant.capabilities_under(&offer.policy);
        for (index, (name, feature)) in offer.feature_sets().enumerate() {
            if grant.selects(name) && grant.missing(feature.uses).is_empty() {
                enabled |= 1 << index;
                whole |= u64::from(feature.uses.within(granted)) << index;
                used = used | feature.uses;
            }
        }
        Self::from_parts(offer, used & granted, enabled, whole)
    }

    /// The permit for background work: whatever any of these grants allows. There is none without a
    /// grant.
    pub fn union<'a>(
        offer: &Arc<Offer>,
        grants: impl IntoIterator<Item = &'a Grant>,
    ) -> Option<Self> {
        let permits = grants
            .into_iter()
            .map(|grant| Self::new(offer, grant))
            .filter(|permit| !permit.capabilities.is_empty());
        permits.reduce(|a, b| {
            Self::from_parts(
                offer,
                a.capabilities | b.capabilities,
                a.enabled | b.enabled,
                a.whole | b.whole,
            )
        })
    }

    fn from_parts(
        offer: &Arc<Offer>,
        capabilities: Capabilities,
        enabled: u64,
        whole: u64,
    ) -> Self {
        let mut permit = Self {
            offer: offer.clone(),
            capabilities,
            enabled,
            whole,
            environment: Arc::default(),
        };
        permit.environment = Arc::new(permit.build_environment());
        permit
    }

    fn build_environment(&self) -> Environment {
        let policy = &self.offer.policy;
        let mut mounts = BTreeMap::new();
        for mount in self.enabled_needs().flat_map(|resolved| &resolved.mounts) {
            let widest: &mut Mount = mounts
                .entry(&mount.guest_path)
                .or_insert_with(|| mount.clone());
            widest.access = widest.access.max(mount.access);
        }
        let mut variables = BTreeMap::new();
        for name in self.enabled_needs().flat_map(|resolved| &resolved.env) {
            if let Some(value) = policy.env.get(name) {
                variables.insert(name.to_string(), Variable::Text(value.clone()));
            }
        }
        for secret in self.secrets() {
            if let Some(name) = &secret.variable {
                variables.insert(name.to_string(), Variable::Placeholder(secret.name.clone()));
            }
        }
        for secret in self
            .secrets()
            .filter(|_| policy.risks.contains(&Risk::EnvSecrets))
        {
            for place in &secret.places {
                if let SecretLocation::Env(name) = place {
                    variables.insert(name.clone(), Variable::Secret(secret.name.clone()));
                }
            }
        }
        Environment {
            mounts: mounts.into_values().collect(),
            variables,
            args: policy.args.clone(),
        }
    }

    fn features(&self) -> impl Iterator<Item = &(Name, ResolvedNeeds)> {
        self.offer
            .features
            .iter()
            .enumerate()
            .filter(|(index, _)| self.enabled & (1 << index) != 0)
            .map(|(_, feature)| feature)
    }

    fn enabled_needs(&self) -> impl Iterator<Item = &ResolvedNeeds> {
        [&self.offer.base]
            .into_iter()
            .chain(self.features().map(|(_, resolved)| resolved))
    }

    fn secrets(&self) -> impl Iterator<Item = &SecretUse> {
        self.enabled_needs().flat_map(|resolved| &resolved.secrets)
    }

    pub fn offer(&self) -> &Arc<Offer> {
        &self.offer
    }

    pub fn limits(&self) -> &Limits {
        self.offer.limits()
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub fn feature_sets(&self) -> impl Iterator<Item = &Name> {
        self.features().map(|(name, _)| name)
    }

    /// Whether something that belongs to this feature set, or to none, exists under this permit.
    pub fn enables(&self, feature_set: Option<&str>) -> bool {
        feature_set.is_none_or(|wanted| self.feature_sets().any(|name| **name == *wanted))
    }

    /// Whether `other` allows everything that this does. Permits from different offers never
    /// compare.
    pub fn within(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.offer, &other.offer)
            && self.capabilities.within(other.capabilities)
            && self.enabled & !other.enabled == 0
            && self.whole & !other.whole == 0
    }

    /// Whether a connection that was made under `earlier` may go on: this permit still opens its
    /// destination, and every secret that could have been sent there.
    pub fn keeps_access(&self, earlier: &Self, destination: &Destination) -> bool {
        let goes_there =
            |secret: &&SecretUse| secret.to.iter().any(|rule| rule.matches(destination));
        let is_kept = |old: &SecretUse| {
            let has = |place| {
                self.secrets()
                    .filter(goes_there)
                    .any(|new| new.name == old.name && new.places.contains(place))
            };
            old.places.iter().all(has)
        };
        Arc::ptr_eq(&self.offer, &earlier.offer)
            && self.require_destination(destination).is_ok()
            && earlier.secrets().filter(goes_there).all(is_kept)
    }

    /// Whether the two open the same folders, addresses, variables and secrets, whatever else they
    /// allow.
    pub fn reaches_as(&self, other: &Self) -> bool {
        let needs = |permit: &Self| {
            let manifest = &permit.offer.manifest;
            let enabled = permit
                .feature_sets()
                .map(|name| &manifest.features[name].needs);
            let needs = enabled
                .filter(|needs| **needs != crate::Needs::default())
                .chain([&manifest.needs]);
            needs.cloned().collect::<Vec<_>>()
        };
        let own = &self.offer;
        let others = &other.offer;
        own.policy == others.policy
            && own.manifest.settings == others.manifest.settings
            && needs(self) == needs(other)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.enabled_needs()
            .flat_map(|resolved| &resolved.webhooks)
            .any(|webhook| **webhook == *name)
    }
}

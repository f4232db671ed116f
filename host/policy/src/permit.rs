//! offer ∩ grant.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use vivarium_protocol::mcpl::{Capabilities, Capability};

use crate::{
    Access, Denial, Destination, Grant, Limits, Mount, Name, Offer, Place, Risk, address,
    offer::{Opening, SecretUse, quoted},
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
    pub args: Vec<String>,
}

impl Environment {
    /// About how many bytes of memory one copy takes.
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
        weigh_texts(
            paths
                .chain(variables)
                .chain(self.args.iter().map(String::len)),
        )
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
        let (mut enabled, mut whole, mut used) = (0, 0, Capabilities::from(Capability::Tools));
        for (index, (name, feature)) in offer.feature_sets().enumerate() {
            if grant.selects(name) && grant.missing(feature.uses).is_empty() {
                enabled |= 1 << index;
                whole |= u64::from(feature.uses.within(grant.capabilities())) << index;
                used = used | feature.uses;
            }
        }
        Self::from_parts(offer, used & grant.capabilities(), enabled, whole)
    }

    /// The permit for background work: whatever any of these grants allows. None if there are none.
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
        permit.environment = Arc::new(permit.fix_environment());
        permit
    }

    fn fix_environment(&self) -> Environment {
        let policy = &self.offer.policy;
        let mut mounts = BTreeMap::new();
        for mount in self.openings().flat_map(|opening| &opening.mounts) {
            let widest: &mut Mount = mounts
                .entry(&mount.guest_path)
                .or_insert_with(|| mount.clone());
            widest.access = widest.access.max(mount.access);
        }
        let mut variables = BTreeMap::new();
        for name in self.openings().flat_map(|opening| &opening.env) {
            variables.extend(
                policy
                    .env
                    .get(name)
                    .map(|value| (name.to_string(), Variable::Text(value.clone()))),
            );
        }
        for secret in self.secrets() {
            variables.extend(
                secret
                    .variable
                    .iter()
                    .map(|name| (name.to_string(), Variable::Placeholder(secret.name.clone()))),
            );
        }
        for secret in self
            .secrets()
            .filter(|_| policy.risks.contains(&Risk::EnvSecrets))
        {
            for place in &secret.places {
                if let Place::Env(name) = place {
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

    fn features(&self) -> impl Iterator<Item = &(Name, Opening)> {
        self.offer
            .features
            .iter()
            .enumerate()
            .filter(|(index, _)| self.enabled & (1 << index) != 0)
            .map(|(_, feature)| feature)
    }

    fn openings(&self) -> impl Iterator<Item = &Opening> {
        [&self.offer.base]
            .into_iter()
            .chain(self.features().map(|(_, opening)| opening))
    }

    fn secrets(&self) -> impl Iterator<Item = &SecretUse> {
        self.openings().flat_map(|opening| &opening.secrets)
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
        let (own, others) = (&self.offer, &other.offer);
        own.policy == others.policy
            && own.manifest.settings == others.manifest.settings
            && needs(self) == needs(other)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.openings()
            .flat_map(|opening| &opening.webhooks)
            .any(|webhook| **webhook == *name)
    }

    pub fn require_feature_set(&self, name: &str) -> Result<(), Denial> {
        if self.enables(Some(name)) {
            return Ok(());
        }
        let action = format!("use the feature set {name:.64}");
        Err(
            match self
                .offer
                .shortfalls()
                .iter()
                .find(|lack| lack.feature_set.as_deref() == Some(name))
            {
                Some(lack) => self.deny(
                    action,
                    format!("It needs {}", lack.need),
                    Some(lack.flag.clone()),
                ),
                None if self.offer.manifest.features.contains_key(name) => {
                    self.not_granted(action, name)
                }
                None => self.not_asked(action, format!("[features.{name:?}]")),
            },
        )
    }

    /// Checks a capability on behalf of a feature set, which must be enabled and must declare it.
    pub fn require(&self, capability: Capability, feature_set: &str) -> Result<(), Denial> {
        self.require_feature_set(feature_set)?;
        let action = || format!("use {capability} in {feature_set}");
        if !self.offer.manifest.features[feature_set]
            .uses
            .has(capability)
        {
            return Err(self.not_asked(action(), format!("uses = [\"{capability}\"]")));
        }
        // In a union, the capability may be one that another subscriber granted, for other feature
        // sets.
        let index = self
            .offer
            .features
            .iter()
            .position(|(name, _)| **name == *feature_set);
        let is_whole = index.is_some_and(|index| self.whole & (1 << index) != 0);
        if !is_whole && !Grant::Plain.capabilities().has(capability) {
            return Err(self.ungranted(action(), capability));
        }
        Ok(())
    }

    pub fn require_dynamic(&self) -> Result<(), Denial> {
        let denial = || self.not_asked("change what it offers".into(), "dynamic = true".into());
        self.offer.manifest.dynamic.then_some(()).ok_or_else(denial)
    }

    /// Checks a capability that any enabled feature set may supply.
    pub fn require_capability(&self, capability: Capability) -> Result<(), Denial> {
        if self.capabilities.has(capability) {
            return Ok(());
        }
        let action = format!("use {capability}");
        Err(
            match self
                .offer
                .feature_sets()
                .find(|(_, feature)| feature.uses.has(capability))
            {
                Some((name, _)) if self.enables(Some(name)) => self.ungranted(action, capability),
                Some((name, _)) => self.not_granted(action, name),
                None => self.not_asked(action, format!("uses = [\"{capability}\"]")),
            },
        )
    }

    /// Checks a destination as the URL spells it. [`Self::require_address`] must follow, after DNS.
    pub fn require_destination(&self, destination: &Destination) -> Result<(), Denial> {
        let action = || format!("reach {destination}");
        let asks = |opening: &Opening| opening.net.iter().any(|rule| rule.matches(destination));
        if self.offer.manifest.open && !self.openings().any(asks) {
            let flag = format!("--net {}", quoted(destination));
            return Err(self.deny(action(), "The policy does not allow it", Some(flag)));
        }
        if !self.openings().any(asks) {
            return Err(self.unopened(action(), asks, format!("needs.net = [\"{destination}\"]")));
        }
        if !self
            .offer
            .policy
            .net
            .iter()
            .any(|rule| rule.matches(destination))
        {
            let reason =
                "The plugin asks for it (plugin.toml, needs.net), but the policy does not allow it";
            return Err(self.deny(
                action(),
                reason,
                Some(format!("--net {}", quoted(destination))),
            ));
        }
        destination
            .literal()
            .map_or(Ok(()), |address| self.require_address(destination, address))
    }

    /// Checks an address that a destination resolved to. One that is not public needs a rule that
    /// names it.
    pub fn require_address(
        &self,
        destination: &Destination,
        address: IpAddr,
    ) -> Result<(), Denial> {
        if address::is_public(address)
            || self
                .offer
                .policy
                .net
                .iter()
                .any(|rule| rule.names(destination, address))
        {
            return Ok(());
        }
        let reason = format!("{address} is not a public address, and no rule names it");
        Err(self.deny(
            format!("reach {destination}"),
            reason,
            Some(format!("--net {}", quoted(destination.at(address)))),
        ))
    }

    /// Checks that the guest may hold a placeholder for a secret.
    pub fn require_secret(&self, name: &str) -> Result<(), Denial> {
        let has = |opening: &Opening| opening.secrets.iter().any(|secret| *secret.name == *name);
        if self.openings().any(has) {
            return Ok(());
        }
        let action = format!("use the secret {name:.64}");
        if self
            .offer
            .manifest
            .all_needs()
            .any(|needs| needs.secrets.contains_key(name))
            && !self.offer.policy.secrets.contains(name)
        {
            return Err(self.deny(
                action,
                "It was not given one",
                Some(format!("--secret {name}=env:VARIABLE")),
            ));
        }
        Err(self.unopened(action, has, format!("needs.secrets.{name:.64}")))
    }

    /// Checks that a secret's value may go to a destination at a place.
    pub fn require_secret_at(
        &self,
        name: &str,
        destination: &Destination,
        place: &Place,
    ) -> Result<(), Denial> {
        self.require_secret(name)?;
        // A place may be a key from a URL's query.
        let without_place =
            |denial: Denial| denial.audited_as(format!("send the secret {name} to {destination}"));
        self.require_place(name, destination, place)
            .map_err(without_place)
    }

    fn require_place(
        &self,
        name: &str,
        destination: &Destination,
        place: &Place,
    ) -> Result<(), Denial> {
        let action = || format!("send the secret {name} to {destination} in {place}");
        let fits = |secret: &SecretUse| {
            *secret.name == *name
                && secret.places.contains(place)
                && secret.to.iter().any(|rule| rule.matches(destination))
        };
        let manifest = &self.offer.manifest;
        if !self.secrets().any(fits)
            && manifest.open
            && !manifest.is_stand_in
            && self.offer.declared.is_none()
        {
            let flags = format!(
                "--net {} --secret {}",
                quoted(destination),
                quoted(format!("{name}={place}"))
            );
            return Err(self.deny(
                action(),
                "It is not declared for there",
                Some(format!("vivarium wrap {flags}")),
            ));
        }
        if !self.secrets().any(fits) {
            return Err(self.not_asked(
                action(),
                format!("needs.secrets.{name} = {{ to = [\"{destination}\"], in = \"{place}\" }}"),
            ));
        }
        if !destination.tls && !self.offer.policy.risks.contains(&Risk::PlainHttpSecrets) {
            return Err(self.deny(
                action(),
                "Plain HTTP would show it to the network",
                Some(format!("--allow {}", Risk::PlainHttpSecrets)),
            ));
        }
        Ok(())
    }

    /// Each secret that is declared for a JSON field at this destination, with the field's dotted
    /// path.
    pub fn secret_fields(&self, destination: &Destination) -> impl Iterator<Item = (&Name, &str)> {
        self.secrets()
            .filter(|secret| secret.to.iter().any(|rule| rule.matches(destination)))
            .flat_map(|secret| {
                secret.places.iter().filter_map(|place| match place {
                    Place::Json(path) => Some((&secret.name, path.as_str())),
                    _ => None,
                })
            })
    }

    /// Why the guest cannot change a path in a mount that is read-only under this permit.
    pub fn read_only(&self, mount: &Mount, path: &str) -> Denial {
        const AUDITED: &str = "write a file";
        let action = format!("write {path:.200} in {}", mount.guest_path);
        let folders = &self.offer.policy.folders;
        if let Some(folder) = folders
            .iter()
            .find(|folder| folder.path == mount.host_path && folder.access == Access::Read)
        {
            let label = folder
                .name
                .as_ref()
                .map(|name| format!("{name}="))
                .unwrap_or_default();
            let flag = format!("--dir {}", quoted(format!("{label}{}:rw", folder.place())));
            return self
                .deny(action, "The policy gives that folder read-only", Some(flag))
                .audited_as(AUDITED);
        }
        let writes = |opening: &Opening| {
            opening
                .mounts
                .iter()
                .any(|open| open.guest_path == mount.guest_path && open.access == Access::Write)
        };
        self.unopened(
            action,
            writes,
            format!(
                "needs.dirs.{} = \"write\"",
                mount.guest_path.trim_start_matches('/')
            ),
        )
        .audited_as(AUDITED)
    }

    pub fn deny(
        &self,
        action: String,
        reason: impl Into<String>,
        remedy: Option<String>,
    ) -> Denial {
        let refused = format!("{} may not {action}", self.offer.manifest.name);
        Denial {
            refused,
            action,
            reason: reason.into(),
            remedy,
        }
    }

    /// A denial for something that no enabled needs open: a disabled feature set might.
    fn unopened(&self, action: String, opens: impl Fn(&Opening) -> bool, line: String) -> Denial {
        match self
            .offer
            .features
            .iter()
            .find(|(_, opening)| opens(opening))
        {
            Some((name, _)) => self.not_granted(action, name),
            None => self.not_asked(action, line),
        }
    }

    fn not_granted(&self, action: String, feature_set: &str) -> Denial {
        let uses = self.offer.manifest.features[feature_set].uses;
        let remedy = format!("have the agent enable {feature_set} and grant {uses}");
        self.deny(
            action,
            format!("The feature set {feature_set} is not enabled"),
            Some(remedy),
        )
    }

    fn ungranted(&self, action: String, capability: Capability) -> Denial {
        self.deny(
            action,
            "No agent has granted it",
            Some(format!("grant {capability} in an MCPL agent")),
        )
    }

    fn not_asked(&self, action: String, line: String) -> Denial {
        if self.offer.declared.is_some() {
            let remedy = "`vivarium approve`, if that is among the changes that it shows".into();
            return self.deny(
                action,
                "Nothing that was approved of its manifest asks for that",
                Some(remedy),
            );
        }
        self.deny(
            action,
            "Nothing on offer in its manifest asks for that",
            Some(format!("{line} in plugin.toml")),
        )
    }
}

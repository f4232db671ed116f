//! The checks of a permit, and the words of each denial.

use std::net::IpAddr;

use vivarium_protocol::mcpl::Capability;

use super::Permit;
use crate::{
    Access, Denial, Destination, Grant, Mount, Risk, SecretLocation, address,
    offer::{ResolvedNeeds, SecretUse, quoted},
};

impl Permit {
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
        let plain = || Grant::Plain.capabilities_under(&self.offer.policy);
        if !is_whole && !plain().has(capability) {
            return Err(self.ungranted(action(), capability));
        }
        Ok(())
    }

    pub fn require_dynamic(&self) -> Result<(), Denial> {
        if self.offer.manifest.dynamic {
            return Ok(());
        }
        Err(self.not_asked("change what it offers".into(), "dynamic = true".into()))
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
        let asks =
            |resolved: &ResolvedNeeds| resolved.net.iter().any(|rule| rule.matches(destination));
        if self.offer.manifest.open && !self.enabled_needs().any(asks) {
            let flag = format!("--net {}", quoted(destination));
            return Err(self.deny(action(), self.why_not_allowed(destination), Some(flag)));
        }
        if !self.enabled_needs().any(asks) {
            return Err(self.unopened(action(), asks, format!("needs.net = [\"{destination}\"]")));
        }
        if !self
            .offer
            .policy
            .net
            .iter()
            .any(|rule| rule.matches(destination))
        {
            let reason = if self.offer.manifest.is_remote {
                "The policy does not allow it"
            } else {
                "The plugin asks for it (plugin.toml, needs.net), but the policy does not allow it"
            };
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

    /// A driver that reads a placeholder as its connection string makes up an address.
    fn why_not_allowed(&self, destination: &Destination) -> &'static str {
        let policy = &self.offer.policy;
        let has_placeholders =
            !policy.secrets.is_empty() && !policy.risks.contains(&Risk::EnvSecrets);
        if destination.is_raw() && has_placeholders {
            "The policy does not allow it. The server holds only placeholders for its secrets, so \
             a connection string or a password among them first needs --allow env-secrets"
        } else {
            "The policy does not allow it"
        }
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
        let has =
            |resolved: &ResolvedNeeds| resolved.secrets.iter().any(|secret| *secret.name == *name);
        if self.enabled_needs().any(has) {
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
        place: &SecretLocation,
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
        place: &SecretLocation,
    ) -> Result<(), Denial> {
        let action = || format!("send the secret {name} to {destination} in {place}");
        let fits = |secret: &SecretUse| {
            *secret.name == *name
                && secret.places.contains(place)
                && secret.to.iter().any(|rule| rule.matches(destination))
        };
        if !self.secrets().any(fits)
            && let Some(remedy) = self.flags_for_place(name, destination, place)
        {
            return Err(self.deny(action(), "It is not declared for there", Some(remedy)));
        }
        if !self.secrets().any(fits) {
            return Err(self.not_asked(
                action(),
                format!("needs.secrets.{name} = {{ to = [\"{destination}\"], in = \"{place}\" }}"),
            ));
        }
        if !destination.has_tls() && !self.offer.policy.risks.contains(&Risk::PlainHttpSecrets) {
            return Err(self.deny(
                action(),
                "Plain HTTP would show it to the network",
                Some(format!("--allow {}", Risk::PlainHttpSecrets)),
            ));
        }
        Ok(())
    }

    /// What would let a secret of an open manifest go to a place, unless it awaits approval.
    fn flags_for_place(
        &self,
        name: &str,
        destination: &Destination,
        place: &SecretLocation,
    ) -> Option<String> {
        let manifest = &self.offer.manifest;
        if !manifest.open || self.offer.declared.is_some() {
            return None;
        }
        let secret = self.secrets().find(|secret| *secret.name == *name)?;
        let placement = quoted(format!("{name}={place}"));
        let mut flags = Vec::new();
        if !secret.to.iter().any(|rule| rule.matches(destination)) {
            let net = format!("--net {}", quoted(destination));
            if !manifest.needs.secrets.get(name)?.has_policy_hosts {
                return Some(format!("vivarium wrap {net} --secret {placement}"));
            }
            flags.push(net);
        }
        if !secret.places.contains(place) {
            flags.push(format!("--secret-in {placement}"));
        }
        if !destination.has_tls() && !self.offer.policy.risks.contains(&Risk::PlainHttpSecrets) {
            flags.push(format!("--allow {}", Risk::PlainHttpSecrets));
        }
        Some(flags.join(" "))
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
        let writes = |resolved: &ResolvedNeeds| {
            resolved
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
    fn unopened(
        &self,
        action: String,
        opens: impl Fn(&ResolvedNeeds) -> bool,
        line: String,
    ) -> Denial {
        match self
            .offer
            .features
            .iter()
            .find(|(_, resolved)| opens(resolved))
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

//! The checks that only lookups and `tcp://` connections need.
//!
//! What a raw connection reads is not redacted, so it must not reach a server that a secret can
//! have been sent to, which might say it back.

use std::net::IpAddr;

use url::Host;

use super::Permit;
use crate::{
    Denial, Destination, Name, NetRule, Risk, Scheme, SecretLocation, Variable,
    offer::{SecretUse, quoted},
};

const WEB: [Scheme; 2] = [Scheme::Http, Scheme::Https];

impl Permit {
    /// Each rule that both an enabled need and the policy have.
    fn open_rules(&self) -> impl Iterator<Item = NetRule> {
        self.enabled_needs()
            .flat_map(|resolved| &resolved.net)
            .flat_map(|asked| self.within_policy(asked))
    }

    fn within_policy(&self, asked: &NetRule) -> impl Iterator<Item = NetRule> {
        let allowed = self.offer.policy.net.iter();
        allowed.filter_map(move |rule| rule.intersection(asked))
    }

    /// Whether a rule has this destination, whatever its class of address.
    pub fn has_rule_for(&self, destination: &Destination) -> bool {
        self.open_rules().any(|rule| rule.matches(destination))
    }

    /// Checks a lookup. A name that no rule has could carry data out to its own name server.
    pub fn require_lookup(&self, name: &str) -> Result<(), Denial> {
        if self.open_rules().any(|rule| rule.has_name(name)) {
            return Ok(());
        }
        let remedy = format!("--net tcp://{name}:PORT");
        Err(self.deny(
            format!("look up {name}"),
            "No rule has that name",
            Some(remedy),
        ))
    }

    /// Where each secret can be sent at this port. The feature sets that are not enabled count too,
    /// since another grant may have used them.
    fn secret_rules(&self, port: u16) -> impl Iterator<Item = (&Name, NetRule)> {
        let features = self.offer.features.iter().map(|(_, resolved)| resolved);
        let is_swapped = |secret: &&SecretUse| {
            let mut places = secret.places.iter();
            places.any(|place| !matches!(place, SecretLocation::Env(_)))
        };
        features
            .chain([&self.offer.base])
            .flat_map(|resolved| &resolved.secrets)
            .filter(is_swapped)
            .flat_map(move |secret| {
                let rules = secret.to.iter().flat_map(|to| self.within_policy(to));
                rules.map(|rule| (&secret.name, rule))
            })
            .filter(move |(_, rule)| rule.has_port(port))
    }

    /// The hosts to which a secret can be sent at this port, for comparing their addresses.
    pub fn secret_hosts(&self, port: u16) -> Vec<(&Name, Host)> {
        self.secret_rules(port)
            .filter_map(|(name, rule)| Some((name, rule.first_host()?)))
            .collect()
    }

    /// Refuses a raw destination that a secret's rule has, as it is spelled or at its address.
    pub fn require_no_secret_at(
        &self,
        destination: &Destination,
        address: Option<IpAddr>,
    ) -> Result<(), Denial> {
        for (name, rule) in self.secret_rules(destination.port) {
            for web in WEB.map(|scheme| destination.with_scheme(scheme)) {
                // A name under a wildcard may resolve to any address that requests can reach.
                let has_address = address.is_some_and(|address| {
                    rule.matches(&web.at(address))
                        || rule.first_host().is_none()
                            && self.require_address(&web, address).is_ok()
                });
                if has_address || rule.matches(&web) {
                    return Err(self.secret_is_at(name, destination));
                }
            }
        }
        Ok(())
    }

    pub fn secret_is_at(&self, name: &Name, destination: &Destination) -> Denial {
        let reason = format!(
            "The secret {name} may be sent there, and nothing that TCP reads is redacted. If the \
             secret is meant for another server, give each of its rules one host and a scheme or a port"
        );
        self.deny(format!("reach {destination}"), reason, None)
    }

    /// The secrets that the guest holds only as placeholders, and that no request could carry.
    pub fn unsendable_secrets(&self) -> impl Iterator<Item = &Name> {
        let variables = &self.environment.variables;
        let is_placeholder = |secret: &SecretUse| {
            let held = secret.variable.as_ref().map(|name| variables.get(&**name));
            matches!(held, Some(Some(Variable::Placeholder(_))))
        };
        self.secrets()
            .filter(move |secret| secret.to.is_empty() && is_placeholder(secret))
            .map(|secret| &secret.name)
    }

    /// Says why a secret's value does not go out on a raw connection.
    pub fn unswapped(&self, name: &Name) -> Denial {
        let action = format!("send the secret {name} over TCP");
        let allow = format!("--allow {}", Risk::EnvSecrets);
        let manifest = &self.offer.manifest;
        let remedy = match manifest.needs.secrets.get(name) {
            Some(need) if manifest.open && need.has_usual_places => allow,
            Some(need) if manifest.open => {
                let variable = need.variable.as_ref().unwrap_or(name);
                let placement = quoted(format!("{name}=env:{variable}"));
                format!("--secret-in {placement} {allow}")
            }
            _ => format!("in = \"env:VARIABLE\" in plugin.toml, and {allow}"),
        };
        let reason = "It holds only a placeholder, and nothing is swapped on a TCP connection";
        self.deny(action, reason, Some(remedy))
    }
}

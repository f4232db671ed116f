//! Matching one table of a manifest's needs against the policy.

use super::{Mount, Offer, OfferError, ResolvedNeeds, SecretUse, Shortfall, quoted};
use crate::{
    Access, Name, Needs, NetRule, Risk, SecretLocation,
    manifest::{UNNAMED, expand},
};

impl Offer {
    /// What the policy gives of these needs. It adds a shortfall for each that the policy lacks.
    pub(super) fn resolve(
        &self,
        feature_set: Option<&Name>,
        needs: &Needs,
        shortfalls: &mut Vec<Shortfall>,
    ) -> Result<ResolvedNeeds, OfferError> {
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
        let mut resolved = ResolvedNeeds {
            net: self.rules(&needs.net, &mut lack)?,
            env: needs.env.clone(),
            ..ResolvedNeeds::default()
        };
        for rule in resolved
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
            resolved.mounts.extend(self.mounts(name, access, &mut lack));
        }
        for (name, need) in &needs.secrets {
            let mut secret = SecretUse {
                name: name.clone(),
                to: self.rules(&need.to, &mut lack)?,
                places: need.places.clone(),
                variable: need.variable.clone(),
            };
            // Nothing is swapped on a raw connection, so no secret goes to one.
            secret.to.retain(|rule| !rule.is_raw());
            // These are the operator's own choice, so they are added after the plugin's have been
            // through approval.
            for given in &self.policy.secret_places {
                if given.secret == *name && self.manifest.open {
                    secret.places.push(given.place.clone());
                }
            }
            let in_env = secret
                .places
                .iter()
                .any(|place| matches!(place, SecretLocation::Env(_)));
            let risk = if in_env {
                Some(Risk::EnvSecrets)
            } else if secret.to.iter().any(NetRule::is_plain) {
                Some(Risk::PlainHttpSecrets)
            } else {
                None
            };
            if let Some(risk) = risk.filter(|risk| !self.policy.risks.contains(risk)) {
                let how = if in_env {
                    "in an environment variable"
                } else {
                    "in plain HTTP"
                };
                lack(
                    format!("leave to put the secret `{name}` {how}"),
                    format!("--allow {risk}"),
                );
            }
            if self.has_secret(name, &mut lack) {
                resolved.secrets.push(secret);
            }
        }
        for name in &needs.webhooks {
            if self
                .manifest
                .signature(name)
                .is_none_or(|signature| self.has_secret(&signature.secret, &mut lack))
            {
                resolved.webhooks.push(name.clone());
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
        Ok(resolved)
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
                guest_path: folder.guest_path(),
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
}

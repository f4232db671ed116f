//! What the operator lets anyone run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::TrustedKeys;
use vivarium_protocol::Digest;

use crate::{
    Control, Declared, Error, Precondition, Principal, Result, Right,
    precondition::etag_of,
    registry::{INSTALLATION, Kind, Registry},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// If there are any, plugins come only from these registries, and none can be uploaded.
    pub registries: Vec<String>,
    /// Public keys in PEM. If there are any, plugins come only from artifacts that one of them
    /// signed.
    pub signers: Vec<String>,
    /// Digests of plugins or artifacts, as `sha256:HEX`, that run nowhere.
    pub blocked: Vec<String>,
}

impl Kind for Rules {
    const KIND: &str = "rules";
}

/// As registries write it.
pub fn show(digest: &Digest) -> String {
    format!("sha256:{}", digest.to_hex())
}

/// Takes the form of registries and that of MCPL.
pub(crate) fn read_digest(text: &str) -> Option<Digest> {
    let mut bytes = [0; 32];
    let hex = text
        .trim()
        .split_once(':')
        .filter(|(name, _)| name.eq_ignore_ascii_case("sha256"))?
        .1;
    hex::decode_to_slice(hex, &mut bytes)
        .map(|()| bytes.into())
        .ok()
        .or_else(|| text.trim().parse().ok())
}

impl Rules {
    /// Their entity tag, for `If-Match`.
    pub fn etag(&self) -> String {
        etag_of(self)
    }

    /// Checks them, and writes each in one way.
    pub(crate) fn tidy(&mut self) -> Result<()> {
        TrustedKeys::parse(&self.signers).map_err(Error::invalid)?;
        for registry in &mut self.registries {
            *registry = registry.trim().to_ascii_lowercase();
            if registry.is_empty() || registry.contains(['/', '*', ' ']) {
                return Err(Error::Invalid(format!(
                    "the registry {registry:?} must be a host, with its port if any"
                )));
            }
        }
        for text in &mut self.blocked {
            let invalid =
                || Error::Invalid(format!("{text:.100} is not a digest such as sha256:HEX"));
            *text = show(&read_digest(text).ok_or_else(invalid)?);
        }
        Ok(())
    }

    /// The file's registries and signers replace the stored ones, and its blocks add to them.
    pub(crate) fn in_force(registry: &Registry, declared: &Declared) -> Result<Self> {
        let (stored, declared) = (
            registry.get::<Self>(INSTALLATION, "")?.unwrap_or_default(),
            declared.rules.clone(),
        );
        let either = |declared: Vec<String>, stored| {
            if declared.is_empty() {
                stored
            } else {
                declared
            }
        };
        let mut blocked = [declared.blocked, stored.blocked].concat();
        blocked.sort();
        blocked.dedup();
        let registries = either(declared.registries, stored.registries);
        Ok(Self {
            registries,
            signers: either(declared.signers, stored.signers),
            blocked,
        })
    }

    pub(crate) fn require_unblocked(&self, plugin: &Digest, artifact: Option<&str>) -> Result<()> {
        let plugin = show(plugin);
        match self
            .blocked
            .iter()
            .find(|blocked| **blocked == plugin || Some(blocked.as_str()) == artifact)
        {
            Some(digest) => Err(Error::Refused(format!("the operator has blocked {digest}"))),
            None => Ok(()),
        }
    }

    /// With no registry, the plugin is an upload.
    pub(crate) fn require_source(&self, registry: Option<&str>) -> Result<()> {
        let is_listed = registry.is_some_and(|registry| self.lists(registry));
        if !self.registries.is_empty() && !is_listed {
            return Err(Error::Refused(format!(
                "the operator allows plugins only from {}",
                self.registries.join(", ")
            )));
        }
        match registry.is_none() && !self.signers.is_empty() {
            true => Err(Error::Refused(
                "the operator allows only signed plugins: deploy an oci:// reference".into(),
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn lists(&self, registry: &str) -> bool {
        self.registries
            .iter()
            .any(|listed| listed.eq_ignore_ascii_case(registry))
    }
}

impl Control {
    pub(crate) fn rules_in_force(&self) -> Result<Rules> {
        Rules::in_force(&self.registry.read(), &self.declared())
    }

    pub fn rules(&self, who: &Principal) -> Result<Rules> {
        who.require(Right::View, None, None)?;
        self.rules_in_force()
    }

    /// A block stops its deployments at once. Registries and signers are checked when a plugin is
    /// deployed.
    pub async fn set_rules(
        self: &Arc<Self>,
        who: &Principal,
        mut rules: Rules,
        expected: &Precondition,
    ) -> Result<Rules> {
        who.require(Right::Manage, None, None)?;
        rules.tidy()?;
        self.change(who, |change| {
            expected.require(
                "the set of rules",
                &[Rules::in_force(change, change.declared)?.etag()],
            )?;
            let (file, mut stored) = (&change.declared.rules, rules.clone());
            let lists = [
                ("registries", &file.registries, &mut stored.registries),
                ("signers", &file.signers, &mut stored.signers),
            ];
            for (name, declared, given) in lists
                .into_iter()
                .filter(|(_, declared, _)| !declared.is_empty())
            {
                if std::mem::take(given) != *declared {
                    return Err(Error::Declared(format!("the list of {name}")));
                }
            }
            if let Some(digest) = file
                .blocked
                .iter()
                .find(|digest| !stored.blocked.contains(digest))
            {
                return Err(Error::Declared(format!("the block of {digest}")));
            }
            stored
                .blocked
                .retain(|digest| !file.blocked.contains(digest));
            change.audit(
                INSTALLATION,
                "",
                "rules.update",
                "",
                vivarium_protocol::json::to_string(&rules),
            );
            change.set(INSTALLATION, "", &stored)
        })
        .await?;
        self.rules_in_force()
    }
}

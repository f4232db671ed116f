//! What the operator lets anyone run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::TrustedKeys;
use vivarium_protocol::Digest;

use super::{INSTALLATION, RecordKind, RecordSet, Records, Writer, precondition::etag_of};
use crate::{
    Declared, Error, Precondition, Principal, Result, Right, format::read_digest, show_digest,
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

impl RecordKind for Rules {
    const KIND: &str = "rules";
}

impl Rules {
    /// The entity tag of these rules, for `If-Match`.
    pub fn etag(&self) -> String {
        etag_of(self)
    }

    /// Checks the rules, and writes each entry in its one usual spelling.
    pub(crate) fn normalise(&mut self) -> Result<()> {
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
            *text = show_digest(&read_digest(text).ok_or_else(invalid)?);
        }
        Ok(())
    }

    /// The rules that hold. The file's registries and signers replace the stored ones, and its
    /// blocks add to them.
    pub(crate) fn in_force(records: &RecordSet, declared: &Declared) -> Result<Self> {
        let stored = records.get::<Self>(INSTALLATION, "")?.unwrap_or_default();
        let declared = declared.rules.clone();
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
        let plugin = show_digest(plugin);
        match self
            .blocked
            .iter()
            .find(|blocked| **blocked == plugin || Some(blocked.as_str()) == artifact)
        {
            Some(digest) => Err(Error::Refused(format!("the operator has blocked {digest}"))),
            None => Ok(()),
        }
    }

    /// Refuses a plugin from this registry, or with none an upload, unless the rules allow that.
    pub(crate) fn require_source(&self, registry: Option<&str>) -> Result<()> {
        let is_listed = registry.is_some_and(|registry| self.lists(registry));
        if !self.registries.is_empty() && !is_listed {
            return Err(Error::Refused(format!(
                "the operator allows plugins only from {}",
                self.registries.join(", ")
            )));
        }
        if registry.is_none() && !self.signers.is_empty() {
            return Err(Error::Refused(
                "the operator allows only signed plugins: deploy an oci:// reference".into(),
            ));
        }
        Ok(())
    }

    pub(crate) fn lists(&self, registry: &str) -> bool {
        self.registries
            .iter()
            .any(|listed| listed.eq_ignore_ascii_case(registry))
    }
}

/// Reads and replaces the installation's [`Rules`].
pub struct InstallationRules {
    records: Arc<Records>,
    writer: Arc<Writer>,
}

impl InstallationRules {
    pub(crate) fn new(records: &Arc<Records>, writer: &Arc<Writer>) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
        }
    }

    pub fn get(&self, who: &Principal) -> Result<Rules> {
        who.require(Right::View, None, None)?;
        self.records.rules()
    }

    /// Replaces the rules. A block stops its deployments at once. Registries and signers are
    /// checked when a plugin is deployed.
    pub async fn set(
        &self,
        who: &Principal,
        mut rules: Rules,
        expected: &Precondition,
    ) -> Result<Rules> {
        who.require(Right::Manage, None, None)?;
        rules.normalise()?;
        let setting = self.writer.change(who, |change| {
            expected.require("the set of rules", &[change.rules()?.etag()])?;
            let stored = undeclared_part(rules.clone(), &change.declared.rules)?;
            let detail = vivarium_protocol::json::to_string(&rules);
            change.audit(INSTALLATION, "", "rules.update", "", detail);
            change.set(INSTALLATION, "", &stored)
        });
        setting.await?;
        self.records.rules()
    }
}

/// The part of `rules` that is to be stored. It refuses rules that change what the file declares.
fn undeclared_part(mut rules: Rules, declared: &Rules) -> Result<Rules> {
    for (name, declared, given) in [
        ("registries", &declared.registries, &mut rules.registries),
        ("signers", &declared.signers, &mut rules.signers),
    ] {
        if declared.is_empty() {
            continue;
        }
        if given != declared {
            return Err(Error::Declared(format!("the list of {name}")));
        }
        given.clear();
    }
    for digest in &declared.blocked {
        if !rules.blocked.contains(digest) {
            return Err(Error::Declared(format!("the block of {digest}")));
        }
    }
    rules
        .blocked
        .retain(|digest| !declared.blocked.contains(digest));
    Ok(rules)
}

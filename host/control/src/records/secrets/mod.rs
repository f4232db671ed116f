//! Secrets, for a deployment or for one of its callers. They go in and never come out.

pub mod keyring;
pub mod keys;
pub mod sealed;
pub mod vault;

use std::{ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;

use self::{
    sealed::{SealedSecret, record_name, split},
    vault::Vault,
};
use super::{
    Change, RecordKind as _, Records, Writer, deployments::record::DeploymentRecord,
    plugins::files::PluginFiles, written_policy::parse_entry,
};
use crate::{
    Error, Isolate, Principal, Result, Right, Site, Sites, format::show_time,
    identity::principal::check_caller_name,
};

/// Secrets are found again in replies and logs by their text, which needs some length to be
/// telling.
const SECRET_BYTES: RangeInclusive<usize> = 4..=16 * 1024;
/// An open manifest takes any name, and one caller must not use up the room that all the tenant's
/// records share.
const MAX_SECRETS_OF_A_CALLER: usize = 64;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretView {
    pub name: String,
    pub caller: Option<String>,
    pub updated: String,
}

/// The secret in a text that may have come from a file.
pub fn clean_secret(text: &str) -> Result<&str> {
    let value = vivarium_protocol::text::without_bom(text).trim();
    if !SECRET_BYTES.contains(&value.len()) {
        return Err(Error::Invalid(format!(
            "a secret has {} to {} bytes",
            SECRET_BYTES.start(),
            SECRET_BYTES.end()
        )));
    }
    if let Some(Err(cause)) = vivarium_runtime::GrantDocument::parse(value) {
        return Err(Error::invalid(cause));
    }
    Ok(value)
}

pub struct StoredSecrets {
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
    vault: Arc<Vault>,
    files: Arc<PluginFiles>,
}

impl StoredSecrets {
    pub(crate) fn new(
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        sites: &Arc<Sites>,
        vault: &Arc<Vault>,
        files: &Arc<PluginFiles>,
    ) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
            vault: vault.clone(),
            files: files.clone(),
        }
    }

    /// The names of a deployment's secrets. A caller is shown only its own.
    pub fn list(&self, who: &Principal, tenant: &str, deployment: &str) -> Result<Vec<SecretView>> {
        who.require(Right::Know, Some(tenant), Some(deployment))?;
        self.sites.require(tenant, deployment)?;
        let sees_all = who.may(Right::View, Some(tenant), Some(deployment));
        let stored = self
            .records
            .read()
            .list::<SealedSecret>(tenant, &format!("{deployment}/"))?;
        let mut views = Vec::new();
        for (record, secret) in stored {
            let (name, caller) = split(&record);
            if sees_all || caller == who.identity {
                views.push(SecretView {
                    name: name.into(),
                    caller: (!caller.is_empty()).then(|| caller.to_owned()),
                    updated: show_time(secret.updated),
                });
            }
        }
        Ok(views)
    }

    /// Sets a secret. Calls that start afterwards use the new value.
    pub async fn set(
        &self,
        who: &Principal,
        tenant: &str,
        deployment: &str,
        name: &str,
        caller: Option<&str>,
        value: &str,
    ) -> Result<()> {
        let secret = SecretId::check(who, tenant, deployment, name, caller)?;
        let value = clean_secret(value)?;
        let site = self.sites.require(tenant, deployment)?;
        if !self.is_asked_for(&site, &secret.name).await? {
            return Err(Error::Invalid(format!(
                "the plugin asks for no secret named `{name}`"
            )));
        }
        if caller.is_some() && site.isolate() != Isolate::Caller {
            return Err(Error::invalid(
                "a caller has secrets of its own only under isolate = \"caller\"",
            ));
        }
        let setting = self.writer.change(who, |change| {
            secret.begin_change(change, "secret.set")?;
            secret.require_room(change)?;
            let sealed = self.vault.seal(change, tenant, &secret.record, value)?;
            let updated = change.now;
            change.set(tenant, &secret.record, &SealedSecret { sealed, updated })
        });
        setting.await
    }

    pub async fn delete(
        &self,
        who: &Principal,
        tenant: &str,
        deployment: &str,
        name: &str,
        caller: Option<&str>,
    ) -> Result<()> {
        let secret = SecretId::check(who, tenant, deployment, name, caller)?;
        self.sites.require(tenant, deployment)?;
        let deleting = self.writer.change(who, |change| {
            secret.begin_change(change, "secret.delete")?;
            if change
                .get::<SealedSecret>(tenant, &secret.record)?
                .is_none()
            {
                return Err(Error::NotFound(format!("secret `{name}`")));
            }
            change.delete(SealedSecret::key(tenant, &secret.record));
            Ok(())
        });
        deleting.await
    }

    /// Whether the plugin that runs asks for a secret, or one that it is to be upgraded to.
    async fn is_asked_for(&self, site: &Site, name: &Name) -> Result<bool> {
        let running = site.running();
        if running.is_none_or(|running| running.offer().declared().takes_secret(name)) {
            return Ok(true);
        }
        let record = self
            .records
            .read()
            .get::<DeploymentRecord>(&site.tenant, &site.name)?;
        let Some(record) = record else {
            return Ok(false);
        };
        let mut digests = vec![record.current.plugin];
        digests.extend(record.waiting.map(|proposal| proposal.plugin));
        for digest in digests {
            let plugin = self.files.read(&site.tenant, &digest).await?;
            if plugin.manifest.takes_secret(name) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// One secret that its principal may change.
struct SecretId<'a> {
    tenant: &'a str,
    deployment: &'a str,
    name: Name,
    caller: Option<&'a str>,
    /// The name of its record.
    record: String,
}

impl<'a> SecretId<'a> {
    /// A caller may change its own secrets, and an admin anyone's.
    fn check(
        who: &Principal,
        tenant: &'a str,
        deployment: &'a str,
        name: &str,
        caller: Option<&'a str>,
    ) -> Result<Self> {
        let right = if caller == Some(&who.identity) {
            Right::Call
        } else {
            Right::Manage
        };
        who.require(right, Some(tenant), Some(deployment))?;
        let name: Name = parse_entry("secret", name)?;
        if let Some(caller) = caller {
            check_caller_name(caller)?;
        }
        let record = record_name(deployment, &name, caller.unwrap_or_default());
        Ok(Self {
            tenant,
            deployment,
            name,
            caller,
            record,
        })
    }

    /// Refuses to change a secret that the host's file declares, and audits any other change.
    fn begin_change(&self, change: &mut Change, action: &str) -> Result<()> {
        change.require_deployment(self.tenant, self.deployment)?;
        if self.caller.is_none()
            && let Some(declared) = change.declared.deployment(self.tenant, self.deployment)
            && declared.secrets.contains_key(&self.name)
        {
            return Err(Error::Declared(format!("the secret `{}`", self.name)));
        }
        let caller = self.caller.unwrap_or_default();
        change.audit(self.tenant, self.deployment, action, &self.name, caller);
        Ok(())
    }

    fn require_room(&self, change: &Change) -> Result<()> {
        let Some(caller) = self.caller else {
            return Ok(());
        };
        let mut own = change.names::<SealedSecret>(self.tenant, &format!("{}/", self.deployment));
        own.retain(|other| split(other).1 == caller);
        if own.len() < MAX_SECRETS_OF_A_CALLER || own.contains(&self.record) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "a caller keeps at most {MAX_SECRETS_OF_A_CALLER} secrets in a deployment; delete one first"
        )))
    }
}

//! Secrets, for a deployment or for one of its callers. They go in and never come out.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;
use vivarium_store::Millis;

use crate::{
    Control, Error, Isolate, Principal, Result, Right, Site,
    ceiling::parse,
    change::Change,
    deployments::Installed,
    registry::{Kind, Registry},
    views::time,
};

/// Secrets are found again in replies and logs by their text, which needs some length to be
/// telling.
const SECRET_BYTES: RangeInclusive<usize> = 4..=16 * 1024;
const MAX_CALLER_BYTES: usize = 300;
/// An open manifest takes any name, and one caller must not use up the room that all the tenant's
/// records share.
const MAX_SECRETS_OF_A_CALLER: usize = 64;

/// Secrets' values by their names, sealed or open.
pub(crate) type Values = BTreeMap<Name, String>;

/// Its record's name is `DEPLOYMENT/NAME/CALLER`, with no caller for the deployment's own.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed {
    sealed: String,
    updated: Millis,
}

impl Kind for Sealed {
    const KIND: &str = "secret";
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretView {
    pub name: String,
    pub caller: Option<String>,
    pub updated: String,
}

/// The secret in a text that may have come from a file.
pub fn clean_secret(text: &str) -> Result<&str> {
    let value = text.trim_start_matches('\u{feff}').trim();
    match SECRET_BYTES.contains(&value.len()) {
        true => Ok(value),
        false => Err(Error::Invalid(format!(
            "a secret has {} to {} bytes",
            SECRET_BYTES.start(),
            SECRET_BYTES.end()
        ))),
    }
}

/// The name and the caller.
fn split(record: &str) -> (&str, &str) {
    record
        .split_once('/')
        .and_then(|(_, rest)| rest.split_once('/'))
        .unwrap_or_default()
}

/// A caller keeps its own secrets, and an admin anyone's.
fn require_keeper(
    who: &Principal,
    tenant: &str,
    deployment: &str,
    caller: Option<&str>,
) -> Result<()> {
    let right = if caller == Some(&who.identity) {
        Right::Call
    } else {
        Right::Manage
    };
    who.require(right, Some(tenant), Some(deployment))
}

impl Control {
    /// A caller is shown only its own.
    pub fn secrets(
        &self,
        who: &Principal,
        tenant: &str,
        deployment: &str,
    ) -> Result<Vec<SecretView>> {
        who.require(Right::Know, Some(tenant), Some(deployment))?;
        self.require_site(tenant, deployment)?;
        let sees_all = who.may(Right::View, Some(tenant), Some(deployment));
        let stored = self
            .registry
            .read()
            .list::<Sealed>(tenant, &format!("{deployment}/"))?;
        let views = stored.iter().map(|(record, sealed)| {
            let (name, caller) = split(record);
            let caller = (!caller.is_empty()).then(|| caller.to_owned());
            SecretView {
                name: name.into(),
                caller,
                updated: time(sealed.updated),
            }
        });
        Ok(views
            .filter(|view| sees_all || view.caller.as_ref() == Some(&who.identity))
            .collect())
    }

    /// Sets a secret, or with no value deletes it. Calls that start afterwards use the new one.
    pub async fn set_secret(
        self: &Arc<Self>,
        who: &Principal,
        (tenant, deployment): (&str, &str),
        name: &str,
        caller: Option<&str>,
        value: Option<&str>,
    ) -> Result<()> {
        require_keeper(who, tenant, deployment, caller)?;
        let name: Name = parse("secret", name)?;
        let value = value.map(clean_secret).transpose()?;
        if caller.is_some_and(|caller| {
            !(1..=MAX_CALLER_BYTES).contains(&caller.len()) || caller.contains(char::is_control)
        }) {
            return Err(Error::Invalid(format!(
                "a caller's name has 1 to {MAX_CALLER_BYTES} bytes of printable text"
            )));
        }
        let site = self.require_site(tenant, deployment)?;
        if value.is_some() && !self.takes_secret(&site, &name).await? {
            return Err(Error::Invalid(format!(
                "the plugin asks for no secret named `{name}`"
            )));
        }
        if value.is_some() && caller.is_some() && site.isolate() != Isolate::Caller {
            return Err(Error::invalid(
                "a caller has secrets of its own only under isolate = \"caller\"",
            ));
        }
        let record = format!("{deployment}/{name}/{}", caller.unwrap_or_default());
        self.change(who, |change| {
            change.require_deployment(tenant, deployment)?;
            let declared = change.declared.deployment(tenant, deployment);
            if caller.is_none()
                && declared.is_some_and(|declared| declared.secrets.contains_key(&name))
            {
                return Err(Error::Declared(format!("the secret `{name}`")));
            }
            let action = if value.is_some() {
                "secret.set"
            } else {
                "secret.delete"
            };
            change.audit(
                tenant,
                deployment,
                action,
                &name,
                caller.unwrap_or_default(),
            );
            let Some(value) = value else {
                change
                    .get::<Sealed>(tenant, &record)?
                    .ok_or_else(|| Error::NotFound(format!("secret `{name}`")))?;
                change.delete(Sealed::key(tenant, &record));
                return Ok(());
            };
            if let Some(caller) = caller {
                change.require_room_for_secret(tenant, deployment, caller, &record)?;
            }
            let sealed = Sealed {
                sealed: self.seal(change, tenant, &record, value)?,
                updated: change.now,
            };
            change.set(tenant, &record, &sealed)
        })
        .await
    }

    /// Whether the plugin that runs asks for a secret, or one that it is to be upgraded to.
    async fn takes_secret(&self, site: &Site, name: &Name) -> Result<bool> {
        if site
            .running()
            .is_none_or(|running| running.offer().declared().takes_secret(name))
        {
            return Ok(true);
        }
        let installed = self
            .registry
            .read()
            .get::<Installed>(&site.tenant, &site.name)?;
        let Some(Installed {
            current, waiting, ..
        }) = installed
        else {
            return Ok(false);
        };
        for plugin in [Some(current.plugin), waiting.map(|waiting| waiting.plugin)]
            .into_iter()
            .flatten()
        {
            if self
                .load_plugin(&site.tenant, &plugin)
                .await?
                .manifest
                .takes_secret(name)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Opens those of one caller, or with the empty name the deployment's own.
    pub(crate) fn open_secrets(
        &self,
        registry: &Registry,
        (tenant, deployment): (&str, &str),
        caller: &str,
        mut values: Values,
    ) -> Result<Values> {
        for (name, value) in &mut values {
            *value = self.unseal(
                registry,
                tenant,
                &format!("{deployment}/{name}/{caller}"),
                value,
            )?;
        }
        Ok(values)
    }
}

/// A deployment's stored secrets, still sealed, by caller. Its own are under the empty name.
pub(crate) fn sealed_secrets(
    registry: &Registry,
    tenant: &str,
    deployment: &str,
) -> Result<BTreeMap<String, Values>> {
    let mut secrets = BTreeMap::<_, Values>::new();
    for (record, Sealed { sealed, .. }) in registry.list(tenant, &format!("{deployment}/"))? {
        let (name, caller) = split(&record);
        secrets
            .entry(caller.to_owned())
            .or_default()
            .insert(parse("secret", name)?, sealed);
    }
    Ok(secrets)
}

impl Change<'_> {
    fn require_room_for_secret(
        &self,
        tenant: &str,
        deployment: &str,
        caller: &str,
        record: &str,
    ) -> Result<()> {
        let mut own = self.names::<Sealed>(tenant, &format!("{deployment}/"));
        own.retain(|other| split(other).1 == caller);
        if own.len() < MAX_SECRETS_OF_A_CALLER || own.iter().any(|other| other == record) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "a caller keeps at most {MAX_SECRETS_OF_A_CALLER} secrets in a deployment; delete one first"
        )))
    }

    pub(crate) fn delete_secrets_of(
        &mut self,
        tenant: &str,
        deployment: Option<&str>,
        caller: &str,
    ) {
        let prefix = deployment
            .map(|name| format!("{name}/"))
            .unwrap_or_default();
        for record in self
            .names::<Sealed>(tenant, &prefix)
            .iter()
            .filter(|record| split(record).1 == caller)
        {
            self.delete(Sealed::key(tenant, record));
        }
    }
}

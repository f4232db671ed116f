//! The URL to which a deployment's events are sent. Its secret goes in and never comes out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::{CallbackNet, CallbackUrl};
use vivarium_runtime::{DeliveryTarget, Runtime, SigningKey, TagFilter};
use vivarium_store::Millis;

use super::{
    Change, RecordKind, RecordSet, Records, Writer, deployments::record::DeploymentRecord,
    secrets::vault::Vault,
};
use crate::{
    DeliveryView, Error, Isolate, Principal, Result, Right, Sites, clean_secret,
    identity::principal::check_caller_name, reports::delivery,
};

const MAX_CALLERS: usize = 64;

/// A delivery's record, whose name is its deployment's.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeliveryRecord {
    pub url: CallbackUrl,
    sealed: String,
    pub tags: TagFilter,
    pub callers: Vec<String>,
    updated: Millis,
}

impl RecordKind for DeliveryRecord {
    const KIND: &str = "delivery";
}

/// No other secret is sealed for this, since a deployment's name has no space.
fn seal_context(deployment: &str) -> String {
    format!("delivery of {deployment}")
}

impl DeliveryRecord {
    /// A stored deployment's delivery with its secret opened, if it has one.
    pub fn open(
        vault: &Vault,
        records: &RecordSet,
        tenant: &str,
        deployment: &str,
        net: &CallbackNet,
    ) -> Result<Option<DeliveryTarget>> {
        let Some(record) = records.get::<Self>(tenant, deployment)? else {
            return Ok(None);
        };
        let secret = vault.unseal(records, tenant, &seal_context(deployment), &record.sealed)?;
        Ok(Some(DeliveryTarget {
            url: record.url,
            key: secret.parse().map_err(Error::invalid)?,
            tags: record.tags,
            callers: record.callers,
            net: net.clone(),
            updated: Some(record.updated),
        }))
    }
}

/// A request to deliver a deployment's events. What it leaves out stays as it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deliver {
    /// It must lie within the tenant's ceiling.
    pub url: Option<String>,
    /// `whsec_` and 24 to 64 bytes in base64, with which each POST is signed.
    pub secret: Option<String>,
    /// Only events that have one of these tags are sent, or with none all. `a:*` stands for every
    /// tag that begins `a:`.
    pub tags: Option<Vec<String>>,
    /// The identities whose own events are sent too, or `*` for all. A new delivery has the identity
    /// that made it.
    pub callers: Option<Vec<String>>,
}

/// The members of a [`Deliver`], checked.
pub struct CheckedDeliver {
    pub url: Option<CallbackUrl>,
    pub secret: Option<(String, SigningKey)>,
    pub tags: Option<TagFilter>,
    pub callers: Option<Vec<String>>,
}

impl Deliver {
    pub fn check(&self) -> Result<CheckedDeliver> {
        let read_secret = |text: &str| {
            let secret = clean_secret(text).unwrap_or_default();
            let key = secret.parse::<SigningKey>().map_err(Error::invalid);
            key.map(|key| (secret.to_owned(), key))
        };
        let callers = self.callers.as_deref().unwrap_or_default();
        if callers.len() > MAX_CALLERS {
            return Err(Error::Invalid(format!(
                "a delivery names at most {MAX_CALLERS} callers; `*` stands for all"
            )));
        }
        for caller in callers {
            check_caller_name(caller)?;
        }
        let url = self.url.as_deref().map(str::parse::<CallbackUrl>);
        let tags = self.tags.clone().map(TagFilter::try_from);
        Ok(CheckedDeliver {
            url: url.transpose().map_err(Error::invalid)?,
            secret: self.secret.as_deref().map(read_secret).transpose()?,
            tags: tags.transpose().map_err(Error::invalid)?,
            callers: self.callers.clone(),
        })
    }
}

/// Refuses a delivery where there is no one outbox for it to read.
pub fn require_shared_events(isolate: Isolate) -> Result<()> {
    if isolate == Isolate::Caller {
        return Err(Error::invalid(
            "a deployment cannot both deliver to a URL and isolate its callers, whose events are \
             then their own. Each caller can subscribe with MCP Events instead",
        ));
    }
    Ok(())
}

pub struct Deliveries {
    runtime: Arc<Runtime>,
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
    vault: Arc<Vault>,
}

impl Deliveries {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        sites: &Arc<Sites>,
        vault: &Arc<Vault>,
    ) -> Self {
        Self {
            runtime: runtime.clone(),
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
            vault: vault.clone(),
        }
    }

    /// Makes or changes a deployment's delivery. It keeps its backlog, and is tried again at once.
    pub async fn set(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        deliver: &Deliver,
    ) -> Result<DeliveryView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let asked = deliver.check()?;
        let setting = self.writer.change(who, |change| {
            require_shared_events(require_stored(change, tenant, name)?.current.policy.isolate)?;
            let earlier = change.get::<DeliveryRecord>(tenant, name)?;
            let sealed = match &asked.secret {
                Some((text, _)) => {
                    Some(self.vault.seal(change, tenant, &seal_context(name), text)?)
                }
                None => earlier.as_ref().map(|it| it.sealed.clone()),
            };
            let known_url = earlier.as_ref().map(|it| it.url.clone());
            let (Some(url), Some(sealed)) = (asked.url.clone().or(known_url), sealed) else {
                return Err(Error::invalid("a new delivery needs a URL and a secret"));
            };
            let destination = url.destination().clone();
            if earlier.as_ref().map(|it| it.url.destination()) != Some(&destination) {
                self.require_allowed(who, change, tenant, &url)?;
            }
            let (tags, callers) = match earlier {
                Some(earlier) => (earlier.tags, earlier.callers),
                None => (TagFilter::default(), vec![who.identity.clone()]),
            };
            let record = DeliveryRecord {
                url,
                sealed,
                tags: asked.tags.clone().unwrap_or(tags),
                callers: asked.callers.clone().unwrap_or(callers),
                updated: change.now,
            };
            let detail = serde_json::json!({"tags": record.tags, "callers": record.callers});
            let subject = destination.to_string();
            change.audit(tenant, name, "delivery.set", &subject, detail);
            change.set(tenant, name, &record)
        });
        setting.await?;
        let site = self.sites.require(tenant, name)?;
        let view = delivery::view(&self.records, who, &site).await?;
        view.ok_or_else(|| no_delivery(name))
    }

    /// Stops a deployment's delivery, and drops its backlog.
    pub async fn remove(&self, who: &Principal, tenant: &str, name: &str) -> Result<()> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let removing = self.writer.change(who, |change| {
            require_stored(change, tenant, name)?;
            let record = change.get::<DeliveryRecord>(tenant, name)?;
            let record = record.ok_or_else(|| no_delivery(name))?;
            let subject = record.url.destination().to_string();
            change.audit(tenant, name, "delivery.delete", &subject, "");
            change.delete(DeliveryRecord::key(tenant, name));
            Ok(())
        });
        removing.await
    }

    /// Checks an address that the delivery has not had until now.
    fn require_allowed(
        &self,
        who: &Principal,
        change: &Change,
        tenant: &str,
        url: &CallbackUrl,
    ) -> Result<()> {
        // What lies beyond a deployment is the tenant's to give.
        if who.deployment.is_some() {
            return Err(Error::Refused(format!(
                "a token for one deployment cannot give it an address; ask an admin of the tenant \
                 to deliver to {}",
                url.destination()
            )));
        }
        let net = change.ceiling(tenant)?.callback_net()?;
        let checked = self.runtime.check_callback(url, &net);
        checked.map_err(|denial| Error::Refused(denial.to_string()))
    }
}

fn no_delivery(name: &str) -> Error {
    Error::NotFound(format!("delivery of `{name:.64}`"))
}

fn require_stored(change: &Change, tenant: &str, name: &str) -> Result<DeploymentRecord> {
    if change.declared.deployment(tenant, name).is_some() {
        return Err(Error::Declared(format!("the deployment `{name}`")));
    }
    change
        .get(tenant, name)?
        .ok_or_else(|| Error::no_deployment(name))
}

//! What a tenant is shown of its deployments. Nothing here names a path on the host.

use std::sync::Arc;

use futures_util::FutureExt as _;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_runtime::Deployment;

use crate::{
    BackgroundView, DeliveryView, Principal, ProposalView, Result, Right, Site, WrittenPolicy,
    format::show_time,
    records::{
        Records,
        deployments::record::{DeploymentRecord, Revision},
        plugins::files::Provenance,
    },
    show_digest,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// The deployment's plugin is being compiled.
    Starting,
    Running,
    Stopped,
}

/// A deployment. A caller gets only the members up to `declared`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeploymentView {
    pub name: String,
    /// The deployment's address on the host's origin.
    pub path: String,
    pub health: Health,
    /// The plugin's own name, version and description.
    pub plugin: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
    pub declared: bool,
    /// Why the deployment is stopped, or is not running what it should.
    pub trouble: Option<String>,
    /// In a cluster, the machine that the deployment is pinned to because it has folders.
    pub machine: Option<String>,
    pub digest: Option<String>,
    /// The pinned reference, if the plugin came from a registry.
    pub source: Option<String>,
    /// The policy as it was written. A deployment that the host's file declares shows none.
    pub policy: Option<WrittenPolicy>,
    /// What the policy gives and the ceiling has since taken back.
    pub above_ceiling: Vec<String>,
    /// The command with which the operator gives that back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling_cure: Option<String>,
    /// What the plugin asks for and lacks, each with the flag that gives it.
    pub shortfalls: Vec<String>,
    /// Whether its timers and webhooks run. A plugin with no events or background work has none.
    pub background: Option<BackgroundView>,
    pub pending: Option<PendingView>,
    /// The URL to which its events are sent, if it has one.
    pub delivery: Option<DeliveryView>,
    /// The plugins that it has run, newest first, starting with the one that runs.
    pub history: Vec<RevisionView>,
    /// The entity tag, for `If-Match`. It changes with the plugin, the policy, the upgrade that
    /// waits and the names of the secrets.
    pub etag: Option<String>,
    /// The tag of the running plugin and its policy alone, for a form that changes only the policy.
    #[serde(skip)]
    pub policy_etag: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PendingView {
    /// The digest by which exactly these changes are approved.
    pub digest: String,
    /// The version of an upgrade that waits. There is none for what the running plugin has changed,
    /// which is withheld.
    pub upgrade: Option<String>,
    pub diff: String,
    /// The rest of an upgrade that waits.
    pub proposal: Option<ProposalView>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RevisionView {
    pub digest: String,
    pub version: String,
    pub at: String,
    pub by: String,
}

impl From<Revision> for RevisionView {
    fn from(revision: Revision) -> Self {
        Self {
            digest: show_digest(&revision.plugin),
            version: revision.version,
            at: show_time(revision.at),
            by: revision.by,
        }
    }
}

/// As much of a site's deployment as `who` may see.
pub(crate) async fn view(
    records: &Records,
    who: &Principal,
    site: &Site,
) -> Result<DeploymentView> {
    let tenant = &*site.tenant;
    let name = &*site.name;
    let running = site.running();
    let (health, load_failure) = health(running.as_ref());
    let offer = running.as_ref().map(|running| running.offer());
    let manifest = offer.as_ref().map(|offer| offer.manifest());
    let declared_plugin = records
        .declared()
        .deployment(tenant, name)
        .map(|declared| declared.plugin.digest);
    let mut view = DeploymentView {
        name: name.into(),
        path: format!("/t/{tenant}/{name}"),
        health,
        plugin: manifest.map(|manifest| manifest.name.to_string()),
        version: manifest.map(|manifest| manifest.version.to_string()),
        description: manifest.map(|manifest| manifest.description.clone()),
        declared: declared_plugin.is_some(),
        trouble: None,
        machine: None,
        digest: None,
        source: None,
        policy: None,
        above_ceiling: Vec::new(),
        ceiling_cure: None,
        shortfalls: Vec::new(),
        background: None,
        pending: None,
        delivery: None,
        history: Vec::new(),
        etag: None,
        policy_etag: None,
    };
    if !who.may(Right::View, Some(tenant), Some(name)) {
        return Ok(view);
    }

    view.trouble = site.trouble().or(load_failure);
    view.machine = site.machine().map(|machine| machine.to_string());
    view.digest = declared_plugin.as_ref().map(show_digest);
    // The flags of a declared deployment have the operator's paths in them.
    if let Some(offer) = &offer
        && (!view.declared || who.is_operator())
    {
        view.shortfalls = offer.shortfalls().iter().map(ToString::to_string).collect();
    }
    if let Some(running) = &running {
        view.background = BackgroundView::of(running, site.isolate()).await?;
        let withheld = running.pending().await?;
        if !withheld.is_empty() {
            view.pending = Some(PendingView {
                digest: show_digest(&withheld.digest()),
                upgrade: None,
                diff: withheld.diff(),
                proposal: None,
            });
        }
    }
    view.delivery = super::delivery::view(records, who, site).await?;
    if !view.declared {
        add_stored(&mut view, records, tenant, name)?;
    }
    Ok(view)
}

/// A deployment's health, and why its plugin did not load if that is the matter.
fn health(running: Option<&Arc<Deployment>>) -> (Health, Option<String>) {
    let Some(running) = running else {
        return (Health::Stopped, None);
    };
    match running.loaded().now_or_never() {
        None => (Health::Starting, None),
        Some(Ok(())) => (Health::Running, None),
        Some(Err(error)) => (Health::Stopped, Some(error.to_string())),
    }
}

/// Fills in the members that come from the deployment's record.
fn add_stored(
    view: &mut DeploymentView,
    records: &Records,
    tenant: &str,
    name: &str,
) -> Result<()> {
    // All that the tag names is read under one lock.
    let stored = records.read();
    let Some(record) = stored.get::<DeploymentRecord>(tenant, name)? else {
        return Ok(());
    };
    view.etag = Some(record.etag(&stored, tenant, name));
    view.policy_etag = Some(record.policy_etag());
    let current = record.current;
    view.source = Provenance::of(&stored, tenant, &current.plugin)?.map(|origin| origin.reference);
    view.digest = Some(show_digest(&current.plugin));
    view.policy = Some(current.policy.clone());
    if let Some(proposal) = record.waiting {
        view.pending = Some(proposal.view(&stored, tenant, name, &current)?);
    }
    drop(stored);
    let bounded = records.ceiling(tenant)?.bound(&current.policy)?;
    view.ceiling_cure = bounded.cure(tenant);
    view.above_ceiling = bounded.excess;
    view.history = [current]
        .into_iter()
        .chain(record.history)
        .map(RevisionView::from)
        .collect();
    Ok(())
}

//! What a tenant is shown of its deployments. Nothing here names a path on the host.

use futures_util::FutureExt as _;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_store::Millis;

use crate::{
    Control, Principal, ProposalView, Result, Right, Site, WrittenPolicy,
    deployments::{Installed, Revision},
    plugins::PluginFile,
    rules::show,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// Its plugin is being compiled.
    Starting,
    Running,
    Stopped,
}

/// A caller gets only the members up to `declared`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeploymentView {
    pub name: String,
    /// Its address on the host's origin.
    pub path: String,
    pub health: Health,
    /// The plugin's own name, version and description.
    pub plugin: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
    pub declared: bool,
    /// Why it is stopped, or is not running what it should.
    pub trouble: Option<String>,
    /// In a cluster, the one that it is pinned to because it has folders.
    pub machine: Option<String>,
    pub digest: Option<String>,
    /// The pinned reference, if it came from a registry.
    pub source: Option<String>,
    /// None where the host's file declares it.
    pub policy: Option<WrittenPolicy>,
    /// What the policy gives and the ceiling has since taken back.
    pub above_ceiling: Vec<String>,
    /// What the plugin asks for and lacks, each with the flag that gives it.
    pub shortfalls: Vec<String>,
    pub pending: Option<PendingView>,
    /// Newest first, starting with the one that runs.
    pub history: Vec<RevisionView>,
    /// For `If-Match`. It changes with the plugin, the policy, the upgrade that waits and the names
    /// of the secrets.
    pub etag: Option<String>,
    /// The tag of the running plugin and its policy alone, for a form that changes only the policy.
    #[serde(skip)]
    pub policy_etag: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PendingView {
    /// Names these changes when they are approved.
    pub digest: String,
    /// The version of an upgrade that waits. None for what the running plugin has changed, which is
    /// withheld.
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

/// RFC 3339.
pub fn time(at: Millis) -> String {
    Timestamp::from_millisecond(at)
        .unwrap_or_default()
        .to_string()
}

impl Control {
    pub async fn deployments(&self, who: &Principal, tenant: &str) -> Result<Vec<DeploymentView>> {
        who.require_some(Right::Know, tenant)?;
        self.ceiling(tenant)?;
        let mut views = Vec::new();
        for site in self
            .sites(Some(tenant))
            .iter()
            .filter(|site| who.may(Right::Know, Some(tenant), Some(&site.name)))
        {
            views.push(self.view(who, site).await?);
        }
        Ok(views)
    }

    pub async fn deployment(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
    ) -> Result<DeploymentView> {
        who.require(Right::Know, Some(tenant), Some(name))?;
        self.view(who, &*self.require_site(tenant, name)?).await
    }

    async fn view(&self, who: &Principal, site: &Site) -> Result<DeploymentView> {
        let (tenant, name, running) = (&*site.tenant, &*site.name, site.running());
        let (health, failure) = match running
            .as_ref()
            .map(|running| running.loaded().now_or_never())
        {
            None => (Health::Stopped, None),
            Some(None) => (Health::Starting, None),
            Some(Some(Ok(()))) => (Health::Running, None),
            Some(Some(Err(error))) => (Health::Stopped, Some(error.to_string())),
        };
        let offer = running.as_ref().map(|running| running.offer());
        let manifest = offer.as_ref().map(|offer| offer.manifest());
        let declared = self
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
            declared: declared.is_some(),
            trouble: None,
            machine: None,
            digest: None,
            source: None,
            policy: None,
            above_ceiling: Vec::new(),
            shortfalls: Vec::new(),
            pending: None,
            history: Vec::new(),
            etag: None,
            policy_etag: None,
        };
        if !who.may(Right::View, Some(tenant), Some(name)) {
            return Ok(view);
        }
        view.trouble = site.trouble().or(failure);
        view.machine = site.machine().map(|machine| machine.to_string());
        view.digest = declared.as_ref().map(show);
        // The flags of a declared deployment have the operator's paths in them.
        if declared.is_none() || who.is_operator() {
            view.shortfalls = offer
                .iter()
                .flat_map(|offer| offer.shortfalls())
                .map(ToString::to_string)
                .collect();
        }
        if let Some(running) = &running {
            let withheld = Some(running.pending().await?).filter(|pending| !pending.is_empty());
            view.pending = withheld.map(|pending| PendingView {
                digest: show(&pending.digest()),
                upgrade: None,
                diff: pending.diff(),
                proposal: None,
            });
        }
        // All that the tag names is read at one moment.
        let registry = self.registry.read();
        let Some(installed) = registry
            .get::<Installed>(tenant, name)?
            .filter(|_| declared.is_none())
        else {
            return Ok(view);
        };
        view.etag = Some(installed.etag(&registry, tenant, name));
        view.policy_etag = Some(installed.policy_etag());
        let Installed {
            current,
            history,
            waiting,
            ..
        } = installed;
        let file = registry.get::<PluginFile>(tenant, &current.plugin.to_hex())?;
        view.source = file
            .and_then(|file| file.origin)
            .map(|origin| origin.reference);
        view.digest = Some(show(&current.plugin));
        view.policy = Some(current.terms.clone());
        if let Some(waiting) = waiting {
            view.pending = Some(waiting.view(&registry, (tenant, name), &current)?);
        }
        drop(registry);
        view.above_ceiling = current.terms.under(&self.ceiling(tenant)?)?.1;
        let seen = |Revision {
                        plugin,
                        version,
                        at,
                        by,
                        ..
                    }| RevisionView {
            digest: show(&plugin),
            version,
            at: time(at),
            by,
        };
        view.history = [current].into_iter().chain(history).map(seen).collect();
        Ok(view)
    }
}

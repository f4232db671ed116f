//! Deploying, upgrading, approving, rolling back and removing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::Plugin;
use vivarium_policy::{Approved, Name, Offer, Pending, Sieve};
use vivarium_protocol::Digest;
use vivarium_store::{Millis, random_id};

use crate::{
    Control, DeploymentView, Error, Principal, Result, Right, Site, Terms,
    change::Change,
    machines::Pin,
    plugins::PluginFile,
    registry::Kind,
    rules::{Rules, read_digest, show},
    secrets::Sealed,
    tenants,
    tokens::Token,
};

const HISTORY: usize = 10;
const MAX_DIFF_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Installed {
    /// Names its state, so that a later deployment of the same name starts empty.
    pub state: String,
    pub current: Revision,
    /// The plugins that it ran before, newest first, each with the last policy that it had.
    pub history: Vec<Revision>,
    pub waiting: Option<Waiting>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub plugin: Digest,
    pub version: String,
    pub terms: Terms,
    pub at: Millis,
    pub by: String,
}

/// An upgrade that needs more than the running plugin does.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub plugin: Digest,
    pub version: String,
    /// None keeps whatever policy it has by then.
    pub terms: Option<Terms>,
    pub diff: String,
}

impl Kind for Installed {
    const KIND: &str = "deployment";
}

impl Installed {
    pub fn plugins(&self) -> impl Iterator<Item = &Digest> {
        let ran = self.history.iter().chain([&self.current]).map(|revision| &revision.plugin);
        ran.chain(self.waiting.iter().map(|waiting| &waiting.plugin))
    }
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deploy {
    /// An `oci://` reference, or the digest of an upload.
    pub plugin: Option<String>,
    pub policy: Option<Terms>,
    /// Lets an upgrade that needs more go ahead at once.
    pub approve: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Deploy {
        is_approved: bool,
    },
    /// Only the policy is given, so an upgrade that waits goes on waiting.
    Amend,
    Approve,
    RollBack,
}

/// What `new` says or asks for that `old` did not.
pub fn changes(old: &Plugin, new: &Plugin) -> Pending {
    let terms = |plugin: &Plugin| {
        Sieve::all_terms(|sieve| {
            sieve.manifest(&plugin.manifest);
            sieve.offering(&plugin.surface.offering);
        })
    };
    let mut approved = Approved::default();
    approved.add(&terms(old));
    let mut pending = Pending::new(&approved, terms(new));
    // One that takes whatever it is given may get what the old one never asked for.
    if new.manifest.open && !old.manifest.open {
        let (kind, name) = (vivarium_policy::Pinned::Need, "all that the policy gives".into());
        let term = vivarium_policy::Term { kind, name, value: true.into() };
        pending.changes.insert(0, vivarium_policy::Change { term, approved: None });
    }
    pending
}

impl Control {
    pub(crate) fn require_site(&self, tenant: &str, name: &str) -> Result<Arc<Site>> {
        self.site(tenant, name).ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))
    }

    fn installed(&self, tenant: &str, name: &str) -> Result<Option<Installed>> {
        require_undeclared(&self.declared(), tenant, name)?;
        self.registry.read().get(tenant, name)
    }

    /// Makes a deployment, or changes its plugin or its policy under its live sessions.
    pub async fn deploy(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        deploy: Deploy,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        name.parse::<Name>().map_err(Error::invalid)?;
        self.catch_up().await?;
        self.ceiling(tenant)?;
        let installed = self.installed(tenant, name)?;
        let plugin = match (&deploy.plugin, &installed) {
            (Some(source), _) => self.plugin(who, tenant, source).await?,
            (None, Some(installed)) => self.load_plugin(tenant, &installed.current.plugin).await?,
            (None, None) => return Err(Error::NotFound(format!("deployment `{name}`; to make it, name a plugin"))),
        };
        let step = if deploy.plugin.is_some() { Step::Deploy { is_approved: deploy.approve } } else { Step::Amend };
        self.install(who, (tenant, name), installed, &plugin, deploy.policy, step).await
    }

    /// Approves what [`DeploymentView::pending`] showed under that digest.
    pub async fn approve(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        digest: &str,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let (site, digest) = (self.require_site(tenant, name)?, read_digest(digest));
        let installed = self.installed(tenant, name).ok().flatten();
        let waiting = installed.clone().and_then(|installed| installed.waiting);
        if let Some(Waiting { plugin, terms, .. }) = waiting.filter(|waiting| Some(waiting.plugin) == digest) {
            let plugin = self.load_plugin(tenant, &plugin).await?;
            return self.install(who, (tenant, name), installed, &plugin, terms, Step::Approve).await;
        }
        let stale = || Error::invalid("nothing waits for approval under that digest; look at the deployment again");
        let running = site.running().ok_or_else(stale)?;
        let pending = running.pending().await?;
        if pending.is_empty() || Some(pending.digest()) != digest {
            return Err(stale());
        }
        self.change(who, |change| {
            change.audit(tenant, name, "deployment.approve", &show(&pending.digest()), "");
            Ok(())
        })
        .await?;
        running.approve(&pending).await?;
        self.deployment(who, tenant, name).await
    }

    /// Goes back to the plugin before this one, with the policy that it had. State stays as it is.
    pub async fn roll_back(self: &Arc<Self>, who: &Principal, tenant: &str, name: &str) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.require_site(tenant, name)?;
        let installed = self.installed(tenant, name)?;
        let earlier = installed.as_ref().and_then(|installed| installed.history.first().cloned());
        let earlier = earlier.ok_or_else(|| Error::invalid("it has run no earlier plugin"))?;
        let plugin = self.load_plugin(tenant, &earlier.plugin).await?;
        self.install(who, (tenant, name), installed, &plugin, Some(earlier.terms), Step::RollBack).await
    }

    async fn install(
        self: &Arc<Self>,
        who: &Principal,
        (tenant, name): (&str, &str),
        seen: Option<Installed>,
        plugin: &Plugin,
        terms: Option<Terms>,
        step: Step,
    ) -> Result<DeploymentView> {
        let running = seen.map(|installed| installed.current.plugin);
        let is_upgrade = running.is_some_and(|running| running != plugin.digest);
        let needs_more = match running.filter(|_| is_upgrade && step == Step::Deploy { is_approved: false }) {
            Some(old) => Some(changes(&*self.load_plugin(tenant, &old).await?, plugin)).filter(Pending::needs_more),
            None => None,
        };
        let diff = needs_more.map(|pending| pending.diff());
        if diff.as_ref().is_some_and(|diff| diff.len() > MAX_DIFF_BYTES) {
            return Err(Error::invalid(
                "the upgrade needs more, and changes too much to show: inspect it, and deploy it approved",
            ));
        }
        self.change(who, |change| {
            require_undeclared(change.declared, tenant, name)?;
            let installed = change.get::<Installed>(tenant, name)?;
            if installed.as_ref().map(|installed| installed.current.plugin) != running {
                return Err(Error::Unavailable("someone else changed the deployment meanwhile; try again".into()));
            }
            let kept = installed.as_ref().map(|installed| installed.current.terms.clone());
            let revision = Revision {
                plugin: plugin.digest,
                version: plugin.manifest.version.to_string(),
                terms: terms.clone().or(kept.clone()).unwrap_or_default(),
                at: change.now,
                by: who.identity.clone(),
            };
            if who.deployment.is_some() {
                revision.terms.require_within(&kept.unwrap_or_default())?;
            }
            change.check_revision(tenant, plugin, &revision.terms, running != Some(plugin.digest))?;
            let (action, installed) = match (installed, diff.clone()) {
                (None, _) => {
                    change.require_room_for_deployment(tenant)?;
                    let state = format!("{name}/{}", random_id());
                    (
                        "deployment.create",
                        Installed { state, current: revision.clone(), history: Vec::new(), waiting: None },
                    )
                }
                (Some(installed), Some(diff)) => {
                    let waiting = Waiting {
                        plugin: plugin.digest,
                        version: revision.version.clone(),
                        terms: terms.clone(),
                        diff,
                    };
                    ("deployment.propose", Installed { waiting: Some(waiting), ..installed })
                }
                (Some(installed), None) => installed.advance(revision.clone(), step),
            };
            change.audit(tenant, name, action, &show(&plugin.digest), revision.terms.summary());
            change.set(tenant, name, &installed)
        })
        .await?;
        self.deployment(who, tenant, name).await
    }

    /// Deletes it with its state, its secrets and its own tokens.
    pub async fn remove(self: &Arc<Self>, who: &Principal, tenant: &str, name: &str) -> Result<()> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let state = self.change(who, |change| {
            require_undeclared(change.declared, tenant, name)?;
            let installed = change.get::<Installed>(tenant, name)?;
            let installed = installed.ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))?;
            for secret in change.names::<Sealed>(tenant, &format!("{name}/")) {
                change.delete(Sealed::key(tenant, &secret));
            }
            let tokens = change.list::<Token>(tenant, "")?;
            for (token, _) in tokens.iter().filter(|(_, token)| token.deployment.as_deref() == Some(name)) {
                change.delete(Token::key(tenant, token));
            }
            if change.get::<Pin>(tenant, name)?.is_some() {
                change.delete(Pin::key(tenant, name));
            }
            change.delete(Installed::key(tenant, name));
            change.audit(tenant, name, "deployment.delete", name, "");
            Ok(installed.state)
        });
        self.store().purge(tenant, Some(&state.await?)).await?;
        self.prune_plugins(tenant).await
    }
}

impl Installed {
    /// Also returns the audit log's name for it.
    fn advance(mut self, revision: Revision, step: Step) -> (&'static str, Self) {
        let earlier = std::mem::replace(&mut self.current, revision);
        self.waiting = self.waiting.filter(|_| step == Step::Amend);
        if earlier.plugin == self.current.plugin {
            return ("deployment.update", self);
        }
        if step == Step::RollBack {
            self.history.retain(|revision| revision.plugin != self.current.plugin);
            return ("deployment.rollback", self);
        }
        self.history.insert(0, earlier);
        self.history.truncate(HISTORY);
        (if step == Step::Approve { "deployment.approve" } else { "deployment.upgrade" }, self)
    }
}

fn require_undeclared(declared: &crate::Declared, tenant: &str, name: &str) -> Result<()> {
    declared.deployment(tenant, name).map_or(Ok(()), |_| Err(Error::Declared(format!("the deployment `{name}`"))))
}

impl Change<'_> {
    pub(crate) fn require_deployment(&self, tenant: &str, name: &str) -> Result<()> {
        let exists = self.declared.deployment(tenant, name).is_some() || self.get::<Installed>(tenant, name)?.is_some();
        exists.then_some(()).ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))
    }

    /// Whether the operator allows this plugin under these terms, and the terms can be meant for it.
    fn check_revision(&self, tenant: &str, plugin: &Plugin, terms: &Terms, is_new: bool) -> Result<()> {
        let (policy, excess) = terms.under(&tenants::ceiling(self, self.declared, tenant)?)?;
        if !excess.is_empty() {
            return Err(Error::Refused(format!(
                "the tenant's ceiling does not allow {}. The operator can raise it with `vivarium tenant set {tenant}`, \
                 which takes --dir NAME=PATH, --net, --allow and --limit",
                excess.join("; ")
            )));
        }
        let file = self.get::<PluginFile>(tenant, &plugin.digest.to_hex())?;
        let file = file.ok_or_else(|| Error::NotFound(format!("plugin {}", show(&plugin.digest))))?;
        if is_new {
            file.require_allowed(&plugin.digest, &Rules::in_force(self, self.declared)?)?;
        }
        let offer = Offer::new(plugin.manifest.clone(), policy).map_err(Error::invalid)?;
        match plugin.kind.is_server() || plugin.manifest.dynamic {
            true => Ok(()),
            false => offer.check_tools(&plugin.surface.offering.tools).map_err(Error::invalid),
        }
    }
}

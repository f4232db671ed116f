//! Deploying, upgrading, approving, rolling back and removing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::Plugin;
use vivarium_policy::{Name, Offer};
use vivarium_protocol::Digest;
use vivarium_store::{Millis, random_id};

use crate::{
    Control, DeploymentView, Error, Precondition, Principal, Result, Right, Site, WrittenPolicy,
    change::Change,
    machines::Pin,
    pairs::require_distinct,
    plugins::PluginFile,
    precondition::etag_of,
    proposal::{Waiting, secret_names},
    registry::{Kind, Registry},
    rules::{Rules, read_digest, show},
    secrets::Sealed,
    tenants,
    tokens::Token,
};

const HISTORY: usize = 10;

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
    pub terms: WrittenPolicy,
    pub at: Millis,
    pub by: String,
}

impl Kind for Installed {
    const KIND: &str = "deployment";
}

impl Installed {
    pub fn plugins(&self) -> impl Iterator<Item = &Digest> {
        let ran = self
            .history
            .iter()
            .chain([&self.current])
            .map(|revision| &revision.plugin);
        ran.chain(self.waiting.iter().map(|waiting| &waiting.plugin))
    }

    /// Names all that decides what an upgrade, an approval or a rollback would give, and to which
    /// plugin.
    pub fn etag(&self, registry: &Registry, tenant: &str, name: &str) -> String {
        etag_of(&(self, secret_names(registry, tenant, name)))
    }

    /// Names only the running plugin and its policy, which is all that a change of policy replaces.
    pub fn policy_etag(&self) -> String {
        etag_of(&(&self.state, &self.current))
    }
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deploy {
    /// An `oci://` reference, or the digest of an upload.
    pub plugin: Option<String>,
    pub policy: Option<WrittenPolicy>,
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

/// A plugin to put in place, with its policy.
struct Order<'a> {
    plugin: &'a Plugin,
    /// None keeps the policy that the deployment has.
    terms: Option<WrittenPolicy>,
    step: Step,
    expected: &'a Precondition,
}

/// The deployment's record, if it is as the sender expects.
fn expect(
    registry: &Registry,
    (tenant, name): (&str, &str),
    expected: &Precondition,
    step: Option<Step>,
) -> Result<Option<Installed>> {
    let installed = registry.get::<Installed>(tenant, name)?;
    let mut tags = Vec::new();
    if let Some(installed) = &installed {
        tags.push(installed.etag(registry, tenant, name));
        if step == Some(Step::Amend) {
            tags.push(installed.policy_etag());
        }
    }
    expected.require(&format!("the deployment `{name:.64}`"), &tags)?;
    Ok(installed)
}

fn nothing_waits() -> Error {
    Error::invalid("nothing waits for approval under that digest; look at the deployment again")
}

impl Control {
    pub(crate) fn require_site(&self, tenant: &str, name: &str) -> Result<Arc<Site>> {
        self.site(tenant, name)
            .ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))
    }

    /// Makes a deployment, or changes its plugin or its policy under its live sessions.
    pub async fn deploy(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        deploy: Deploy,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        name.parse::<Name>().map_err(Error::invalid)?;
        if let Some(terms) = &deploy.policy {
            require_distinct("limit", &terms.limit)?;
        }
        self.catch_up().await?;
        self.ceiling(tenant)?;
        require_undeclared(&self.declared(), tenant, name)?;
        let step = if deploy.plugin.is_some() {
            Step::Deploy {
                is_approved: deploy.approve,
            }
        } else {
            Step::Amend
        };
        let installed = expect(&self.registry.read(), (tenant, name), expected, Some(step))?;
        let plugin = match (&deploy.plugin, &installed) {
            (Some(source), _) => self.plugin(who, tenant, source).await?,
            (None, Some(installed)) => self.load_plugin(tenant, &installed.current.plugin).await?,
            (None, None) => {
                return Err(Error::NotFound(format!(
                    "deployment `{name}`; to make it, name a plugin"
                )));
            }
        };
        let order = Order {
            plugin: &plugin,
            terms: deploy.policy,
            step,
            expected,
        };
        self.install(who, (tenant, name), installed, order).await
    }

    /// Approves what [`DeploymentView::pending`] showed under that digest.
    pub async fn approve(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        digest: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.catch_up().await?;
        let (site, digest) = (self.require_site(tenant, name)?, read_digest(digest));
        let installed = expect(&self.registry.read(), (tenant, name), expected, None)?;
        let waiting = installed.clone().and_then(|installed| installed.waiting);
        if let Some(Waiting { plugin, terms, .. }) =
            waiting.filter(|waiting| Some(waiting.digest()) == digest)
        {
            let plugin = self.load_plugin(tenant, &plugin).await?;
            let order = Order {
                plugin: &plugin,
                terms,
                step: Step::Approve,
                expected,
            };
            return self.install(who, (tenant, name), installed, order).await;
        }
        let running = site.running().ok_or_else(nothing_waits)?;
        let pending = running.pending().await?;
        if pending.is_empty() || Some(pending.digest()) != digest {
            return Err(nothing_waits());
        }
        self.change(who, |change| {
            expect(change, (tenant, name), expected, None)?;
            change.audit(
                tenant,
                name,
                "deployment.approve",
                &show(&pending.digest()),
                "",
            );
            Ok(())
        })
        .await?;
        running.approve(&pending).await?;
        self.deployment(who, tenant, name).await
    }

    /// Discards the upgrade that [`DeploymentView::pending`] showed under that digest.
    pub async fn reject(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        digest: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.change(who, |change| {
            require_undeclared(change.declared, tenant, name)?;
            let installed = expect(change, (tenant, name), expected, None)?;
            let mut installed =
                installed.ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))?;
            let waiting = installed
                .waiting
                .take()
                .filter(|waiting| Some(waiting.digest()) == read_digest(digest));
            let waiting = waiting
                .ok_or_else(|| Error::invalid("no upgrade waits under that digest; look again"))?;
            change.audit(
                tenant,
                name,
                "deployment.reject",
                &show(&waiting.plugin),
                "",
            );
            change.set(tenant, name, &installed)
        })
        .await?;
        self.deployment(who, tenant, name).await
    }

    /// Goes back to the plugin before this one, with the policy that it had. State stays as it is.
    pub async fn roll_back(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.catch_up().await?;
        self.require_site(tenant, name)?;
        require_undeclared(&self.declared(), tenant, name)?;
        let installed = expect(&self.registry.read(), (tenant, name), expected, None)?;
        let earlier = installed
            .as_ref()
            .and_then(|installed| installed.history.first().cloned());
        let earlier = earlier.ok_or_else(|| Error::invalid("it has run no earlier plugin"))?;
        let plugin = self.load_plugin(tenant, &earlier.plugin).await?;
        let order = Order {
            plugin: &plugin,
            terms: Some(earlier.terms),
            step: Step::RollBack,
            expected,
        };
        self.install(who, (tenant, name), installed, order).await
    }

    async fn install(
        self: &Arc<Self>,
        who: &Principal,
        (tenant, name): (&str, &str),
        seen: Option<Installed>,
        Order {
            plugin,
            terms,
            step,
            expected,
        }: Order<'_>,
    ) -> Result<DeploymentView> {
        let proposal =
            |installed: &Option<Installed>| Some(installed.as_ref()?.waiting.as_ref()?.digest());
        let running = seen.as_ref().map(|installed| installed.current.plugin);
        let is_upgrade = running.is_some_and(|running| running != plugin.digest);
        let waiting =
            match running.filter(|_| is_upgrade && step == Step::Deploy { is_approved: false }) {
                Some(old) => {
                    let old = self.load_plugin(tenant, &old).await?;
                    Waiting::of(
                        &old,
                        plugin,
                        terms.clone(),
                        &who.identity,
                        self.store().now(),
                    )?
                }
                None => None,
            };
        self.change(who, |change| {
            require_undeclared(change.declared, tenant, name)?;
            let installed = expect(change, (tenant, name), expected, Some(step))?;
            if installed.as_ref().map(|installed| installed.current.plugin) != running {
                return Err(Error::Unavailable(
                    "someone else changed the deployment meanwhile; try again".into(),
                ));
            }
            if step == Step::Approve && proposal(&installed) != proposal(&seen) {
                return Err(nothing_waits());
            }
            let kept = installed
                .as_ref()
                .map(|installed| installed.current.terms.clone())
                .unwrap_or_default();
            let revision = Revision {
                plugin: plugin.digest,
                version: plugin.manifest.version.to_string(),
                terms: terms.clone().unwrap_or_else(|| kept.clone()),
                at: change.now,
                by: who.identity.clone(),
            };
            if who.deployment.is_some() {
                revision.terms.require_within(&kept)?;
            }
            change.check_revision(
                tenant,
                plugin,
                &revision.terms,
                &kept,
                running != Some(plugin.digest),
            )?;
            let (action, installed) = match (installed, waiting.clone()) {
                (None, _) => {
                    change.require_room_for_deployment(tenant)?;
                    let state = format!("{name}/{}", random_id());
                    (
                        "deployment.create",
                        Installed {
                            state,
                            current: revision.clone(),
                            history: Vec::new(),
                            waiting: None,
                        },
                    )
                }
                (Some(installed), Some(waiting)) => (
                    "deployment.propose",
                    Installed {
                        waiting: Some(waiting),
                        ..installed
                    },
                ),
                (Some(installed), None) => installed.advance(revision.clone(), step),
            };
            change.audit(
                tenant,
                name,
                action,
                &show(&plugin.digest),
                revision.terms.summary(),
            );
            change.set(tenant, name, &installed)
        })
        .await?;
        self.deployment(who, tenant, name).await
    }

    /// Deletes it with its state, its secrets and its own tokens.
    pub async fn remove(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        expected: &Precondition,
    ) -> Result<()> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let state = self.change(who, |change| {
            require_undeclared(change.declared, tenant, name)?;
            let installed = expect(change, (tenant, name), expected, None)?;
            let installed =
                installed.ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))?;
            for secret in change.names::<Sealed>(tenant, &format!("{name}/")) {
                change.delete(Sealed::key(tenant, &secret));
            }
            let tokens = change.list::<Token>(tenant, "")?;
            for (token, _) in tokens
                .iter()
                .filter(|(_, token)| token.deployment.as_deref() == Some(name))
            {
                change.delete(Token::key(tenant, token));
            }
            if change.get::<Pin>(tenant, name)?.is_some() {
                change.delete(Pin::key(tenant, name));
            }
            change.delete_webhook_tokens(tenant, Some(name), None);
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
            self.history
                .retain(|revision| revision.plugin != self.current.plugin);
            return ("deployment.rollback", self);
        }
        self.history.insert(0, earlier);
        self.history.truncate(HISTORY);
        (
            if step == Step::Approve {
                "deployment.approve"
            } else {
                "deployment.upgrade"
            },
            self,
        )
    }
}

fn require_undeclared(declared: &crate::Declared, tenant: &str, name: &str) -> Result<()> {
    declared.deployment(tenant, name).map_or(Ok(()), |_| {
        Err(Error::Declared(format!("the deployment `{name}`")))
    })
}

impl Change<'_> {
    pub(crate) fn require_deployment(&self, tenant: &str, name: &str) -> Result<()> {
        let exists = self.declared.deployment(tenant, name).is_some()
            || self.get::<Installed>(tenant, name)?.is_some();
        exists
            .then_some(())
            .ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))
    }

    /// Whether the operator allows this plugin under these terms, and the terms can be meant for
    /// it. What the ceiling has taken from `kept`, the present terms, may stay, and comes back when
    /// the ceiling allows it.
    fn check_revision(
        &self,
        tenant: &str,
        plugin: &Plugin,
        terms: &WrittenPolicy,
        kept: &WrittenPolicy,
        is_new: bool,
    ) -> Result<()> {
        let ceiling = tenants::ceiling(self, self.declared, tenant)?;
        let (mut policy, _) = terms.under(&ceiling)?;
        let (_, excess) = terms.added_to(kept).under(&ceiling)?;
        if !excess.is_empty() {
            return Err(Error::Refused(format!(
                "the tenant's ceiling does not allow {}. The operator can raise it with `vivarium tenant set {tenant}`, \
                 which takes --dir NAME=PATH, --net, --allow and --limit",
                excess.join("; ")
            )));
        }
        let file = self.get::<PluginFile>(tenant, &plugin.digest.to_hex())?;
        let file =
            file.ok_or_else(|| Error::NotFound(format!("plugin {}", show(&plugin.digest))))?;
        if is_new {
            file.require_allowed(&plugin.digest, &Rules::in_force(self, self.declared)?)?;
        }
        policy.folders.extend(terms.withdrawn_folders(&ceiling));
        let offer = Offer::new(plugin.manifest.clone(), policy).map_err(Error::invalid)?;
        match plugin.kind.is_server() || plugin.manifest.dynamic {
            true => Ok(()),
            false => offer
                .check_tools(&plugin.surface.offering.tools)
                .map_err(Error::invalid),
        }
    }
}

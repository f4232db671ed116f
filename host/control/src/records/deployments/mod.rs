//! Deploying, upgrading, approving, rolling back and removing.

pub mod compare;
mod install;
pub mod proposal;
pub mod record;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;

use self::{
    install::{Action, Install, Target, nothing_waits},
    proposal::Proposal,
    record::DeploymentRecord,
};
use super::{
    Change, RecordKind as _, Records, Writer,
    deliveries::DeliveryRecord,
    machines::{MachinePin, Machines},
    pairs::require_distinct,
    plugins::files::PluginFiles,
    secrets::sealed,
};
use crate::{
    DeploymentView, Error, Plugins, Precondition, Principal, Result, Right, Sites, WrittenPolicy,
    format::read_digest,
    identity::{tokens, webhooks},
    machine_name,
    reports::deployments::view,
    show_digest,
};

/// A request to deploy. What it leaves out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deploy {
    /// An `oci://` reference, a remote server's URL, or the digest of an upload.
    pub plugin: Option<String>,
    pub policy: Option<WrittenPolicy>,
    /// Lets an upgrade that needs more go ahead at once.
    pub approve: bool,
}

pub struct Deployments {
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
    plugins: Arc<Plugins>,
    files: Arc<PluginFiles>,
    machines: Arc<Machines>,
}

impl Deployments {
    pub(crate) fn new(
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        sites: &Arc<Sites>,
        plugins: &Arc<Plugins>,
        files: &Arc<PluginFiles>,
        machines: &Arc<Machines>,
    ) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
            plugins: plugins.clone(),
            files: files.clone(),
            machines: machines.clone(),
        }
    }

    pub async fn list(&self, who: &Principal, tenant: &str) -> Result<Vec<DeploymentView>> {
        who.require_some(Right::Know, tenant)?;
        self.records.ceiling(tenant)?;
        let mut views = Vec::new();
        for site in self.sites.list(Some(tenant)) {
            if who.may(Right::Know, Some(tenant), Some(&site.name)) {
                views.push(view(&self.records, who, &site).await?);
            }
        }
        Ok(views)
    }

    pub async fn get(&self, who: &Principal, tenant: &str, name: &str) -> Result<DeploymentView> {
        who.require(Right::Know, Some(tenant), Some(name))?;
        let site = self.sites.require(tenant, name)?;
        view(&self.records, who, &site).await
    }

    /// Makes a deployment, or changes its plugin or its policy under its live sessions.
    pub async fn deploy(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        deploy: Deploy,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        name.parse::<Name>().map_err(Error::invalid)?;
        if let Some(policy) = &deploy.policy {
            require_distinct("limit", &policy.limit)?;
        }
        self.writer.catch_up().await?;
        self.records.ceiling(tenant)?;
        let target = Target {
            tenant,
            name,
            expected,
        };
        target.require_undeclared(&self.records.declared())?;
        let action = if deploy.plugin.is_some() {
            Action::Deploy
        } else {
            Action::Amend
        };
        let seen = target.record_for(&self.records.read(), action)?;
        let plugin = match (&deploy.plugin, &seen) {
            (Some(source), _) => self.plugins.fetch(who, tenant, source).await?,
            (None, Some(seen)) => self.files.read(tenant, &seen.current.plugin).await?,
            (None, None) => {
                return Err(Error::NotFound(format!(
                    "deployment `{name}`; to make it, name a plugin"
                )));
            }
        };
        let mut proposal = None;
        if let Some(seen) = &seen
            && seen.current.plugin != plugin.digest
            && !deploy.approve
        {
            let old = self.files.read(tenant, &seen.current.plugin).await?;
            let now = self.records.store().now();
            proposal = Proposal::new(&old, &plugin, deploy.policy.clone(), &who.identity, now)?;
        }
        let install = Install {
            target,
            action,
            seen,
            plugin: &plugin,
            policy: deploy.policy,
            proposal,
        };
        self.install(who, install).await
    }

    /// Approves what [`DeploymentView::pending`] showed under that digest: an upgrade, or what the
    /// running plugin has changed.
    pub async fn approve(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        digest: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.writer.catch_up().await?;
        let site = self.sites.require(tenant, name)?;
        let digest = read_digest(digest);
        let target = Target {
            tenant,
            name,
            expected,
        };
        let seen = target.record(&self.records.read())?;
        if let Some(proposal) = seen.as_ref().and_then(|seen| seen.waiting.clone())
            && Some(proposal.digest()) == digest
        {
            let plugin = self.files.read(tenant, &proposal.plugin).await?;
            let install = Install {
                target,
                action: Action::Approve,
                seen,
                plugin: &plugin,
                policy: proposal.policy,
                proposal: None,
            };
            return self.install(who, install).await;
        }

        let running = site.running().ok_or_else(nothing_waits)?;
        let pending = running.pending().await?;
        if pending.is_empty() || Some(pending.digest()) != digest {
            return Err(nothing_waits());
        }
        let auditing = self.writer.change(who, |change| {
            target.record(change)?;
            change.audit(
                tenant,
                name,
                "deployment.approve",
                &show_digest(&pending.digest()),
                "",
            );
            Ok(())
        });
        auditing.await?;
        running.approve(&pending).await?;
        self.get(who, tenant, name).await
    }

    /// Discards the upgrade that [`DeploymentView::pending`] showed under that digest.
    pub async fn reject(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        digest: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let target = Target {
            tenant,
            name,
            expected,
        };
        let rejecting = self.writer.change(who, |change| {
            let mut record = require_stored(change, target)?;
            let proposal = record.waiting.take();
            let proposal = proposal
                .filter(|proposal| Some(proposal.digest()) == read_digest(digest))
                .ok_or_else(|| Error::invalid("no upgrade waits under that digest; look again"))?;
            change.audit(
                tenant,
                name,
                "deployment.reject",
                &show_digest(&proposal.plugin),
                "",
            );
            change.set(tenant, name, &record)
        });
        rejecting.await?;
        self.get(who, tenant, name).await
    }

    /// Goes back to the plugin before this one, with the policy that it had. State stays as it is.
    pub async fn roll_back(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        expected: &Precondition,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        self.writer.catch_up().await?;
        self.sites.require(tenant, name)?;
        let target = Target {
            tenant,
            name,
            expected,
        };
        target.require_undeclared(&self.records.declared())?;
        let seen = target.record(&self.records.read())?;
        let earlier = seen.as_ref().and_then(|seen| seen.history.first().cloned());
        let earlier = earlier.ok_or_else(|| Error::invalid("it has run no earlier plugin"))?;
        let plugin = self.files.read(tenant, &earlier.plugin).await?;
        let install = Install {
            target,
            action: Action::RollBack,
            seen,
            plugin: &plugin,
            policy: Some(earlier.policy),
            proposal: None,
        };
        self.install(who, install).await
    }

    async fn install(&self, who: &Principal, install: Install<'_>) -> Result<DeploymentView> {
        self.writer
            .change(who, |change| install.decide(change, who))
            .await?;
        self.get(who, install.target.tenant, install.target.name)
            .await
    }

    /// Moves a deployment to another machine. Its sessions close, and its files stay where they
    /// are.
    pub async fn pin(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        machine: &str,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, None, None)?;
        let machine = machine_name(machine)?;
        let pinning = self.writer.change(who, |change| {
            self.machines.pin(change, tenant, name, machine.clone())
        });
        pinning.await?;
        self.get(who, tenant, name).await
    }

    /// Deletes a deployment with its state, its secrets and its own tokens.
    pub async fn remove(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        expected: &Precondition,
    ) -> Result<()> {
        who.require(Right::Manage, Some(tenant), Some(name))?;
        let target = Target {
            tenant,
            name,
            expected,
        };
        let removing = self.writer.change(who, |change| {
            let record = require_stored(change, target)?;
            sealed::delete_all(change, tenant, Some(name), None);
            tokens::delete_those_of_deployment(change, tenant, name)?;
            if change.get::<MachinePin>(tenant, name)?.is_some() {
                change.delete(MachinePin::key(tenant, name));
            }
            if change.get::<DeliveryRecord>(tenant, name)?.is_some() {
                change.delete(DeliveryRecord::key(tenant, name));
            }
            webhooks::delete_all(change, tenant, Some(name), None);
            change.delete(DeploymentRecord::key(tenant, name));
            change.audit(tenant, name, "deployment.delete", name, "");
            Ok(record.state)
        });
        let state = removing.await?;
        self.records.store().purge(tenant, Some(&state)).await?;
        self.plugins.prune(tenant).await
    }
}

/// The record of a deployment that is not declared, exists, and is as its sender expects.
fn require_stored(change: &Change, target: Target) -> Result<DeploymentRecord> {
    target.require_undeclared(change.declared)?;
    target
        .record(change)?
        .ok_or_else(|| Error::no_deployment(target.name))
}

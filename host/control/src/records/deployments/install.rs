//! Deciding whether a plugin and a policy may be put in place, and the record that results.

use vivarium_package::Plugin;
use vivarium_policy::{Offer, Quota};
use vivarium_protocol::Digest;
use vivarium_store::random_id;

use super::{
    proposal::Proposal,
    record::{DeploymentRecord, Revision},
};
use crate::{
    Declared, Error, Precondition, Principal, Result, WrittenPolicy,
    records::{Change, RecordSet, deliveries::DeliveryRecord, plugins::files::PluginRecord},
    require_shared_events, show_digest,
};

/// How many earlier plugins a deployment can be rolled back to.
const HISTORY: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Deploy,
    /// Only the policy is given, so an upgrade that waits goes on waiting.
    Amend,
    Approve,
    RollBack,
}

/// The deployment that a request is about, and what its sender expects of it.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub tenant: &'a str,
    pub name: &'a str,
    pub expected: &'a Precondition,
}

impl Target<'_> {
    /// The deployment's record, or an error if that is not as the sender expects.
    pub fn record(self, records: &RecordSet) -> Result<Option<DeploymentRecord>> {
        self.record_for(records, Action::Deploy)
    }

    /// Like [`Self::record`], but [`Action::Amend`] also takes the tag of the policy alone.
    pub fn record_for(
        self,
        records: &RecordSet,
        action: Action,
    ) -> Result<Option<DeploymentRecord>> {
        let Self {
            tenant,
            name,
            expected,
        } = self;
        let record = records.get::<DeploymentRecord>(tenant, name)?;
        let mut tags = Vec::new();
        if let Some(record) = &record {
            tags.push(record.etag(records, tenant, name));
            if action == Action::Amend {
                tags.push(record.policy_etag());
            }
        }
        expected.require(&format!("the deployment `{name:.64}`"), &tags)?;
        Ok(record)
    }

    pub fn require_undeclared(self, declared: &Declared) -> Result<()> {
        if declared.deployment(self.tenant, self.name).is_some() {
            return Err(Error::Declared(format!("the deployment `{}`", self.name)));
        }
        Ok(())
    }
}

/// A plugin to put in place, with its policy.
pub(super) struct Install<'a> {
    pub target: Target<'a>,
    pub action: Action,
    /// The record as it was read before the plugin was loaded.
    pub seen: Option<DeploymentRecord>,
    pub plugin: &'a Plugin,
    /// The new policy, or None to keep the one that the deployment has.
    pub policy: Option<WrittenPolicy>,
    /// If the plugin must wait for approval, what is recorded in place of installing it.
    pub proposal: Option<Proposal>,
}

impl Install<'_> {
    pub fn decide(&self, change: &mut Change, who: &Principal) -> Result<()> {
        let Target { tenant, name, .. } = self.target;
        self.target.require_undeclared(change.declared)?;
        let record = self.target.record_for(change, self.action)?;
        if running(&record) != running(&self.seen) {
            return Err(Error::Unavailable(
                "someone else changed the deployment meanwhile; try again".into(),
            ));
        }
        if self.action == Action::Approve && proposed(&record) != proposed(&self.seen) {
            return Err(nothing_waits());
        }
        let present = record
            .as_ref()
            .map(|record| record.current.policy.clone())
            .unwrap_or_default();
        let mut policy = self.policy.clone().unwrap_or_else(|| present.clone());
        if let Some(address) = &self.plugin.remote {
            policy.allow_server(address);
        }
        if who.deployment.is_some() {
            policy.require_within(&present)?;
        }
        self.check(change, &policy, &present)?;

        let summary = policy.summary();
        let revision = Revision {
            plugin: self.plugin.digest,
            version: self.plugin.manifest.version.to_string(),
            policy,
            at: change.now,
            by: who.identity.clone(),
        };
        let (action, record) = match (record, self.proposal.clone()) {
            (None, _) => {
                require_room(change, tenant)?;
                let state = format!("{name}/{}", random_id());
                let record = DeploymentRecord {
                    state,
                    current: revision,
                    history: Vec::new(),
                    waiting: None,
                };
                ("deployment.create", record)
            }
            (Some(mut record), Some(proposal)) => {
                record.waiting = Some(proposal);
                ("deployment.propose", record)
            }
            (Some(mut record), None) => (self.advance(&mut record, revision), record),
        };
        change.audit(
            tenant,
            name,
            action,
            &show_digest(&self.plugin.digest),
            summary,
        );
        change.set(tenant, name, &record)
    }

    /// Fails unless the operator allows the plugin under this policy, and the policy can be meant
    /// for it. What the ceiling has taken from the `present` policy may stay, and comes back when
    /// the ceiling allows it.
    fn check(
        &self,
        change: &Change,
        written: &WrittenPolicy,
        present: &WrittenPolicy,
    ) -> Result<()> {
        let tenant = self.target.tenant;
        let plugin = self.plugin;
        let ceiling = change.ceiling(tenant)?;
        let mut policy = ceiling.bound(written)?.policy;
        let added = ceiling.bound(&written.added_to(present))?;
        if let Some(cure) = added.cure(tenant) {
            return Err(Error::Refused(format!(
                "the tenant's ceiling does not allow {}. The operator can raise it: {cure}",
                added.excess.join("; ")
            )));
        }
        if change
            .get::<DeliveryRecord>(tenant, self.target.name)?
            .is_some()
        {
            require_shared_events(written.isolate)?;
        }
        let file = PluginRecord::require(change, tenant, &plugin.digest)?;
        if running(&self.seen) != Some(plugin.digest) {
            file.require_allowed(&plugin.digest, &change.rules()?)?;
        }
        // Withdrawn folders must still fit the plugin, since they may return.
        policy.folders.extend(ceiling.withdrawn_folders(written));
        let offer = Offer::new(plugin.manifest.clone(), policy).map_err(Error::invalid)?;
        if !plugin.may_list_more() {
            offer
                .check_tools(&plugin.surface.offering.tools)
                .map_err(Error::invalid)?;
        }
        Ok(())
    }

    /// Makes a revision the current one, and returns the audit log's name for that.
    fn advance(&self, record: &mut DeploymentRecord, revision: Revision) -> &'static str {
        let plugin = revision.plugin;
        let earlier = std::mem::replace(&mut record.current, revision);
        if self.action != Action::Amend {
            record.waiting = None;
        }
        if earlier.plugin == plugin {
            return "deployment.update";
        }
        if self.action == Action::RollBack {
            record.history.retain(|revision| revision.plugin != plugin);
            return "deployment.rollback";
        }
        record.history.insert(0, earlier);
        record.history.truncate(HISTORY);
        if self.action == Action::Approve {
            "deployment.approve"
        } else {
            "deployment.upgrade"
        }
    }
}

fn running(record: &Option<DeploymentRecord>) -> Option<Digest> {
    Some(record.as_ref()?.current.plugin)
}

fn proposed(record: &Option<DeploymentRecord>) -> Option<Digest> {
    Some(record.as_ref()?.waiting.as_ref()?.digest())
}

pub(super) fn nothing_waits() -> Error {
    Error::invalid("nothing waits for approval under that digest; look at the deployment again")
}

/// Refuses one deployment more than the tenant's quota. Declared deployments count towards that.
fn require_room(change: &Change, tenant: &str) -> Result<()> {
    let most = change.ceiling(tenant)?.allotment()?.get(Quota::Deployments);
    let declared = change
        .declared
        .deployments
        .get(tenant)
        .map_or(0, |named| named.len());
    let stored = change.names::<DeploymentRecord>(tenant, "").len();
    if (declared + stored) as u64 >= most {
        return Err(Error::Quota(Quota::Deployments.reached(most)));
    }
    Ok(())
}

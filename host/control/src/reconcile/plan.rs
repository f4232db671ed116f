//! What one deployment should be.

use std::{collections::BTreeMap, sync::Arc};

use vivarium_package::Plugin;
use vivarium_policy::{Invocation, Name, Offer, Policy};
use vivarium_protocol::Digest;
use vivarium_runtime::{CallbackSpec, DeliverySpec, Secrets, Spec};
use vivarium_store::Millis;

use crate::{
    DeclaredDeployment, Error, Isolate, LOCAL, Result,
    records::{
        deployments::record::DeploymentRecord, machines::Placement, plugins::files::LoadedPlugin,
        secrets::sealed::SecretValues,
    },
};

#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    /// The key of the deployment's state.
    state: String,
    pub plugin: Digest,
    /// The digest of the artifact that the plugin came from.
    pub artifact: Option<String>,
    /// The policy under the ceiling, which names no secrets yet.
    pub policy: Policy,
    pub isolate: Isolate,
    pub placement: Placement,
    callbacks: CallbackSpec,
    /// When an admin last changed the plugin or the policy, unless the host's file declares them.
    deployed_at: Option<Millis>,
    /// The plugin itself, if the host's file declares it.
    declared: Option<DeclaredPlugin>,
    /// Whether an upgrade is on its way, which another host may already have pinned.
    is_outgoing: bool,
    /// The deployment's own secrets, opened.
    secrets: SecretValues,
    /// The callers' own secrets, by caller. Each stays sealed until its caller runs.
    caller_secrets: Arc<BTreeMap<String, SecretValues>>,
}

/// No store has a copy of a declared plugin, so a plan holds on to it while the file goes on to
/// declare another.
#[derive(Clone)]
struct DeclaredPlugin(Arc<Plugin>);

impl PartialEq for DeclaredPlugin {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Plan {
    /// The plan of a declared deployment, whose secrets take the place of stored ones.
    pub fn declared(name: &str, declared: &DeclaredDeployment, mut secrets: SecretValues) -> Self {
        secrets.extend(declared.secrets.clone());
        Self {
            state: name.into(),
            plugin: declared.plugin.digest,
            artifact: declared.artifact.clone(),
            policy: Policy {
                secrets: Default::default(),
                ..declared.policy.clone()
            },
            isolate: declared.isolate,
            callbacks: declared.callbacks.clone(),
            placement: Placement::Anywhere,
            deployed_at: None,
            declared: Some(DeclaredPlugin(declared.plugin.clone())),
            is_outgoing: false,
            secrets,
            caller_secrets: Arc::default(),
        }
    }

    pub(super) fn stored(
        record: DeploymentRecord,
        artifact: Option<String>,
        policy: Policy,
        secrets: SecretValues,
        callbacks: CallbackSpec,
    ) -> Self {
        Self {
            state: record.state,
            plugin: record.current.plugin,
            artifact,
            policy,
            isolate: record.current.policy.isolate,
            placement: Placement::Anywhere,
            callbacks,
            deployed_at: Some(record.current.at),
            declared: None,
            is_outgoing: false,
            secrets,
            caller_secrets: Arc::default(),
        }
    }

    pub(super) fn with_caller_secrets(self, sealed: BTreeMap<String, SecretValues>) -> Self {
        Self {
            caller_secrets: Arc::new(sealed),
            ..self
        }
    }

    pub fn is_declared(&self) -> bool {
        self.declared.is_some()
    }

    pub(super) fn declared_plugin(&self) -> Option<Arc<Plugin>> {
        Some(self.declared.as_ref()?.0.clone())
    }

    /// A caller's own secrets, still sealed.
    pub(super) fn secrets_of(&self, caller: &str) -> Option<&SecretValues> {
        self.caller_secrets.get(caller)
    }

    /// Whether the two differ in more than their callers' own secrets.
    pub fn differs_for_all(&self, other: &Self) -> bool {
        let shared = |plan: &Self| Self {
            caller_secrets: Arc::default(),
            ..plan.clone()
        };
        shared(self) != shared(other)
    }

    /// Whether a deployment that runs as `earlier` says can be changed to this with its sessions
    /// open.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.state == earlier.state
            && self.isolate == earlier.isolate
            && self.policy.limits == earlier.policy.limits
            && self.placement == earlier.placement
    }

    /// What is left to this plugin while the one that `next` names is being compiled.
    pub fn until(&self, next: &Self) -> Self {
        let most = &next.policy;
        let mut policy = self.policy.clone();
        policy.folders.retain_mut(|folder| {
            let kept = most.folders.iter().filter(|kept| kept.path == folder.path);
            let Some(access) = kept.map(|kept| kept.access).max() else {
                return false;
            };
            folder.access = folder.access.min(access);
            true
        });
        policy
            .net
            .retain(|rule| most.net.iter().any(|kept| kept.covers(rule)));
        policy
            .secret_places
            .retain(|given| most.secret_places.contains(given));
        policy.risks.retain(|risk| most.risks.contains(risk));
        if let Some(kept) = &most.tools {
            let both = kept.iter().filter(|tool| policy.allows_tool(tool));
            policy.tools = Some(both.cloned().collect());
        }
        Self {
            policy,
            secrets: next.secrets.clone(),
            callbacks: next.callbacks.clone(),
            caller_secrets: next.caller_secrets.clone(),
            is_outgoing: true,
            ..self.clone()
        }
    }

    /// The spec of one caller's deployment, or with the empty name that of the deployment itself.
    /// The caller's opened secrets take the place of the deployment's.
    pub fn spec(
        &self,
        tenant: &Name,
        name: &Name,
        loaded: &LoadedPlugin,
        caller: &str,
        caller_secrets: SecretValues,
    ) -> Result<Spec> {
        let manifest = &loaded.plugin.manifest;
        let mut values = self.secrets.clone();
        values.extend(caller_secrets);
        let mut policy = self.policy.clone();
        let mut secrets = Secrets::default();
        for (name, value) in values {
            // A secret that an earlier version asked for stays stored, in case that comes back.
            if manifest.takes_secret(&name) {
                policy.secrets.insert(name.clone());
                secrets.insert(name, value);
            }
        }
        let mut callbacks = self.callbacks.clone();
        if !caller.is_empty() {
            callbacks.delivery = DeliverySpec::Unsaid;
        }
        Ok(Spec {
            callbacks,
            tenant: tenant.clone(),
            name: name.clone(),
            state_key: self.state.clone(),
            caller: caller.into(),
            source: Default::default(),
            plugin: loaded.plugin.clone(),
            file: loaded.file.clone(),
            // A file may change behind the operator's back, but a record changes only by an admin's
            // act.
            is_vouched: !self.is_declared() && !self.is_outgoing,
            is_elsewhere: matches!(self.placement, Placement::Elsewhere(_)),
            // Where callers are isolated, nobody could ever read the deployment's own events.
            works_unattended: self.isolate == Isolate::Deployment || !caller.is_empty(),
            deployed_at: self.deployed_at,
            offer: Offer::new(manifest.clone(), policy).map_err(Error::invalid)?,
            invocation: Some(self.invocation(tenant, name)),
            secrets,
        })
    }

    fn invocation(&self, tenant: &Name, name: &Name) -> Invocation {
        let place = format!("{tenant}/{name}");
        if !self.is_declared() {
            return Invocation::Deployed(place);
        }
        let table = if **tenant == *LOCAL {
            format!("deployments.{name}")
        } else {
            format!("tenants.{tenant}.deployments.{name}")
        };
        Invocation::Declared { place, table }
    }
}

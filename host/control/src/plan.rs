//! What the records and the file say that one deployment should be.

use std::{collections::BTreeMap, sync::Arc};

use vivarium_package::Plugin;
use vivarium_policy::{Name, Offer, Policy};
use vivarium_protocol::Digest;
use vivarium_runtime::{Secrets, Spec};

use crate::{
    Control, DeclaredDeployment, Error, Isolate, Result, Rules,
    deployments::Installed,
    plugins::{Found, PluginFile},
    secrets::{Values, sealed_secrets},
    tenants,
};

#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    pub state: String,
    pub plugin: Digest,
    /// The digest of the artifact that it came from.
    pub artifact: Option<String>,
    /// With no secrets.
    pub policy: Policy,
    pub isolate: Isolate,
    /// The plugin itself, if the host's file declares it.
    declared: Option<DeclaredPlugin>,
    /// Where it is pinned, and whether that is not here.
    pub machine: Option<Name>,
    is_elsewhere: bool,
    /// An upgrade is on its way, which another host may already have pinned.
    is_outgoing: bool,
    /// The deployment's own secrets.
    secrets: Values,
    /// The callers' own secrets, by caller. Each stays sealed until its caller runs.
    caller_secrets: Arc<BTreeMap<String, Values>>,
}

/// No store has a copy, so a plan holds on to it while the file goes on to declare another.
#[derive(Clone)]
struct DeclaredPlugin(Arc<Plugin>);

impl PartialEq for DeclaredPlugin {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Plan {
    pub fn declared(name: &str, declared: &DeclaredDeployment, mut secrets: Values) -> Self {
        secrets.extend(declared.secrets.clone());
        let policy = Policy {
            secrets: Default::default(),
            ..declared.policy.clone()
        };
        let (plugin, isolate) = (declared.plugin.digest, declared.isolate);
        let artifact = declared.artifact.clone();
        Self {
            state: name.into(),
            plugin,
            artifact,
            policy,
            isolate,
            declared: Some(DeclaredPlugin(declared.plugin.clone())),
            machine: None,
            is_elsewhere: false,
            is_outgoing: false,
            secrets,
            caller_secrets: Arc::default(),
        }
    }

    pub fn is_declared(&self) -> bool {
        self.declared.is_some()
    }

    /// Whether the two differ in more than their callers' own secrets.
    pub fn differs_for_all(&self, other: &Self) -> bool {
        let shared = |plan: &Self| Self {
            caller_secrets: Arc::default(),
            ..plan.clone()
        };
        shared(self) != shared(other)
    }

    /// Whether the two give this caller different secrets of its own.
    pub fn differs_in_secrets_of(&self, other: &Self, caller: &str) -> bool {
        self.caller_secrets.get(caller) != other.caller_secrets.get(caller)
    }

    /// Whether a deployment that runs as `earlier` says can be changed to this with its sessions
    /// open.
    pub fn continues(&self, earlier: &Self) -> bool {
        (
            &self.state,
            self.isolate,
            &self.policy.limits,
            &self.machine,
        ) == (
            &earlier.state,
            earlier.isolate,
            &earlier.policy.limits,
            &earlier.machine,
        )
    }

    /// What is left to this plugin while the one that `next` names is being compiled.
    pub fn until(&self, next: &Self) -> Self {
        let (mut policy, most) = (self.policy.clone(), &next.policy);
        policy.folders.retain_mut(|folder| {
            let access = most
                .folders
                .iter()
                .filter(|kept| kept.path == folder.path)
                .map(|kept| kept.access)
                .max();
            access
                .inspect(|access| folder.access = folder.access.min(*access))
                .is_some()
        });
        policy
            .net
            .retain(|rule| most.net.iter().any(|kept| kept.covers(rule)));
        policy.risks.retain(|risk| most.risks.contains(risk));
        if let Some(kept) = &most.tools {
            policy.tools = Some(
                kept.iter()
                    .filter(|tool| policy.allows_tool(tool))
                    .cloned()
                    .collect(),
            );
        }
        let (secrets, caller_secrets) = (next.secrets.clone(), next.caller_secrets.clone());
        Self {
            policy,
            secrets,
            caller_secrets,
            is_outgoing: true,
            ..self.clone()
        }
    }

    /// The spec of one caller's deployment, in which its own secrets take the place of the
    /// deployment's.
    pub fn caller_spec(
        &self,
        control: &Control,
        place: (&Name, &Name),
        plugin: &Found,
        caller: &str,
    ) -> Result<Spec> {
        let sealed = self.caller_secrets.get(caller).cloned().unwrap_or_default();
        let own =
            control.open_secrets(&control.registry.read(), (place.0, place.1), caller, sealed)?;
        let mut plan = self.clone();
        plan.secrets.extend(own);
        plan.spec(place, plugin, caller)
    }

    /// With the empty name for `caller`, the spec of the deployment itself.
    pub fn spec(
        &self,
        (tenant, name): (&Name, &Name),
        (plugin, file): &Found,
        caller: &str,
    ) -> Result<Spec> {
        let (mut policy, mut secrets) = (self.policy.clone(), Secrets::default());
        // One that an earlier version asked for is kept, in case that comes back.
        for (name, value) in self
            .secrets
            .iter()
            .filter(|(name, _)| plugin.manifest.takes_secret(name))
        {
            secrets.insert(name.clone(), value.clone());
            policy.secrets.insert(name.clone());
        }
        Ok(Spec {
            tenant: tenant.clone(),
            name: name.clone(),
            state_key: self.state.clone(),
            caller: caller.into(),
            source: Default::default(),
            plugin: plugin.clone(),
            file: file.clone(),
            // A file may change behind the operator's back, but a record changes only by an admin's
            // act.
            is_vouched: !self.is_declared() && !self.is_outgoing,
            is_elsewhere: self.is_elsewhere,
            offer: Offer::new(plugin.manifest.clone(), policy).map_err(Error::invalid)?,
            secrets,
        })
    }
}

impl Control {
    /// None if there should be no such deployment. An error means that it exists but may not run.
    pub(crate) fn plan(&self, tenant: &str, name: &str) -> Result<Option<Plan>> {
        let (registry, declared) = (&*self.registry.read(), &*self.declared());
        let rules = Rules::in_force(registry, declared)?;
        let mut sealed = sealed_secrets(registry, tenant, name)?;
        let secrets = self.open_secrets(
            registry,
            (tenant, name),
            "",
            sealed.remove("").unwrap_or_default(),
        )?;
        let placed = |plan: Plan| {
            let machine = self.machine_for(registry, (tenant, name), &plan.policy)?;
            let is_elsewhere = self.is_elsewhere(machine.as_ref());
            Ok(Some(Plan {
                is_elsewhere,
                machine,
                caller_secrets: Arc::new(sealed),
                ..plan
            }))
        };
        if let Some(declared) = declared.deployment(tenant, name) {
            rules.require_unblocked(&declared.plugin.digest, declared.artifact.as_deref())?;
            return placed(Plan::declared(name, declared, secrets));
        }
        let Some(Installed { state, current, .. }) = registry.get(tenant, name)? else {
            return Ok(None);
        };
        let origin = registry
            .get::<PluginFile>(tenant, &current.plugin.to_hex())?
            .and_then(|file| file.origin);
        let artifact = origin.map(|origin| origin.artifact);
        rules.require_unblocked(&current.plugin, artifact.as_deref())?;
        let (policy, _) = current
            .terms
            .under(&tenants::ceiling(registry, declared, tenant)?)?;
        // The operator's files may have moved since the ceiling was set.
        if let Some(file) = declared
            .private
            .iter()
            .find(|file| policy.folders.iter().any(|at| file.starts_with(&at.path)))
        {
            return Err(Error::Host(format!(
                "a folder of {tenant}/{name} holds {}, which is the operator's",
                file.display()
            )));
        }
        let (plugin, isolate) = (current.plugin, current.terms.isolate);
        placed(Plan {
            state,
            plugin,
            artifact,
            policy,
            isolate,
            declared: None,
            machine: None,
            is_elsewhere: false,
            is_outgoing: false,
            secrets,
            caller_secrets: Arc::default(),
        })
    }

    pub(crate) async fn planned_plugin(&self, tenant: &str, plan: &Plan) -> Result<Found> {
        match &plan.declared {
            Some(DeclaredPlugin(plugin)) => Ok((plugin.clone(), None)),
            None => self.find_plugin(tenant, &plan.plugin).await,
        }
    }
}

//! What the records and the file say that one deployment should be.

use std::collections::BTreeMap;

use vivarium_policy::{Name, Offer, Policy};
use vivarium_protocol::Digest;
use vivarium_runtime::{Secrets, Spec};

use crate::{
    Control, DeclaredDeployment, Error, Isolate, Result, Rules, Site,
    deployments::Installed,
    plugins::{Found, PluginFile},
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
    pub is_declared: bool,
    /// Where it is pinned, and whether that is not here.
    pub machine: Option<Name>,
    is_elsewhere: bool,
    /// An upgrade is on its way, which another host may already have pinned.
    is_outgoing: bool,
    /// By caller. The deployment's own are under the empty name.
    pub secrets: BTreeMap<String, BTreeMap<Name, String>>,
}

impl Plan {
    pub fn declared(
        name: &str,
        declared: &DeclaredDeployment,
        mut secrets: BTreeMap<String, BTreeMap<Name, String>>,
    ) -> Self {
        secrets.entry(String::new()).or_default().extend(declared.secrets.clone());
        let policy = Policy { secrets: Default::default(), ..declared.policy.clone() };
        let (plugin, isolate) = (declared.plugin.digest, declared.isolate);
        let artifact = declared.artifact.clone();
        Self {
            state: name.into(),
            plugin,
            artifact,
            policy,
            isolate,
            is_declared: true,
            machine: None,
            is_elsewhere: false,
            is_outgoing: false,
            secrets,
        }
    }

    /// Whether a deployment that runs as `earlier` says can be changed to this with its sessions open.
    pub fn continues(&self, earlier: &Self) -> bool {
        (&self.state, self.isolate, &self.policy.limits, &self.machine)
            == (&earlier.state, earlier.isolate, &earlier.policy.limits, &earlier.machine)
    }

    /// What is left to this plugin while the one that `next` names is being compiled.
    pub fn until(&self, next: &Self) -> Self {
        let (mut policy, most) = (self.policy.clone(), &next.policy);
        policy.folders.retain_mut(|folder| {
            let access = most.folders.iter().filter(|kept| kept.path == folder.path).map(|kept| kept.access).max();
            access.inspect(|access| folder.access = folder.access.min(*access)).is_some()
        });
        policy.net.retain(|rule| most.net.iter().any(|kept| kept.covers(rule)));
        policy.risks.retain(|risk| most.risks.contains(risk));
        if let Some(kept) = &most.tools {
            policy.tools = Some(kept.iter().filter(|tool| policy.allows_tool(tool)).cloned().collect());
        }
        Self { policy, secrets: next.secrets.clone(), is_outgoing: true, ..self.clone() }
    }

    /// For a caller, or with the empty name for the deployment itself.
    pub fn spec(&self, (tenant, name): (&Name, &Name), (plugin, file): &Found, caller: &str) -> Result<Spec> {
        let (mut policy, mut secrets) = (self.policy.clone(), Secrets::default());
        let values = ["", caller].into_iter().filter_map(|owner| self.secrets.get(owner)).flatten();
        // One that an earlier version asked for is kept, in case that comes back.
        for (name, value) in values.filter(|(name, _)| plugin.manifest.takes_secret(name)) {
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
            // A file may change behind the operator's back, but a record changes only by an admin's act.
            is_vouched: !self.is_declared && !self.is_outgoing,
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
        let secrets = self.open_secrets(registry, tenant, name)?;
        let placed = |plan: Plan| {
            let machine = self.machine_for(registry, (tenant, name), &plan.policy)?;
            Ok(Some(Plan { is_elsewhere: self.is_elsewhere(machine.as_ref()), machine, ..plan }))
        };
        if let Some(declared) = declared.deployment(tenant, name) {
            rules.require_unblocked(&declared.plugin.digest, declared.artifact.as_deref())?;
            return placed(Plan::declared(name, declared, secrets));
        }
        let Some(Installed { state, current, .. }) = registry.get(tenant, name)? else { return Ok(None) };
        let origin = registry.get::<PluginFile>(tenant, &current.plugin.to_hex())?.and_then(|file| file.origin);
        let artifact = origin.map(|origin| origin.artifact);
        rules.require_unblocked(&current.plugin, artifact.as_deref())?;
        let (policy, _) = current.terms.under(&tenants::ceiling(registry, declared, tenant)?)?;
        // The operator's files may have moved since the ceiling was set.
        if let Some(file) =
            declared.private.iter().find(|file| policy.folders.iter().any(|at| file.starts_with(&at.path)))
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
            is_declared: false,
            machine: None,
            is_elsewhere: false,
            is_outgoing: false,
            secrets,
        })
    }

    pub(crate) async fn planned_plugin(&self, site: &Site, plan: &Plan) -> Result<Found> {
        let declared = self.declared().deployment(&site.tenant, &site.name).map(|declared| declared.plugin.clone());
        match declared.filter(|plugin| plugin.digest == plan.plugin) {
            Some(plugin) => Ok((plugin, None)),
            None => self.find_plugin(&site.tenant, &plan.plugin).await,
        }
    }
}

//! Working out a deployment's plan from the records and the operator's file.

use std::sync::Arc;

use vivarium_policy::Policy;
use vivarium_runtime::CallbackSpec;

use super::plan::Plan;
use crate::{
    Declared, Error, Result, Rules,
    records::{
        Records,
        deliveries::DeliveryRecord,
        deployments::record::DeploymentRecord,
        machines::Machines,
        plugins::files::{LoadedPlugin, PluginFiles, Provenance},
        secrets::{
            sealed::{self, SecretValues},
            vault::Vault,
        },
        tenants::ceiling_of,
    },
};

pub(crate) struct Planner {
    records: Arc<Records>,
    vault: Arc<Vault>,
    machines: Arc<Machines>,
    files: Arc<PluginFiles>,
}

impl Planner {
    pub fn new(
        records: &Arc<Records>,
        vault: &Arc<Vault>,
        machines: &Arc<Machines>,
        files: &Arc<PluginFiles>,
    ) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            vault: vault.clone(),
            machines: machines.clone(),
            files: files.clone(),
        })
    }

    /// The plan, or None if there should be no such deployment. An error means that the deployment
    /// exists but may not run.
    pub fn plan(&self, tenant: &str, name: &str) -> Result<Option<Plan>> {
        let records = self.records.read();
        let declared = self.records.declared();
        let rules = Rules::in_force(&records, &declared)?;
        let mut by_caller = sealed::by_caller(&records, tenant, name)?;
        let own = by_caller.remove("").unwrap_or_default();
        let secrets = sealed::open(&self.vault, &records, tenant, name, "", own)?;

        let mut plan = if let Some(deployment) = declared.deployment(tenant, name) {
            rules.require_unblocked(&deployment.plugin.digest, deployment.artifact.as_deref())?;
            Plan::declared(name, deployment, secrets)
        } else if let Some(record) = records.get::<DeploymentRecord>(tenant, name)? {
            let current = &record.current;
            let artifact =
                Provenance::of(&records, tenant, &current.plugin)?.map(|origin| origin.artifact);
            rules.require_unblocked(&current.plugin, artifact.as_deref())?;
            let ceiling = ceiling_of(&records, &declared, tenant)?;
            let policy = ceiling.bound(&current.policy)?.policy;
            require_no_private_file(&declared, tenant, name, &policy)?;
            let net = ceiling.callback_net()?;
            let callbacks = CallbackSpec {
                delivery: DeliveryRecord::open(&self.vault, &records, tenant, name, &net)?.into(),
                client_net: net,
            };
            Plan::stored(record, artifact, policy, secrets, callbacks)
        } else {
            return Ok(None);
        };
        plan.placement = self
            .machines
            .placement(&records, tenant, name, &plan.policy)?;
        Ok(Some(plan.with_caller_secrets(by_caller)))
    }

    pub async fn plugin(&self, tenant: &str, plan: &Plan) -> Result<LoadedPlugin> {
        match plan.declared_plugin() {
            Some(plugin) => Ok(LoadedPlugin { plugin, file: None }),
            None => self.files.load(tenant, &plan.plugin).await,
        }
    }

    /// Opens the secrets that a plan has for one caller.
    pub fn caller_secrets(
        &self,
        tenant: &str,
        name: &str,
        plan: &Plan,
        caller: &str,
    ) -> Result<SecretValues> {
        let own = plan.secrets_of(caller).cloned().unwrap_or_default();
        sealed::open(&self.vault, &self.records.read(), tenant, name, caller, own)
    }

    /// Whether the rules still let the plugin of an earlier plan run.
    pub fn is_unblocked(&self, plan: &Plan) -> bool {
        let artifact = plan.artifact.as_deref();
        self.records
            .rules()
            .is_ok_and(|rules| rules.require_unblocked(&plan.plugin, artifact).is_ok())
    }
}

/// The operator's files may have moved into a tenant's folder since its ceiling was set.
fn require_no_private_file(
    declared: &Declared,
    tenant: &str,
    name: &str,
    policy: &Policy,
) -> Result<()> {
    for file in &declared.private {
        if policy
            .folders
            .iter()
            .any(|folder| file.starts_with(&folder.path))
        {
            return Err(Error::Host(format!(
                "a folder of {tenant}/{name} holds {}, which is the operator's",
                file.display()
            )));
        }
    }
    Ok(())
}

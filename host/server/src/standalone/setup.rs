//! From a plugin and the operator's policy to a deployment.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use vivarium_control::LOCAL;
use vivarium_package::Plugin;
use vivarium_policy::{Limit, Offer, Policy};
use vivarium_runtime::{CallbackSpec, Deployment, Runtime, Secrets, Spec, random_id};
use vivarium_sandbox::Traces;

use super::{AddedPlugins, Naming, identity::Identity, key_by_policy};
use crate::{
    LocalCallbacks, LocalPolicy, MachineOption, Storage, arguments::warn_of_unseen_folders,
    host::Host, paths::working_folder, protect,
};

/// What a [`Setup`] is made from.
pub struct SetupInputs<'a> {
    pub plugin: Plugin,
    /// The file or the reference that the plugin is read from at a reload.
    pub source: PathBuf,
    /// The plugin's real path or its repository, by which its approvals go.
    pub location: PathBuf,
    pub written: &'a LocalPolicy,
    /// What [`LocalPolicy::load`] made of `written`.
    pub loaded: (Policy, Secrets),
    pub data: PathBuf,
    pub naming: Naming,
    pub added: AddedPlugins,
}

/// One plugin, ready to run by itself.
pub struct Setup {
    spec: Spec,
    /// A declared deployment has none, since its state and its approvals go by its name.
    identity: Option<Identity>,
    data: PathBuf,
    storage: Storage,
    /// What the spec's callbacks were read from.
    callbacks: LocalCallbacks,
    /// Only a host that serves agents has this, and so claims the deployment for its machine.
    machine: Option<MachineOption>,
}

impl Setup {
    pub fn new(inputs: SetupInputs<'_>) -> Result<Self> {
        let (policy, secrets) = inputs.loaded;
        for file in inputs.written.secret_files(working_folder()) {
            protect::from_reading(&file, &policy.folders)?;
        }
        warn_of_unseen_folders(&policy);
        let state_key = key_by_policy(&inputs.location, inputs.written)?;
        protect::reserve_settings(&policy.folders, &inputs.added.client_files);
        let spec = Spec {
            tenant: LOCAL.parse()?,
            name: inputs.plugin.manifest.name.clone(),
            offer: Offer::new(inputs.plugin.manifest.clone(), policy)?,
            state_key,
            caller: String::new(),
            source: inputs.source,
            plugin: inputs.plugin.into(),
            file: None,
            is_vouched: false,
            is_elsewhere: false,
            works_unattended: false,
            deployed_at: None,
            secrets,
            callbacks: CallbackSpec::default(),
        };
        let identity = Identity::new(
            inputs.location,
            &inputs.data,
            inputs.naming,
            inputs.added,
            &inputs.written.written,
        );
        Ok(Self {
            identity: Some(identity),
            ..Self::declared(spec, inputs.data)
        })
    }

    /// The set-up of a deployment that `vivarium.toml` declares.
    pub fn declared(spec: Spec, data: PathBuf) -> Self {
        Self {
            spec: Spec {
                works_unattended: false,
                ..spec
            },
            identity: None,
            data,
            storage: Storage::default(),
            callbacks: LocalCallbacks::default(),
            machine: None,
        }
    }

    pub fn with_storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    pub fn on_machine(self, machine: MachineOption) -> Self {
        Self {
            machine: Some(machine),
            ..self
        }
    }

    pub fn with_callbacks(mut self, callbacks: LocalCallbacks) -> Result<Self> {
        if let Some(file) = callbacks.secret_file(working_folder()) {
            protect::from_reading(&file, &self.policy().folders)?;
        }
        self.spec.callbacks = callbacks.load(working_folder())?;
        Ok(Self { callbacks, ..self })
    }

    pub(super) fn callbacks(&self) -> &LocalCallbacks {
        &self.callbacks
    }

    /// Has background work run before any agent has connected, as befits a host that listens.
    pub fn unattended(mut self) -> Self {
        self.spec.works_unattended = true;
        self
    }

    /// Gives a random value to each secret that signs a webhook and has none, for a host that is
    /// itself the only sender.
    pub fn with_made_up_signing_secrets(mut self) -> Result<Self> {
        let manifest = &self.spec.plugin.manifest;
        let mut policy = self.spec.offer.policy().clone();
        let signatures = manifest.webhooks.values();
        for signature in signatures.filter_map(|webhook| webhook.signature.as_ref()) {
            if policy.secrets.insert(signature.secret.clone()) {
                // Hex digits are base64 too, so the value suits every way of signing.
                let value = format!("whsec_{}", random_id());
                self.spec.secrets.insert(signature.secret.clone(), value);
            }
        }
        self.spec.offer = Offer::new(manifest.clone(), policy)?;
        Ok(self)
    }

    pub fn plugin(&self) -> &Plugin {
        &self.spec.plugin
    }

    pub fn policy(&self) -> &Policy {
        self.spec.offer.policy()
    }

    pub(super) async fn open_host(&self, traces: Traces) -> Result<Host> {
        let slots = self.spec.offer.limits().get(Limit::Instances).try_into()?;
        Host::open(&self.data, &self.storage, slots, traces).await
    }

    pub(super) async fn deploy(self, runtime: &Runtime) -> Result<Arc<Deployment>> {
        let mut spec = self.spec;
        let approvals_key = match &self.identity {
            Some(identity) => identity.choose_state(runtime, &mut spec).await?,
            None => spec.state_key.clone(),
        };
        if let Some(machine) = &self.machine {
            machine.claim(runtime, &spec).await?;
        }
        for shortfall in spec.offer.shortfalls() {
            tracing::warn!(tenant = %spec.tenant, deployment = %spec.name, "{shortfall}");
        }
        runtime.auditor().cover(&spec.tenant, &spec.name).await;
        let deployed = runtime.deploy(spec, &approvals_key).await;
        if deployed.is_err() {
            runtime.close().await;
        }
        Ok(deployed?)
    }
}

//! Starting, revising and stopping the deployments of one site.

use std::sync::Arc;

use vivarium_policy::Name;
use vivarium_protocol::Printable;
use vivarium_runtime::{Deployment, Journal, Level, Runtime, Spec};

use crate::{
    Result,
    reconcile::{plan::Plan, planner::Planner},
    records::plugins::files::LoadedPlugin,
};

/// The planner and the runtime, as one site uses them.
pub(crate) struct Launcher {
    pub tenant: Name,
    pub name: Name,
    /// The log that the site's own deployment and those of its callers share.
    pub journal: Arc<Journal>,
    runtime: Arc<Runtime>,
    planner: Arc<Planner>,
}

impl Launcher {
    pub fn new(
        runtime: &Arc<Runtime>,
        planner: &Arc<Planner>,
        tenant: &Name,
        name: &Name,
        journal: Arc<Journal>,
    ) -> Arc<Self> {
        Arc::new(Self {
            tenant: tenant.clone(),
            name: name.clone(),
            journal,
            runtime: runtime.clone(),
            planner: planner.clone(),
        })
    }

    /// The site's plan, or None if its deployment has been deleted.
    pub fn plan(&self) -> Result<Option<Plan>> {
        self.planner.plan(&self.tenant, &self.name)
    }

    pub fn is_unblocked(&self, plan: &Plan) -> bool {
        self.planner.is_unblocked(plan)
    }

    pub async fn plugin(&self, plan: &Plan) -> Result<LoadedPlugin> {
        self.planner.plugin(&self.tenant, plan).await
    }

    /// The spec of one caller's deployment, or with the empty name that of the site's own.
    pub fn spec(&self, plan: &Plan, plugin: &LoadedPlugin, caller: &str) -> Result<Spec> {
        let secrets = self
            .planner
            .caller_secrets(&self.tenant, &self.name, plan, caller)?;
        plan.spec(&self.tenant, &self.name, plugin, caller, secrets)
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub async fn deploy(&self, spec: Spec) -> Result<Arc<Deployment>> {
        Ok(self.runtime.deploy_with(self.journal.clone(), spec).await?)
    }

    pub async fn revise(&self, deployment: &Arc<Deployment>, spec: Spec) -> Result<()> {
        Ok(self.runtime.revise(deployment, spec).await?)
    }

    pub async fn retire(&self, deployment: &Arc<Deployment>) {
        // In a task, since a request that needs the place may be dropped halfway.
        let (runtime, deployment) = (self.runtime.clone(), deployment.clone());
        let _ = tokio::spawn(async move { runtime.retire(&deployment).await }).await;
    }

    pub fn log(&self, level: Level, caller: &str, text: &str) {
        self.journal
            .log(level, caller, Printable::line(text).to_string());
    }
}

//! The sites of this host, by tenant and name.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::watch;
use vivarium_policy::Name;
use vivarium_runtime::{Deployment, Runtime};
use vivarium_store::RecordKey;

use super::{planner::Planner, site::launcher::Launcher};
use crate::{
    Error, Principal, Result, Right, Rules, Site,
    records::{
        RecordKind as _,
        deliveries::DeliveryRecord,
        deployments::record::DeploymentRecord,
        machines::{MachinePin, Machines},
        secrets::sealed::SealedSecret,
        tenants::Tenant,
    },
};

/// Finds sites. It checks nobody's right to one.
pub struct Sites {
    runtime: Arc<Runtime>,
    planner: Arc<Planner>,
    machines: Arc<Machines>,
    by_tenant: RwLock<BTreeMap<String, BTreeMap<String, Arc<Site>>>>,
    changed: watch::Sender<()>,
}

impl Sites {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        planner: &Arc<Planner>,
        machines: &Arc<Machines>,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            planner: planner.clone(),
            machines: machines.clone(),
            by_tenant: RwLock::default(),
            changed: watch::Sender::new(()),
        })
    }

    pub fn get(&self, tenant: &str, name: &str) -> Option<Arc<Site>> {
        self.by_tenant.read().get(tenant)?.get(name).cloned()
    }

    pub fn require(&self, tenant: &str, name: &str) -> Result<Arc<Site>> {
        self.get(tenant, name)
            .ok_or_else(|| Error::no_deployment(name))
    }

    /// The sites of one tenant, or of all.
    pub fn list(&self, tenant: Option<&str>) -> Vec<Arc<Site>> {
        let sites = self.by_tenant.read();
        match tenant {
            Some(tenant) => sites
                .get(tenant)
                .into_iter()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect(),
            None => sites.values().flat_map(BTreeMap::values).cloned().collect(),
        }
    }

    /// A signal that fires when any site has started, stopped or changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Fails with [`Error::Elsewhere`] if another machine must serve a tenant's endpoint, which
    /// follows the first of the caller's deployments that is pinned.
    pub fn require_tenant_here(&self, who: &Principal, tenant: &str) -> Result<()> {
        for name in self.machines.pinned(tenant) {
            if who.may(Right::Call, Some(tenant), Some(&name))
                && let Some(site) = self.get(tenant, &name)
                && site.machine().is_some()
            {
                return site.require_here();
            }
        }
        Ok(())
    }

    /// The sites whose plans these records bear on.
    pub(crate) fn touched_by<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a RecordKey>,
    ) -> Vec<Arc<Site>> {
        let mut sites = Vec::new();
        for key in keys {
            match &*key.kind {
                Rules::KIND => sites.extend(self.list(None)),
                Tenant::KIND => sites.extend(self.list(Some(&key.tenant))),
                DeploymentRecord::KIND
                | SealedSecret::KIND
                | MachinePin::KIND
                | DeliveryRecord::KIND => {
                    let deployment = key.name.split('/').next().unwrap_or_default();
                    sites.extend(self.get(&key.tenant, deployment));
                }
                _ => {}
            }
        }
        sites
    }

    /// Adds the site of a deployment that runs already, and that no record describes.
    pub(crate) fn add_fixed(&self, deployment: Arc<Deployment>) {
        let journal = deployment.journal().clone();
        let launcher = Launcher::new(
            &self.runtime,
            &self.planner,
            &deployment.tenant,
            &deployment.name,
            journal,
        );
        let site = Site::new(launcher, Some(deployment));
        let mut sites = self.by_tenant.write();
        let of_tenant = sites.entry(site.tenant.to_string()).or_default();
        of_tenant.insert(site.name.to_string(), site);
    }

    /// Counts a reason for a site to look at its plan again. It makes the site if there is none.
    pub(super) fn request_revisit(&self, tenant: &Name, name: &Name) -> Arc<Site> {
        let mut sites = self.by_tenant.write();
        let of_tenant = sites.entry(tenant.to_string()).or_default();
        let site = of_tenant.entry(name.to_string()).or_insert_with(|| {
            let journal = self.runtime.new_journal(tenant, name);
            Site::new(
                Launcher::new(&self.runtime, &self.planner, tenant, name, journal),
                None,
            )
        });
        // The request is counted under the lock, so that `forget` cannot drop the site meanwhile.
        site.revisits().request();
        site.clone()
    }

    /// Drops a site whose deployment has gone, unless it has been asked again since `request`.
    pub(super) fn forget(&self, site: &Site, request: u64) {
        let mut sites = self.by_tenant.write();
        if site.revisits().latest() != request {
            return;
        }
        if let Some(of_tenant) = sites.get_mut(&*site.tenant) {
            of_tenant.remove(&*site.name);
            if of_tenant.is_empty() {
                sites.remove(&*site.tenant);
            }
        }
    }

    pub(super) fn note_change(&self) {
        self.changed.send_replace(());
    }
}

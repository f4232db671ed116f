//! Folders are on one machine, so in a cluster a deployment that has any is pinned to it.
//!
//! Every host keeps such a deployment, to show and approve it. Only that machine's hosts run its
//! calls.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vivarium_policy::{Name, Policy};
use vivarium_store::AuditEntry;

use crate::{
    Control, DeploymentView, Error, Principal, Result, Right, Site,
    deployments::Installed,
    plan::Plan,
    registry::{Kind, Registry},
};

const ACTION: &str = "deployment.pin";

/// It outlasts the policy's folders, so that they come back on the same machine.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pin {
    machine: Name,
}

impl Kind for Pin {
    const KIND: &str = "machine";
}

/// Machines are named as in DNS, where letter case means nothing.
pub fn machine_name(text: &str) -> Result<Name> {
    text.trim()
        .to_ascii_lowercase()
        .parse()
        .map_err(Error::invalid)
}

impl Control {
    fn needs_pin(&self, policy: &Policy) -> bool {
        self.machine.is_some() && !policy.folders.is_empty()
    }

    pub(crate) fn machine_for(
        &self,
        registry: &Registry,
        (tenant, name): (&str, &str),
        policy: &Policy,
    ) -> Result<Option<Name>> {
        let pin = if self.needs_pin(policy) {
            registry.get::<Pin>(tenant, name)?
        } else {
            None
        };
        Ok(pin.map(|pin| pin.machine))
    }

    /// Pins a deployment that lacks its pin, unless another host is first. True if the plan is then
    /// out of date.
    pub(crate) async fn claim(self: &Arc<Self>, site: &Site, plan: &Plan) -> Result<bool> {
        let Some(own) = self
            .machine
            .as_ref()
            .filter(|_| self.needs_pin(&plan.policy) && plan.machine.is_none())
        else {
            return Ok(false);
        };
        let (tenant, name) = (&*site.tenant, &*site.name);
        let _turn = self.changing.lock().await;
        let (seen, pins, exists) = {
            let registry = self.registry.read();
            let exists = plan.is_declared() || registry.get::<Installed>(tenant, name)?.is_some();
            (registry.stamp, registry.list::<Pin>(tenant, "")?, exists)
        };
        if !exists || pins.iter().any(|(pinned, _)| pinned == name) {
            return Ok(true);
        }
        let machine = match pins.into_iter().next() {
            // A tenant's deployments may share folders, and its endpoint needs them together.
            Some((_, sibling)) => sibling.machine,
            None if plan
                .policy
                .folders
                .iter()
                .all(|folder| folder.path.is_dir()) =>
            {
                own.clone()
            }
            None => {
                return Err(Error::Unavailable(format!(
                    "no machine that has its folders has taken it. The operator can name one with \
                     `vivarium deployment pin {tenant}/{name} MACHINE`"
                )));
            }
        };
        let [tenant, deployment, actor, action, subject, detail] = [
            tenant,
            name,
            &Principal::host().identity,
            ACTION,
            &machine,
            "",
        ]
        .map(String::from);
        let write = (
            Pin::key(&tenant, name),
            Some(vivarium_protocol::json::to_string(&Pin { machine })),
        );
        let audit = AuditEntry {
            at: self.store().now(),
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
        };
        match self
            .store()
            .write_records(seen, vec![write], vec![audit])
            .await
        {
            Ok(()) | Err(vivarium_store::Error::Conflict) => self.catch_up().await.map(|()| true),
            Err(error) => Err(error.into()),
        }
    }

    /// Moves a deployment to another machine. Its sessions close, and its files stay where they
    /// are.
    pub async fn pin(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        name: &str,
        machine: &str,
    ) -> Result<DeploymentView> {
        who.require(Right::Manage, None, None)?;
        let machine = machine_name(machine)?;
        self.change(who, |change| {
            change.require_deployment(tenant, name)?;
            if self.machine.is_none() {
                return Err(Error::invalid(
                    "only hosts that share a --database can be on different machines",
                ));
            }
            change.audit(tenant, name, ACTION, &machine, "");
            change.set(
                tenant,
                name,
                &Pin {
                    machine: machine.clone(),
                },
            )
        })
        .await?;
        self.deployment(who, tenant, name).await
    }

    /// Fails with [`Error::Elsewhere`] if another machine must serve the site.
    pub fn require_here(&self, site: &Site) -> Result<()> {
        match site.machine() {
            Some(machine) if self.is_elsewhere(Some(&machine)) => Err(Error::Elsewhere {
                name: site.name.clone(),
                machine,
            }),
            _ => Ok(()),
        }
    }

    /// The same for a tenant's endpoint, which follows the first of the caller's deployments that
    /// is pinned.
    pub fn require_tenant_here(&self, who: &Principal, tenant: &str) -> Result<()> {
        let pinned = self
            .machine
            .iter()
            .flat_map(|_| self.registry.read().names::<Pin>(tenant, ""));
        let own = pinned.filter(|name| who.may(Right::Call, Some(tenant), Some(name)));
        let first = own
            .filter_map(|name| self.site(tenant, &name))
            .find(|site| site.machine().is_some());
        first.map_or(Ok(()), |site| self.require_here(&site))
    }

    pub(crate) fn is_elsewhere(&self, machine: Option<&Name>) -> bool {
        machine.is_some() && machine != self.machine.as_ref()
    }
}

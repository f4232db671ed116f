//! Folders are on one machine, so in a cluster a deployment that has any is pinned to it.
//!
//! Every host keeps such a deployment, to show and approve it. Only that machine's hosts run its
//! calls.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vivarium_policy::{Folder, Name, Policy};
use vivarium_protocol::json;
use vivarium_store::AuditEntry;

use super::{Change, RecordKind, RecordSet, Records, deployments::record::DeploymentRecord};
use crate::{Error, Principal, Result};

const ACTION: &str = "deployment.pin";

/// A deployment's machine. It outlasts the policy's folders, so that they come back on the same
/// one.
#[derive(Serialize, Deserialize)]
pub(crate) struct MachinePin {
    machine: Name,
}

impl RecordKind for MachinePin {
    const KIND: &str = "machine";
}

/// Where a deployment's calls run.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Placement {
    #[default]
    Anywhere,
    /// The deployment needs a machine, and none has taken it yet.
    Unpinned,
    Here(Name),
    Elsewhere(Name),
}

impl Placement {
    pub fn machine(&self) -> Option<&Name> {
        match self {
            Self::Anywhere | Self::Unpinned => None,
            Self::Here(machine) | Self::Elsewhere(machine) => Some(machine),
        }
    }
}

/// Reads a machine's name. As in DNS, letter case means nothing.
pub fn machine_name(text: &str) -> Result<Name> {
    text.trim()
        .to_ascii_lowercase()
        .parse()
        .map_err(Error::invalid)
}

pub(crate) struct Machines {
    records: Arc<Records>,
    /// This machine's name, if other machines may share the records.
    own: Option<Name>,
}

impl Machines {
    pub fn new(records: &Arc<Records>, own: Option<Name>) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            own,
        })
    }

    pub fn placement(
        &self,
        records: &RecordSet,
        tenant: &str,
        name: &str,
        policy: &Policy,
    ) -> Result<Placement> {
        let Some(own) = &self.own else {
            return Ok(Placement::Anywhere);
        };
        if policy.folders.is_empty() {
            return Ok(Placement::Anywhere);
        }
        Ok(match records.get(tenant, name)? {
            None => Placement::Unpinned,
            Some(MachinePin { machine }) if machine == *own => Placement::Here(machine),
            Some(MachinePin { machine }) => Placement::Elsewhere(machine),
        })
    }

    /// The names of a tenant's deployments that have a pin, in order.
    pub fn pinned(&self, tenant: &str) -> Vec<String> {
        if self.own.is_none() {
            return Vec::new();
        }
        self.records.read().names::<MachinePin>(tenant, "")
    }

    /// Pins a deployment to the machine that the operator names.
    pub fn pin(&self, change: &mut Change, tenant: &str, name: &str, machine: Name) -> Result<()> {
        change.require_deployment(tenant, name)?;
        if self.own.is_none() {
            return Err(Error::invalid(
                "only hosts that share a --database can be on different machines",
            ));
        }
        change.audit(tenant, name, ACTION, &machine, "");
        change.set(tenant, name, &MachinePin { machine })
    }

    /// Pins a deployment that lacks its pin, unless it has gone or another host is first.
    ///
    /// This does not go through the `Writer`, which would wait for the very site that asks.
    pub async fn claim(
        &self,
        tenant: &str,
        name: &str,
        is_declared: bool,
        folders: &[Folder],
    ) -> Result<()> {
        let (seen, pins, exists) = {
            let records = self.records.read();
            let exists = is_declared || records.get::<DeploymentRecord>(tenant, name)?.is_some();
            (
                records.stamp(),
                records.list::<MachinePin>(tenant, "")?,
                exists,
            )
        };
        if !exists || pins.iter().any(|(pinned, _)| pinned == name) {
            return Ok(());
        }
        let machine = match (pins.into_iter().next(), &self.own) {
            // A tenant's deployments may share folders, and its endpoint needs them together.
            (Some((_, sibling)), _) => sibling.machine,
            (None, Some(own)) if folders.iter().all(|folder| folder.path.is_dir()) => own.clone(),
            (None, _) => {
                return Err(Error::Unavailable(format!(
                    "no machine that has its folders has taken it. The operator can name one with \
                     `vivarium deployment pin {tenant}/{name} MACHINE`"
                )));
            }
        };
        let store = self.records.store();
        let audit = AuditEntry {
            at: store.now(),
            tenant: tenant.into(),
            deployment: name.into(),
            actor: Principal::host().identity,
            action: ACTION.into(),
            subject: machine.to_string(),
            detail: String::new(),
        };
        let write = (
            MachinePin::key(tenant, name),
            Some(json::to_string(&MachinePin { machine })),
        );
        match store.write_records(seen, vec![write], vec![audit]).await {
            Ok(()) | Err(vivarium_store::Error::Conflict) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

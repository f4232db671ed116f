//! Keeping each tenant's account on this host in line with its ceiling, and showing how much of it
//! is in use.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::{Allotment, Quota};
use vivarium_runtime::{Account, Counts, Load};

use crate::{
    Ceiling, Control, Error, Principal, Result, Right, change::Change, deployments::Installed,
    tenants,
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QuotaView {
    pub name: String,
    /// One of `count`, `bytes`, `percent` and `per-second`.
    pub unit: String,
    pub used: u64,
    pub most: u64,
    /// Such as `12.0MiB of 1GiB`.
    pub shown: String,
    /// Whether each host counts by itself. If so, `used` is of the host that answered.
    pub per_host: bool,
}

/// What a deployment has used on this host since that started.
pub struct Total {
    pub tenant: String,
    pub deployment: String,
    pub counts: Counts,
}

impl Ceiling {
    pub(crate) fn allotment(&self) -> Result<Allotment> {
        let mut allotment = Allotment::default();
        self.quota
            .iter()
            .try_for_each(|(name, value)| allotment.set(name, value))
            .map_err(Error::invalid)?;
        Ok(allotment)
    }
}

impl Change<'_> {
    /// Declared deployments count, though only one made through the API is refused.
    pub(crate) fn require_room_for_deployment(&self, tenant: &str) -> Result<()> {
        let most = tenants::ceiling(self, self.declared, tenant)?
            .allotment()?
            .get(Quota::Deployments);
        let declared = self
            .declared
            .deployments
            .get(tenant)
            .map_or(0, |named| named.len());
        match ((declared + self.names::<Installed>(tenant, "").len()) as u64) < most {
            true => Ok(()),
            false => Err(Error::Quota(Quota::Deployments.reached(most))),
        }
    }
}

impl Control {
    /// Opens, changes or closes a tenant's account. This comes before its deployments follow.
    pub(crate) fn follow_quotas(&self, tenant: &str) {
        match self.ceiling(tenant) {
            Ok(ceiling) => {
                self.runtime
                    .commons()
                    .allot(tenant, &ceiling.allotment().unwrap_or_default());
                if let Ok(account) = self.account(tenant) {
                    self.store().set_allowance(tenant, account.storage.clone());
                }
            }
            Err(_) => self.runtime.commons().close(tenant),
        }
    }

    pub(crate) fn follow_declared_quotas(&self) {
        self.runtime
            .commons()
            .accounts()
            .iter()
            .for_each(|(tenant, _)| self.follow_quotas(tenant));
        self.declared()
            .tenants
            .keys()
            .for_each(|tenant| self.follow_quotas(tenant));
    }

    /// This checks nobody's right to it.
    pub fn account(&self, tenant: &str) -> Result<Arc<Account>> {
        self.runtime
            .commons()
            .account(tenant)
            .ok_or_else(|| Error::NotFound(format!("tenant `{tenant:.64}`")))
    }

    async fn stored_bytes(&self, tenant: &str) -> Result<u64> {
        Ok(self.store().counted_bytes(tenant).await?)
    }

    /// Spares the compiling of a file that the store would then refuse.
    pub(crate) async fn require_storage(&self, tenant: &str, bytes: usize) -> Result<()> {
        let account = self.account(tenant)?;
        match self.stored_bytes(tenant).await? + bytes as u64 <= account.quota(Quota::Storage) {
            true => Ok(()),
            false => Err(Error::Quota(account.refuse(Quota::Storage))),
        }
    }

    pub async fn quotas(&self, who: &Principal, tenant: &str) -> Result<Vec<QuotaView>> {
        who.require(Right::View, Some(tenant), None)?;
        let (allotment, load) = (
            self.ceiling(tenant)?.allotment()?,
            self.account(tenant)?.load(),
        );
        let stored = self.stored_bytes(tenant).await?;
        let view = |&quota: &Quota| {
            let (used, unit) = match quota {
                Quota::Deployments => (self.sites(Some(tenant)).len() as u64, "count"),
                Quota::Storage => (stored, "bytes"),
                Quota::Cpu => (load.cpu, "percent"),
                Quota::Memory => (load.memory, "bytes"),
                Quota::Instances => (load.instances, "count"),
                Quota::Connections => (load.connections, "count"),
                Quota::RequestRate => (load.request_rate, "per-second"),
            };
            let most = allotment.show(quota);
            let shown = match unit {
                "bytes" => format!("{} of {most}", show_bytes(used)),
                "percent" => format!("{used}% of {most}%"),
                "per-second" => format!("{used} of {most} a second"),
                _ => format!("{used} of {most}"),
            };
            let (name, unit, most) = (quota.name().into(), unit.into(), allotment.get(quota));
            QuotaView {
                name,
                unit,
                used,
                most,
                shown,
                per_host: quota.is_per_host(),
            }
        };
        Ok(Quota::ALL.iter().map(view).collect())
    }

    /// This checks nobody's right to them.
    pub fn totals(&self) -> Vec<Total> {
        let totals = |(tenant, account): (String, Arc<Account>)| {
            let total = move |(deployment, counts)| Total {
                tenant: tenant.clone(),
                deployment,
                counts,
            };
            account.counts().into_iter().map(total)
        };
        self.runtime
            .commons()
            .accounts()
            .into_iter()
            .flat_map(totals)
            .collect()
    }

    /// Likewise.
    pub fn loads(&self) -> Vec<(String, Load)> {
        self.runtime
            .commons()
            .accounts()
            .into_iter()
            .map(|(tenant, account)| (tenant, account.load()))
            .collect()
    }
}

/// Rounded for reading.
pub fn show_bytes(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or_default().min(4) {
        0 => format!("{bytes}B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1}{unit}", bytes as f64 / 1024_u64.pow(power) as f64)
        }
    }
}

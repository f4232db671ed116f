//! How much of each quota a tenant is using.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Quota;

use crate::{Accounts, Principal, Result, Right, Sites, records::Records, show_bytes};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QuotaView {
    pub name: String,
    /// One of `count`, `bytes`, `percent` and `per-second`.
    pub unit: String,
    pub used: u64,
    pub most: u64,
    /// Both figures in words, such as `12.0MiB of 1GiB`.
    pub shown: String,
    /// Whether each host counts by itself. If so, `used` is of the host that answered.
    pub per_host: bool,
}

pub struct QuotaReports {
    records: Arc<Records>,
    accounts: Arc<Accounts>,
    sites: Arc<Sites>,
}

impl QuotaReports {
    pub(crate) fn new(
        records: &Arc<Records>,
        accounts: &Arc<Accounts>,
        sites: &Arc<Sites>,
    ) -> Self {
        Self {
            records: records.clone(),
            accounts: accounts.clone(),
            sites: sites.clone(),
        }
    }

    pub async fn list(&self, who: &Principal, tenant: &str) -> Result<Vec<QuotaView>> {
        who.require(Right::View, Some(tenant), None)?;
        let allotment = self.records.ceiling(tenant)?.allotment()?;
        let load = self.accounts.get(tenant)?.load();
        let stored = self.records.store().counted_bytes(tenant).await?;
        let mut views = Vec::new();
        for &quota in Quota::ALL {
            let (used, unit) = match quota {
                Quota::Deployments => (self.sites.list(Some(tenant)).len() as u64, Unit::Count),
                Quota::Storage => (stored, Unit::Bytes),
                Quota::Cpu => (load.cpu, Unit::Percent),
                Quota::Memory => (load.memory, Unit::Bytes),
                Quota::Instances => (load.instances, Unit::Count),
                Quota::Connections => (load.connections, Unit::Count),
                Quota::RequestRate => (load.request_rate, Unit::PerSecond),
            };
            let most = allotment.show(quota);
            let (unit, shown) = match unit {
                Unit::Count => ("count", format!("{used} of {most}")),
                Unit::Bytes => ("bytes", format!("{} of {most}", show_bytes(used))),
                Unit::Percent => ("percent", format!("{used}% of {most}%")),
                Unit::PerSecond => ("per-second", format!("{used} of {most} a second")),
            };
            views.push(QuotaView {
                name: quota.name().into(),
                unit: unit.into(),
                used,
                most: allotment.get(quota),
                shown,
                per_host: quota.is_per_host(),
            });
        }
        Ok(views)
    }
}

enum Unit {
    Count,
    Bytes,
    Percent,
    PerSecond,
}

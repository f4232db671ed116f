//! Each tenant's account on this host, which is kept in line with its ceiling.

use std::sync::Arc;

use vivarium_policy::Quota;
use vivarium_quota::{Account, Counts, Load};
use vivarium_runtime::Runtime;

use crate::{Error, Result, records::Records};

/// What a deployment has used on this host since that started.
pub struct Total {
    pub tenant: String,
    pub deployment: String,
    pub counts: Counts,
}

/// The accounts of all tenants. No method checks anybody's right to them.
pub struct Accounts {
    runtime: Arc<Runtime>,
    records: Arc<Records>,
}

impl Accounts {
    pub(crate) fn new(runtime: &Arc<Runtime>, records: &Arc<Records>) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            records: records.clone(),
        })
    }

    pub fn get(&self, tenant: &str) -> Result<Arc<Account>> {
        let account = self.runtime.capacity().account(tenant);
        account.ok_or_else(|| Error::NotFound(format!("tenant `{tenant:.64}`")))
    }

    /// Every account, with its tenant's name.
    pub(crate) fn all(&self) -> Vec<(String, Arc<Account>)> {
        self.runtime.capacity().accounts()
    }

    pub fn totals(&self) -> Vec<Total> {
        let mut totals = Vec::new();
        for (tenant, account) in self.all() {
            for (deployment, counts) in account.counts() {
                totals.push(Total {
                    tenant: tenant.clone(),
                    deployment,
                    counts,
                });
            }
        }
        totals
    }

    /// What each tenant is using now. Asking also renews the rates in that.
    pub fn loads(&self) -> Vec<(String, Load)> {
        let accounts = self.all().into_iter();
        accounts
            .map(|(tenant, account)| (tenant, account.load()))
            .collect()
    }

    /// Refuses unless the tenant's quota has room for this many more bytes in the store.
    pub(crate) async fn require_storage(&self, tenant: &str, bytes: usize) -> Result<()> {
        let account = self.get(tenant)?;
        let stored = self.records.store().counted_bytes(tenant).await?;
        if stored + bytes as u64 > account.quota(Quota::Storage) {
            return Err(Error::Quota(account.refuse(Quota::Storage)));
        }
        Ok(())
    }

    /// Opens, changes or closes a tenant's account. This must come before its deployments follow.
    pub(super) fn follow(&self, tenant: &str) {
        let Ok(ceiling) = self.records.ceiling(tenant) else {
            self.runtime.capacity().close(tenant);
            return;
        };
        self.runtime
            .capacity()
            .allot(tenant, &ceiling.allotment().unwrap_or_default());
        if let Ok(account) = self.get(tenant) {
            self.records
                .store()
                .set_allowance(tenant, account.storage.clone());
        }
    }

    /// Follows every tenant that has an account or is declared, after the file has changed.
    pub(super) fn follow_declared(&self) {
        for (tenant, _) in self.all() {
            self.follow(&tenant);
        }
        for tenant in self.records.declared().tenants.keys() {
            self.follow(tenant);
        }
    }
}

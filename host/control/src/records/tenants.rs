//! Tenants, which only the operator makes, bounds and deletes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;
use vivarium_protocol::json;
use vivarium_runtime::Runtime;

use super::{Change, RecordKind, RecordSet, Records, Writer, precondition::etag_of};
use crate::{
    Ceiling, Declared, Error, Precondition, Principal, Result, Right, Sites, Usage,
    reconcile::cleaner::Cleaner,
};

/// The tenant of `vivarium run`, which may keep its state in the same store.
pub const LOCAL: &str = "local";

#[derive(Serialize, Deserialize)]
pub(crate) struct Tenant {
    ceiling: Ceiling,
    /// Whether the tenant's other records are gone, and its state is still to be purged.
    is_being_deleted: bool,
}

impl RecordKind for Tenant {
    const KIND: &str = "tenant";
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TenantView {
    pub name: String,
    pub ceiling: Ceiling,
    pub declared: bool,
    pub deployments: usize,
    /// The entity tag of the ceiling, for `If-Match`.
    pub etag: Option<String>,
}

pub struct Tenants {
    runtime: Arc<Runtime>,
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
    usage: Arc<Usage>,
    cleaner: Arc<Cleaner>,
}

impl Tenants {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        sites: &Arc<Sites>,
        usage: &Arc<Usage>,
        cleaner: &Arc<Cleaner>,
    ) -> Self {
        Self {
            runtime: runtime.clone(),
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
            usage: usage.clone(),
            cleaner: cleaner.clone(),
        }
    }

    /// Whether there is such a tenant. This checks nobody's right to know.
    pub fn exists(&self, name: &str) -> bool {
        self.records.ceiling(name).is_ok()
    }

    /// The tenants that `who` belongs to, which for the operator is all of them.
    pub fn list(&self, who: &Principal) -> Result<Vec<TenantView>> {
        let mut names = self.records.owners();
        names.extend(self.records.declared().tenants.keys().map(Name::to_string));
        names.sort();
        names.dedup();
        names
            .iter()
            .map(|name| self.get(who, name))
            .filter(|view| !matches!(view, Err(Error::Forbidden | Error::NotFound(_))))
            .collect()
    }

    pub fn get(&self, who: &Principal, name: &str) -> Result<TenantView> {
        who.require_some(Right::Know, name)?;
        let mut ceiling = self.records.ceiling(name)?;
        if !who.is_operator() {
            ceiling = ceiling.without_paths();
        }
        let mut sites = self.sites.list(Some(name));
        sites.retain(|site| who.may(Right::Know, Some(name), Some(&site.name)));
        Ok(TenantView {
            name: name.into(),
            // The tag follows from what is shown, so that nobody can test a guess at a path with
            // it.
            etag: Some(etag_of(&ceiling)),
            ceiling,
            declared: self.records.declared().tenants.contains_key(name),
            deployments: sites.len(),
        })
    }

    pub async fn create(
        &self,
        who: &Principal,
        name: &str,
        ceiling: Ceiling,
    ) -> Result<TenantView> {
        let tenant = self.checked(who, name, ceiling)?;
        let creating = self.writer.change(who, |change| {
            require_undeclared(change.declared, name)?;
            if change.get::<Tenant>(name, "")?.is_some() {
                return Err(Error::Exists(format!("the tenant `{name}`")));
            }
            if change.bytes(name) > 0 {
                return Err(Error::Invalid(format!(
                    "`{name}` was once declared, and its records remain: declare it again, or \
                     delete it first"
                )));
            }
            write(change, name, &tenant, "tenant.create")
        });
        creating.await?;
        self.get(who, name)
    }

    /// Replaces a ceiling. Running deployments lose at once whatever the new one lacks.
    pub async fn set_ceiling(
        &self,
        who: &Principal,
        name: &str,
        ceiling: Ceiling,
        expected: &Precondition,
    ) -> Result<TenantView> {
        let tenant = self.checked(who, name, ceiling)?;
        let updating = self.writer.change(who, |change| {
            require_undeclared(change.declared, name)?;
            change.ceiling(name)?;
            require_expected(change, name, expected)?;
            write(change, name, &tenant, "tenant.update")
        });
        updating.await?;
        self.get(who, name)
    }

    /// The record to write, if `who` may write it and its name and ceiling are sound.
    fn checked(&self, who: &Principal, name: &str, mut ceiling: Ceiling) -> Result<Tenant> {
        who.require(Right::Manage, None, None)?;
        name.parse::<Name>().map_err(Error::invalid)?;
        ceiling.check(&self.records.declared().private, &self.runtime)?;
        Ok(Tenant {
            ceiling,
            is_being_deleted: false,
        })
    }

    /// Deletes all that a tenant has, except its entries in the audit log.
    pub async fn delete(&self, who: &Principal, name: &str, expected: &Precondition) -> Result<()> {
        who.require(Right::Manage, None, None)?;
        let bill = self.usage.last_bill(name).await?;
        let deleting = self.writer.change(who, |change| {
            require_undeclared(change.declared, name)?;
            // The empty name would reach the installation's records. A tenant that was once
            // declared has records, though no `Tenant` among them.
            let keys = change.keys_of(name);
            if name.parse::<Name>().is_err() || keys.is_empty() {
                return Err(Error::NotFound(format!("tenant `{name}`")));
            }
            require_expected(change, name, expected)?;
            for key in keys {
                if key.kind != Tenant::KIND {
                    change.delete(key);
                }
            }
            change.audit(name, "", "tenant.delete", name, &bill);
            let going = Tenant {
                ceiling: Ceiling::default(),
                is_being_deleted: true,
            };
            change.set(name, "", &going)
        });
        deleting.await?;
        self.cleaner.purge_tenant(name).await
    }
}

/// The ceiling of a tenant, or an error if there is no such tenant.
pub(crate) fn ceiling_of(
    records: &RecordSet,
    declared: &Declared,
    tenant: &str,
) -> Result<Ceiling> {
    let stored = records.get::<Tenant>(tenant, "")?;
    match (declared.tenants.get(tenant), stored) {
        (Some(ceiling), _) => Ok(ceiling.clone()),
        (None, Some(stored)) if !stored.is_being_deleted => Ok(stored.ceiling),
        _ => Err(Error::NotFound(format!("tenant `{tenant}`"))),
    }
}

pub(crate) fn is_being_deleted(records: &RecordSet, tenant: &str) -> Result<bool> {
    let stored = records.get::<Tenant>(tenant, "")?;
    Ok(stored.is_some_and(|stored| stored.is_being_deleted))
}

fn write(change: &mut Change, name: &str, tenant: &Tenant, action: &str) -> Result<()> {
    // The paths are left out, since the tenant reads its own audit log.
    let detail = json::to_string(&tenant.ceiling.clone().without_paths());
    change.audit(name, "", action, name, detail);
    change.set(name, "", tenant)
}

/// Refuses unless the tenant's ceiling is as the operator expects.
fn require_expected(change: &Change, tenant: &str, expected: &Precondition) -> Result<()> {
    let tags: Vec<_> = change.ceiling(tenant).iter().map(etag_of).collect();
    expected.require(&format!("the ceiling of `{tenant:.64}`"), &tags)
}

fn require_undeclared(declared: &Declared, tenant: &str) -> Result<()> {
    if declared.tenants.contains_key(tenant) {
        return Err(Error::Declared(format!("the tenant `{tenant}`")));
    }
    if tenant == LOCAL {
        return Err(Error::Invalid(format!(
            "the name `{LOCAL}` is kept for `vivarium run`, and for vivarium.toml"
        )));
    }
    Ok(())
}

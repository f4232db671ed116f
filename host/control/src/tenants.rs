//! Tenants, which only the operator makes, bounds and deletes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;

use crate::{
    Ceiling, Control, Declared, Error, Precondition, Principal, Result, Right,
    precondition::etag_of,
    registry::{Kind, Registry},
};

/// The tenant of `vivarium run`, which may keep its state in the same store.
pub const LOCAL: &str = "local";

#[derive(Serialize, Deserialize)]
pub(crate) struct Tenant {
    ceiling: Ceiling,
    /// Its other records are gone, and its state is going.
    is_being_deleted: bool,
}

impl Kind for Tenant {
    const KIND: &str = "tenant";
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TenantView {
    pub name: String,
    pub ceiling: Ceiling,
    pub declared: bool,
    pub deployments: usize,
    /// The ceiling's, for `If-Match`.
    pub etag: Option<String>,
}

pub(crate) fn ceiling(registry: &Registry, declared: &Declared, tenant: &str) -> Result<Ceiling> {
    let stored = registry
        .get::<Tenant>(tenant, "")?
        .filter(|stored| !stored.is_being_deleted);
    let ceiling = declared
        .tenants
        .get(tenant)
        .cloned()
        .or(stored.map(|stored| stored.ceiling));
    ceiling.ok_or_else(|| Error::NotFound(format!("tenant `{tenant}`")))
}

/// Refuses unless the tenant's ceiling is as the operator expects.
fn expect(
    registry: &Registry,
    declared: &Declared,
    tenant: &str,
    expected: &Precondition,
) -> Result<()> {
    let tags = Vec::from_iter(
        ceiling(registry, declared, tenant)
            .ok()
            .as_ref()
            .map(etag_of),
    );
    expected.require(&format!("the ceiling of `{tenant:.64}`"), &tags)
}

fn require_undeclared(declared: &Declared, tenant: &str) -> Result<()> {
    match declared.tenants.contains_key(tenant) {
        true => Err(Error::Declared(format!("the tenant `{tenant}`"))),
        false if tenant == LOCAL => Err(Error::Invalid(format!(
            "the name `{LOCAL}` is kept for `vivarium run`, and for vivarium.toml"
        ))),
        false => Ok(()),
    }
}

impl Control {
    /// Those that `who` belongs to: all of them, for the operator.
    pub fn tenants(&self, who: &Principal) -> Result<Vec<TenantView>> {
        let mut names: Vec<String> = self.registry.read().owners().map(String::from).collect();
        names.extend(self.declared().tenants.keys().map(Name::to_string));
        names.sort();
        names.dedup();
        let views = names.iter().map(|name| self.tenant(who, name));
        views
            .filter(|view| !matches!(view, Err(Error::Forbidden | Error::NotFound(_))))
            .collect()
    }

    pub fn tenant(&self, who: &Principal, name: &str) -> Result<TenantView> {
        who.require_some(Right::Know, name)?;
        let ceiling = self.ceiling(name)?;
        // The tag follows from what is shown, so that nobody can test a guess at a path against it.
        let ceiling = if who.is_operator() {
            ceiling
        } else {
            ceiling.without_paths()
        };
        let sites = self.sites(Some(name));
        Ok(TenantView {
            name: name.into(),
            etag: Some(etag_of(&ceiling)),
            ceiling,
            declared: self.declared().tenants.contains_key(name),
            deployments: sites
                .iter()
                .filter(|site| who.may(Right::Know, Some(name), Some(&site.name)))
                .count(),
        })
    }

    pub async fn create_tenant(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        ceiling: Ceiling,
    ) -> Result<TenantView> {
        self.write_tenant(who, name, ceiling, true, &Precondition::None)
            .await
    }

    /// Running deployments lose at once whatever the new ceiling lacks.
    pub async fn set_ceiling(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        ceiling: Ceiling,
        expected: &Precondition,
    ) -> Result<TenantView> {
        self.write_tenant(who, name, ceiling, false, expected).await
    }

    async fn write_tenant(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        ceiling: Ceiling,
        is_new: bool,
        expected: &Precondition,
    ) -> Result<TenantView> {
        who.require(Right::Manage, None, None)?;
        name.parse::<Name>().map_err(Error::invalid)?;
        let tenant = Tenant {
            ceiling: self.check_ceiling(ceiling, &self.declared().private)?,
            is_being_deleted: false,
        };
        self.change(who, |change| {
            require_undeclared(change.declared, name)?;
            if !is_new {
                self::ceiling(change, change.declared, name)?;
                expect(change, change.declared, name, expected)?;
            } else if change.get::<Tenant>(name, "")?.is_some() {
                return Err(Error::Exists(format!("the tenant `{name}`")));
            } else if change.bytes(name) > 0 {
                let how = "declare it again, or delete it first";
                return Err(Error::Invalid(format!(
                    "`{name}` was once declared, and its records remain: {how}"
                )));
            }
            let action = if is_new {
                "tenant.create"
            } else {
                "tenant.update"
            };
            // The tenant reads its own audit log.
            let detail =
                vivarium_protocol::json::to_string(&tenant.ceiling.clone().without_paths());
            change.audit(name, "", action, name, detail);
            change.set(name, "", &tenant)
        })
        .await?;
        self.tenant(who, name)
    }

    /// Deletes all that it has, except its entries in the audit log.
    pub async fn delete_tenant(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        expected: &Precondition,
    ) -> Result<()> {
        who.require(Right::Manage, None, None)?;
        let bill = self.last_bill(name).await?;
        self.change(who, |change| {
            require_undeclared(change.declared, name)?;
            // A tenant that was once declared has records, but none of its own.
            let keys = name
                .parse::<Name>()
                .map(|name| change.keys_of(&name))
                .unwrap_or_default();
            if keys.is_empty() {
                return Err(Error::NotFound(format!("tenant `{name}`")));
            }
            expect(change, change.declared, name, expected)?;
            keys.into_iter()
                .filter(|key| key.kind != Tenant::KIND)
                .for_each(|key| change.delete(key));
            change.audit(name, "", "tenant.delete", name, &bill);
            change.set(
                name,
                "",
                &Tenant {
                    ceiling: Ceiling::default(),
                    is_being_deleted: true,
                },
            )
        })
        .await?;
        self.finish_deletion(name).await
    }

    /// Takes up what a crash interrupted.
    pub(crate) async fn finish_deletions(self: &Arc<Self>) -> Result<()> {
        let owners: Vec<String> = self.registry.read().owners().map(String::from).collect();
        for name in owners {
            let is_going = || {
                self.registry
                    .read()
                    .get::<Tenant>(&name, "")
                    .map(|t| t.is_some_and(|t| t.is_being_deleted))
            };
            // Another host may have finished it, and the name may have been given out again.
            if is_going()? && self.catch_up().await.and_then(|()| is_going())? {
                self.finish_deletion(&name).await?;
            }
        }
        Ok(())
    }

    async fn finish_deletion(self: &Arc<Self>, name: &str) -> Result<()> {
        self.store().purge(name, None).await?;
        self.delete_compiled(name)?;
        self.store().scrub().await?;
        self.change(&Principal::host(), |change| {
            if change
                .get::<Tenant>(name, "")?
                .is_some_and(|tenant| tenant.is_being_deleted)
            {
                change.delete(Tenant::key(name, ""));
                change.audit(name, "", "tenant.purge", name, "");
            }
            Ok(())
        })
        .await
    }
}

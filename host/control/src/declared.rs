//! What the operator's file declares. It is not stored: it lies over the records, and only the file
//! changes it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use vivarium_package::Plugin;
use vivarium_policy::{Name, Policy};
use vivarium_protocol::Digest;

use crate::{Ceiling, Control, Error, Isolate, Result, Role, Rules, plan::Plan};

#[derive(Default)]
pub struct Declared {
    pub rules: Rules,
    /// Has every tenant that the other members name.
    pub tenants: BTreeMap<Name, Ceiling>,
    /// By tenant, then by name.
    pub deployments: BTreeMap<Name, BTreeMap<Name, DeclaredDeployment>>,
    pub tokens: Vec<DeclaredToken>,
    pub oauth: Option<crate::oauth::OAuth>,
    /// The real paths of the operator's own files, which no tenant's folder may hold.
    pub private: Vec<PathBuf>,
}

/// The operator wrote it, so no ceiling applies.
pub struct DeclaredDeployment {
    pub plugin: Arc<Plugin>,
    /// The digest of the artifact that it came from.
    pub artifact: Option<String>,
    pub policy: Policy,
    pub secrets: BTreeMap<Name, String>,
    pub isolate: Isolate,
}

#[derive(Clone, PartialEq)]
pub struct DeclaredToken {
    /// None for one of the operator's.
    pub tenant: Option<Name>,
    pub name: Name,
    pub deployment: Option<Name>,
    pub role: Role,
    pub hash: Digest,
}

impl Declared {
    /// One of its deployments, to be started with no control plane.
    pub fn spec(&self, tenant: &str, name: &str) -> Result<Option<vivarium_runtime::Spec>> {
        let Some((tenant, named)) = self.deployments.get_key_value(tenant) else {
            return Ok(None);
        };
        let Some((name, declared)) = named.get_key_value(name) else {
            return Ok(None);
        };
        Plan::declared(name, declared, BTreeMap::new())
            .spec((tenant, name), &(declared.plugin.clone(), None), "")
            .map(Some)
    }

    pub(crate) fn deployment(&self, tenant: &str, name: &str) -> Option<&DeclaredDeployment> {
        self.deployments.get(tenant)?.get(name)
    }

    pub(crate) fn has_token(&self, tenant: Option<&str>, name: &str) -> bool {
        self.tokens
            .iter()
            .any(|token| token.tenant.as_deref() == tenant && *token.name == *name)
    }

    fn places(&self) -> impl Iterator<Item = (Name, Name)> {
        self.deployments
            .iter()
            .flat_map(|(tenant, named)| named.keys().map(|name| (tenant.clone(), name.clone())))
    }
}

impl Control {
    /// Replaces what was declared. A deployment that is no longer declared stops, and keeps its
    /// state.
    pub async fn declare(self: &Arc<Self>, mut declared: Declared) -> Result<()> {
        declared.rules.tidy()?;
        for (name, ceiling) in &mut declared.tenants {
            let checked = self.check_ceiling(ceiling.clone(), &declared.private);
            *ceiling =
                checked.map_err(|cause| Error::Invalid(format!("[tenants.{name}]: {cause}")))?;
        }
        for deployment in declared.deployments.values().flat_map(BTreeMap::values) {
            self.runtime
                .check_folders(&deployment.policy.folders)
                .map_err(Error::invalid)?;
        }
        self.declare_oauth(declared.oauth.as_ref())?;
        self.credentials.write().declare(&declared.tokens);
        let mut places: Vec<_> = declared.places().collect();
        *self.declared.write() = Arc::new(declared);
        self.follow_declared_quotas();
        places.extend(
            self.sites(None)
                .iter()
                .map(|site| (site.tenant.clone(), site.name.clone())),
        );
        let sites: Vec<_> = places
            .into_iter()
            .map(|(tenant, name)| self.revisit(tenant, name))
            .collect();
        for site in sites {
            site.settled().await;
        }
        Ok(())
    }
}

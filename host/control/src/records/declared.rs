//! What the operator's file declares. It is not stored: it lies over the records, and only the file
//! changes it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use vivarium_package::Plugin;
use vivarium_policy::{Name, Policy};
use vivarium_protocol::Digest;

use vivarium_runtime::{CallbackSpec, Runtime, Spec};

use super::plugins::files::LoadedPlugin;
use crate::{Ceiling, Error, Isolate, Result, Role, Rules, reconcile::plan::Plan};

#[derive(Default)]
pub struct Declared {
    pub rules: Rules,
    /// The ceiling of every tenant that the other members name.
    pub tenants: BTreeMap<Name, Ceiling>,
    /// The deployments by tenant, then by name.
    pub deployments: BTreeMap<Name, BTreeMap<Name, DeclaredDeployment>>,
    pub tokens: Vec<DeclaredToken>,
    pub oauth: Option<crate::oauth::OAuth>,
    /// The real paths of the operator's own files, which no tenant's folder may hold.
    pub private: Vec<PathBuf>,
}

/// A deployment in the operator's file, to which no ceiling applies.
pub struct DeclaredDeployment {
    pub plugin: Arc<Plugin>,
    /// The digest of the artifact that it came from.
    pub artifact: Option<String>,
    pub policy: Policy,
    pub secrets: BTreeMap<Name, String>,
    pub isolate: Isolate,
    pub callbacks: CallbackSpec,
}

#[derive(Clone, PartialEq)]
pub struct DeclaredToken {
    /// The token's tenant, or None if the token is the operator's.
    pub tenant: Option<Name>,
    pub name: Name,
    pub deployment: Option<Name>,
    pub role: Role,
    pub hash: Digest,
}

impl Declared {
    /// The spec of a declared deployment, to be started with no control plane.
    pub fn spec(&self, tenant: &str, name: &str) -> Result<Option<Spec>> {
        let Some((tenant, named)) = self.deployments.get_key_value(tenant) else {
            return Ok(None);
        };
        let Some((name, declared)) = named.get_key_value(name) else {
            return Ok(None);
        };
        let plugin = LoadedPlugin {
            plugin: declared.plugin.clone(),
            file: None,
        };
        let plan = Plan::declared(name, declared, BTreeMap::new());
        plan.spec(tenant, name, &plugin, "", BTreeMap::new())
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

    /// The tenant and the name of each deployment.
    pub(crate) fn deployment_names(&self) -> impl Iterator<Item = (Name, Name)> {
        self.deployments
            .iter()
            .flat_map(|(tenant, named)| named.keys().map(|name| (tenant.clone(), name.clone())))
    }

    /// Refuses what this host cannot allow, and gives the ceilings' folders their real paths.
    pub(crate) fn check(&mut self, runtime: &Runtime) -> Result<()> {
        self.rules.normalise()?;
        for (name, ceiling) in &mut self.tenants {
            ceiling
                .check(&self.private, runtime)
                .map_err(|cause| Error::Invalid(format!("[tenants.{name}]: {cause}")))?;
        }
        for deployment in self.deployments.values().flat_map(BTreeMap::values) {
            runtime
                .check_folders(&deployment.policy.folders)
                .map_err(Error::invalid)?;
        }
        Ok(())
    }
}

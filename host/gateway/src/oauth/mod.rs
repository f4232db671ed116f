//! The host as an OAuth resource server: its metadata, its challenges, and the console's way to the
//! provider.

mod challenge;
mod metadata;

use std::sync::Arc;

pub(crate) use challenge::explain;
pub(crate) use metadata::routes;
use vivarium_control::{
    Error,
    oauth::{Place, Provider, SignIn},
};

use crate::{Failure, Shared};

/// Returns the tenant and the deployment that a path names, for an agent or in the admin API.
pub(crate) fn resource_of(path: &str) -> Place<'_> {
    match path.split('/').skip(1).take(5).collect::<Vec<_>>()[..] {
        ["t", tenant, name, ..] | ["api", "tenants", tenant, "deployments", name] => {
            (Some(tenant), Some(name))
        }
        ["t", tenant] | ["api", "tenants", tenant, ..] => (Some(tenant), None),
        _ => (None, None),
    }
}

impl Shared {
    pub fn offers_sign_in(&self) -> bool {
        self.control
            .provider()
            .is_some_and(|provider| provider.settings.client_id.is_some())
    }

    pub async fn begin_sign_in(&self) -> Result<SignIn, Failure> {
        Ok(self
            .provider()?
            .begin_sign_in(&self.origins.advertised)
            .await?)
    }

    /// Gives a token that [`Shared::identify`] accepts.
    pub async fn finish_sign_in(
        &self,
        query: &str,
        pending: Option<&str>,
    ) -> Result<String, Failure> {
        Ok(self
            .provider()?
            .finish_sign_in(&self.origins.advertised, query, pending)
            .await?)
    }

    fn provider(&self) -> Result<Arc<Provider>, Error> {
        self.control
            .provider()
            .ok_or_else(|| Error::NotFound("OAuth provider for this host".into()))
    }
}

//! Who may fetch a deployment's blobs: its agents, and the receiver of its delivery.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use vivarium_runtime::Deployment;

use crate::{
    auth::{Admitted, Endpoint, bearer, tenant_and_name},
    charge::charge_agent,
    listener::Shared,
    refusal::Refusal,
};

/// Proof that the request's token opens the blobs of the deployment in its path.
pub(crate) struct BlobAccess(pub Arc<Deployment>);

impl FromRequestParts<Arc<Shared>> for BlobAccess {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        if let Some(deployment) = of_receiver(parts, shared) {
            shared.origins.check(&parts.headers)?;
            if shared.control.is_managed() {
                charge_agent(parts, deployment.account(), &shared.sessions).await?;
            }
            return Ok(Self(deployment));
        }
        match Admitted::from_request_parts(parts, shared).await?.endpoint {
            Endpoint::Deployment(deployment) => Ok(Self(deployment)),
            Endpoint::Tenant(_) => Err(Refusal::unauthorized()),
        }
    }
}

/// The deployment in the path, if the request has the token that comes with its deliveries.
fn of_receiver(parts: &Parts, shared: &Shared) -> Option<Arc<Deployment>> {
    let token = bearer(&parts.headers)?;
    let (tenant, name) = tenant_and_name(&parts.uri);
    let deployment = shared.control.sites.get(tenant, name)?.running()?;
    deployment
        .callbacks
        .opens_blobs(token)
        .then_some(deployment)
}

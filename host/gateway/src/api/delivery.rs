use axum::{Json, extract::Path, http::StatusCode};
use utoipa_axum::routes;
use vivarium_control::{Deliver, DeliveryView};

use super::{
    deployments::AtDeployment,
    request::{Authenticated, Failure, JsonBody, Reply},
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(set_delivery, remove_delivery))
}

/// Has a deployment's events sent to a URL as signed POSTs, or changes that. The backlog is kept.
/// The deployment's own `delivery` shows how it is going.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}/delivery", tag = "deployments", params(AtDeployment),
    request_body = Deliver, responses((status = OK, body = DeliveryView))
)]
async fn set_delivery(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    JsonBody(deliver): JsonBody<Deliver>,
) -> Reply<DeliveryView> {
    let setting = control.deliveries.set(&who, &at.tenant, &at.name, &deliver);
    Ok(Json(setting.await?))
}

/// Stops sending a deployment's events to its URL, and drops the backlog.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}/delivery", tag = "deployments", params(AtDeployment),
    responses((status = NO_CONTENT))
)]
async fn remove_delivery(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
) -> Result<StatusCode, Failure> {
    control
        .deliveries
        .remove(&who, &at.tenant, &at.name)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use vivarium_control::SecretView;

use super::{
    deployments::AtDeployment,
    request::{Authenticated, Failure, JsonBody, Reply},
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_secrets))
        .routes(routes!(set_secret, delete_secret))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct AtSecret {
    tenant: String,
    name: String,
    secret: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CallerQuery {
    /// An identity, for a secret of its own under `isolate = "caller"`.
    caller: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Secret {
    value: String,
}

/// The names of a deployment's secrets. No call gives a value back.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/deployments/{name}/secrets", tag = "secrets", params(AtDeployment),
    responses((status = OK, body = [SecretView]))
)]
async fn list_secrets(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
) -> Reply<Vec<SecretView>> {
    Ok(Json(control.secrets.list(&who, &at.tenant, &at.name)?))
}

/// Sets a secret.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}/secrets/{secret}", tag = "secrets", params(AtSecret, CallerQuery),
    request_body = Secret, responses((status = NO_CONTENT))
)]
async fn set_secret(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtSecret>,
    Query(CallerQuery { caller }): Query<CallerQuery>,
    JsonBody(Secret { value }): JsonBody<Secret>,
) -> Result<StatusCode, Failure> {
    control
        .secrets
        .set(
            &who,
            &at.tenant,
            &at.name,
            &at.secret,
            caller.as_deref(),
            &value,
        )
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a secret.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}/secrets/{secret}", tag = "secrets", params(AtSecret, CallerQuery),
    responses((status = NO_CONTENT))
)]
async fn delete_secret(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtSecret>,
    Query(CallerQuery { caller }): Query<CallerQuery>,
) -> Result<StatusCode, Failure> {
    control
        .secrets
        .delete(&who, &at.tenant, &at.name, &at.secret, caller.as_deref())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

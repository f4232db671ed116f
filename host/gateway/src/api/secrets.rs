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
    request::{Asker, Failure, Reply, Sent},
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
struct Whose {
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
) -> Reply<Vec<SecretView>> {
    Ok(Json(control.secrets(&who, &at.tenant, &at.name)?))
}

/// Sets a secret.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}/secrets/{secret}", tag = "secrets", params(AtSecret, Whose),
    request_body = Secret, responses((status = NO_CONTENT))
)]
async fn set_secret(
    Asker { who, control }: Asker,
    Path(at): Path<AtSecret>,
    Query(Whose { caller }): Query<Whose>,
    Sent(Secret { value }): Sent<Secret>,
) -> Result<StatusCode, Failure> {
    control
        .set_secret(
            &who,
            (&at.tenant, &at.name),
            &at.secret,
            caller.as_deref(),
            Some(&value),
        )
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a secret.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}/secrets/{secret}", tag = "secrets", params(AtSecret, Whose),
    responses((status = NO_CONTENT))
)]
async fn delete_secret(
    Asker { who, control }: Asker,
    Path(at): Path<AtSecret>,
    Query(Whose { caller }): Query<Whose>,
) -> Result<StatusCode, Failure> {
    control
        .set_secret(
            &who,
            (&at.tenant, &at.name),
            &at.secret,
            caller.as_deref(),
            None,
        )
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

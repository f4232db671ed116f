use axum::{Json, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use vivarium_control::{Role, Rules};

use super::{
    conditions::{Expected, TaggedReply},
    request::{Authenticated, Failure, JsonBody},
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(me))
        .routes(routes!(rules, set_rules))
        .routes(routes!(rotate_key))
}

#[derive(Serialize, ToSchema)]
struct Me {
    identity: String,
    /// The token's tenant. An operator's token has none.
    tenant: Option<String>,
    deployment: Option<String>,
    role: Role,
}

/// Who the token stands for.
#[utoipa::path(get, path = "/api/me", tag = "installation", responses((status = OK, body = Me)))]
async fn me(Authenticated { who, .. }: Authenticated) -> Json<Me> {
    let [tenant, deployment] =
        [&who.tenant, &who.deployment].map(|name| name.as_deref().map(String::from));
    Json(Me {
        identity: who.identity.clone(),
        tenant,
        deployment,
        role: who.role,
    })
}

/// The registries, signers and blocked digests that are in force.
#[utoipa::path(get, path = "/api/rules", tag = "installation", responses((status = OK, body = Rules)))]
async fn rules(Authenticated { who, control }: Authenticated) -> TaggedReply<Rules> {
    Ok(control.rules.get(&who)?.into())
}

/// Replaces the rules. A block stops its deployments at once.
#[utoipa::path(
    put, path = "/api/rules", tag = "installation", params(Expected),
    request_body = Rules, responses((status = OK, body = Rules))
)]
async fn set_rules(
    Authenticated { who, control }: Authenticated,
    Expected(expected): Expected,
    JsonBody(rules): JsonBody<Rules>,
) -> TaggedReply<Rules> {
    Ok(control.rules.set(&who, rules, &expected).await?.into())
}

/// Adds a new key to the key file, and seals every secret under it.
#[utoipa::path(post, path = "/api/key/rotate", tag = "installation", responses((status = NO_CONTENT)))]
async fn rotate_key(Authenticated { who, control }: Authenticated) -> Result<StatusCode, Failure> {
    control.keys.rotate(&who).await?;
    Ok(StatusCode::NO_CONTENT)
}

use axum::{Json, extract::Path, http::StatusCode};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use vivarium_control::{Ceiling, TenantView};

use super::{
    conditions::{Expected, TaggedReply},
    request::{Authenticated, Failure, JsonBody, Reply},
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tenants, create_tenant))
        .routes(routes!(get_tenant, delete_tenant))
        .routes(routes!(set_ceiling))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct InTenant {
    pub tenant: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTenant {
    name: String,
    #[serde(default)]
    ceiling: Ceiling,
}

/// The tenants that the token belongs to: all of them, for the operator's.
#[utoipa::path(get, path = "/api/tenants", tag = "tenants", responses((status = OK, body = [TenantView])))]
async fn list_tenants(Authenticated { who, control }: Authenticated) -> Reply<Vec<TenantView>> {
    Ok(Json(control.tenants.list(&who)?))
}

/// Makes a tenant.
#[utoipa::path(post, path = "/api/tenants", tag = "tenants", request_body = NewTenant, responses((status = OK, body = TenantView)))]
async fn create_tenant(
    Authenticated { who, control }: Authenticated,
    JsonBody(new): JsonBody<NewTenant>,
) -> TaggedReply<TenantView> {
    Ok(control
        .tenants
        .create(&who, &new.name, new.ceiling)
        .await?
        .into())
}

/// One tenant, with its ceiling.
#[utoipa::path(get, path = "/api/tenants/{tenant}", tag = "tenants", params(InTenant), responses((status = OK, body = TenantView)))]
async fn get_tenant(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
) -> TaggedReply<TenantView> {
    Ok(control.tenants.get(&who, &at.tenant)?.into())
}

/// Replaces a tenant's ceiling. Its deployments lose at once whatever the new one lacks.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/ceiling", tag = "tenants", params(InTenant, Expected),
    request_body = Ceiling, responses((status = OK, body = TenantView))
)]
async fn set_ceiling(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
    Expected(expected): Expected,
    JsonBody(ceiling): JsonBody<Ceiling>,
) -> TaggedReply<TenantView> {
    Ok(control
        .tenants
        .set_ceiling(&who, &at.tenant, ceiling, &expected)
        .await?
        .into())
}

/// Deletes a tenant and all that it has, except its entries in the audit log.
#[utoipa::path(delete, path = "/api/tenants/{tenant}", tag = "tenants", params(InTenant, Expected), responses((status = NO_CONTENT)))]
async fn delete_tenant(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
    Expected(expected): Expected,
) -> Result<StatusCode, Failure> {
    control.tenants.delete(&who, &at.tenant, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

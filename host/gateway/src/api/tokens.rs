//! A tenant's tokens, and at `/api/tokens` the operator's.

use axum::{Json, extract::Path, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use vivarium_control::{NewToken, TokenView};

use super::{
    request::{Authenticated, Failure, JsonBody, Reply},
    tenants::InTenant,
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(rotate_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_operator_tokens, create_operator_token))
        .routes(routes!(rotate_operator_token))
        .routes(routes!(revoke_operator_token))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct AtToken {
    tenant: String,
    token: String,
}

/// A tenant's tokens, without their text.
#[utoipa::path(get, path = "/api/tenants/{tenant}/tokens", tag = "tokens", params(InTenant), responses((status = OK, body = [TokenView])))]
async fn list_tokens(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
) -> Reply<Vec<TokenView>> {
    Ok(Json(control.tokens.list(&who, Some(&at.tenant))?))
}

/// Makes a token. This is the only time that its text is shown.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/tokens", tag = "tokens", params(InTenant),
    request_body = NewToken, responses((status = OK, body = TokenView))
)]
async fn create_token(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
    JsonBody(new): JsonBody<NewToken>,
) -> Reply<TokenView> {
    Ok(Json(
        control.tokens.create(&who, Some(&at.tenant), new).await?,
    ))
}

/// Gives a token new text and closes its sessions. It keeps its event cursors.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/tokens/{token}/rotate", tag = "tokens", params(AtToken),
    responses((status = OK, body = TokenView))
)]
async fn rotate_token(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtToken>,
) -> Reply<TokenView> {
    Ok(Json(
        control
            .tokens
            .rotate(&who, Some(&at.tenant), &at.token)
            .await?,
    ))
}

/// Deletes a token and closes its sessions.
#[utoipa::path(delete, path = "/api/tenants/{tenant}/tokens/{token}", tag = "tokens", params(AtToken), responses((status = NO_CONTENT)))]
async fn revoke_token(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtToken>,
) -> Result<StatusCode, Failure> {
    control
        .tokens
        .revoke(&who, Some(&at.tenant), &at.token)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The operator's tokens, whose roles hold in every tenant.
#[utoipa::path(get, path = "/api/tokens", tag = "tokens", responses((status = OK, body = [TokenView])))]
async fn list_operator_tokens(
    Authenticated { who, control }: Authenticated,
) -> Reply<Vec<TokenView>> {
    Ok(Json(control.tokens.list(&who, None)?))
}

/// Makes a token for the operator.
#[utoipa::path(post, path = "/api/tokens", tag = "tokens", request_body = NewToken, responses((status = OK, body = TokenView)))]
async fn create_operator_token(
    Authenticated { who, control }: Authenticated,
    JsonBody(new): JsonBody<NewToken>,
) -> Reply<TokenView> {
    Ok(Json(control.tokens.create(&who, None, new).await?))
}

/// Gives one of the operator's tokens new text.
#[utoipa::path(
    post, path = "/api/tokens/{token}/rotate", tag = "tokens", params(("token" = String, Path)),
    responses((status = OK, body = TokenView))
)]
async fn rotate_operator_token(
    Authenticated { who, control }: Authenticated,
    Path(token): Path<String>,
) -> Reply<TokenView> {
    Ok(Json(control.tokens.rotate(&who, None, &token).await?))
}

/// Deletes one of the operator's tokens.
#[utoipa::path(delete, path = "/api/tokens/{token}", tag = "tokens", params(("token" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_operator_token(
    Authenticated { who, control }: Authenticated,
    Path(token): Path<String>,
) -> Result<StatusCode, Failure> {
    control.tokens.revoke(&who, None, &token).await?;
    Ok(StatusCode::NO_CONTENT)
}

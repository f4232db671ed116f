//! A deployment's webhooks, and the tokens of those that have no signature.

use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use vivarium_control::{WebhookOwner, WebhookView};

use super::{
    deployments::AtDeployment,
    request::{Authenticated, Failure, Reply},
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(rotate_webhook_token, revoke_webhook_token))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct AtWebhook {
    tenant: String,
    name: String,
    hook: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CallerQuery {
    /// An identity, for its own webhooks under `isolate = "caller"`.
    caller: Option<String>,
}

impl CallerQuery {
    fn at<'a>(&'a self, tenant: &'a str, deployment: &'a str) -> WebhookOwner<'a> {
        WebhookOwner {
            tenant,
            deployment,
            caller: self.caller.as_deref(),
        }
    }
}

/// A deployment's webhooks, without their tokens.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/deployments/{name}/webhooks", tag = "webhooks", params(AtDeployment, CallerQuery),
    responses((status = OK, body = [WebhookView]))
)]
async fn list_webhooks(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Query(query): Query<CallerQuery>,
) -> Reply<Vec<WebhookView>> {
    Ok(Json(
        control
            .webhooks
            .list(&who, query.at(&at.tenant, &at.name))?,
    ))
}

/// Gives an unsigned webhook a token that opens only it, in place of any other. Its text is shown
/// only this once.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token", tag = "webhooks",
    params(AtWebhook, CallerQuery), responses((status = OK, body = WebhookView))
)]
async fn rotate_webhook_token(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtWebhook>,
    Query(query): Query<CallerQuery>,
) -> Reply<WebhookView> {
    Ok(Json(
        control
            .webhooks
            .rotate_token(&who, query.at(&at.tenant, &at.name), &at.hook)
            .await?,
    ))
}

/// Deletes a webhook's token.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token", tag = "webhooks",
    params(AtWebhook, CallerQuery), responses((status = NO_CONTENT))
)]
async fn revoke_webhook_token(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtWebhook>,
    Query(query): Query<CallerQuery>,
) -> Result<StatusCode, Failure> {
    control
        .webhooks
        .revoke_token(&who, query.at(&at.tenant, &at.name), &at.hook)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

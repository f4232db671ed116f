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
    request::{Asker, Failure, Reply},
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
struct Whose {
    /// An identity, for its own webhooks under `isolate = "caller"`.
    caller: Option<String>,
}

impl Whose {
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
    get, path = "/api/tenants/{tenant}/deployments/{name}/webhooks", tag = "webhooks", params(AtDeployment, Whose),
    responses((status = OK, body = [WebhookView]))
)]
async fn list_webhooks(
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Query(whose): Query<Whose>,
) -> Reply<Vec<WebhookView>> {
    Ok(Json(
        control.webhooks(&who, whose.at(&at.tenant, &at.name))?,
    ))
}

/// Gives an unsigned webhook a token that opens only it, in place of any other. Its text is shown
/// only this once.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token", tag = "webhooks",
    params(AtWebhook, Whose), responses((status = OK, body = WebhookView))
)]
async fn rotate_webhook_token(
    Asker { who, control }: Asker,
    Path(at): Path<AtWebhook>,
    Query(whose): Query<Whose>,
) -> Reply<WebhookView> {
    Ok(Json(
        control
            .rotate_webhook_token(&who, whose.at(&at.tenant, &at.name), &at.hook)
            .await?,
    ))
}

/// Deletes a webhook's token.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token", tag = "webhooks",
    params(AtWebhook, Whose), responses((status = NO_CONTENT))
)]
async fn revoke_webhook_token(
    Asker { who, control }: Asker,
    Path(at): Path<AtWebhook>,
    Query(whose): Query<Whose>,
) -> Result<StatusCode, Failure> {
    control
        .revoke_webhook_token(&who, whose.at(&at.tenant, &at.name), &at.hook)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

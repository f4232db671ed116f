use axum::{
    Json,
    body::Body,
    extract::{Path, Query},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use vivarium_control::{Deploy, DeploymentView, Error, MAX_PLUGIN_BYTES, Right, show_digest};

use super::{
    conditions::{Expected, TaggedReply},
    request::{Authenticated, Failure, JsonBody, Reply, read},
    tenants::InTenant,
};
use crate::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(upload_plugin))
        .routes(routes!(list_deployments))
        .routes(routes!(get_deployment, deploy, remove_deployment))
        .routes(routes!(approve))
        .routes(routes!(reject))
        .routes(routes!(roll_back))
        .routes(routes!(pin))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct AtDeployment {
    pub tenant: String,
    pub name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Label {
    /// Names a component that has no manifest.
    label: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Uploaded {
    digest: String,
    name: String,
    version: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// The digest of the deployment's `pending`, which for an upgrade names its plugin together
    /// with its policy.
    digest: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Pin {
    /// The machine, as its hosts' `--machine` names it.
    machine: String,
}

/// Takes a plugin file, to be deployed by its digest within an hour.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/plugins", tag = "deployments", params(InTenant, Label),
    request_body(content_type = "application/wasm"), responses((status = OK, body = Uploaded))
)]
async fn upload_plugin(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
    Query(Label { label }): Query<Label>,
    body: Body,
) -> Reply<Uploaded> {
    who.require_some(Right::Manage, &at.tenant)?;
    let account = control.accounts.get(&at.tenant)?;
    let size = axum::body::HttpBody::size_hint(&body).upper();
    let turn = account
        .turn_to_upload(size.unwrap_or(u64::MAX).min(MAX_PLUGIN_BYTES))
        .await;
    let bytes = turn
        .receive(read(body, MAX_PLUGIN_BYTES as usize))
        .await
        .map_err(Error::from)??;
    let plugin = control
        .plugins
        .upload(&who, &at.tenant, bytes.into(), &label.unwrap_or_default())
        .await?;
    let name = plugin.manifest.name.to_string();
    let version = plugin.manifest.version.to_string();
    Ok(Json(Uploaded {
        digest: show_digest(&plugin.digest),
        name,
        version,
    }))
}

/// A tenant's deployments.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/deployments", tag = "deployments", params(InTenant),
    responses((status = OK, body = [DeploymentView]))
)]
async fn list_deployments(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
) -> Reply<Vec<DeploymentView>> {
    Ok(Json(control.deployments.list(&who, &at.tenant).await?))
}

/// One deployment, with its health, its policy and whatever waits for approval.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/deployments/{name}", tag = "deployments", params(AtDeployment),
    responses((status = OK, body = DeploymentView))
)]
async fn get_deployment(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .get(&who, &at.tenant, &at.name)
        .await?
        .into())
}

/// Makes a deployment, or changes its plugin or its policy. An upgrade that needs more waits for
/// approval.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}", tag = "deployments", params(AtDeployment, Expected),
    request_body = Deploy, responses((status = OK, body = DeploymentView))
)]
async fn deploy(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    JsonBody(deploy): JsonBody<Deploy>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .deploy(&who, &at.tenant, &at.name, deploy, &expected)
        .await?
        .into())
}

/// Deletes a deployment with its state, its secrets and its own tokens.
#[utoipa::path(
    delete, path = "/api/tenants/{tenant}/deployments/{name}", tag = "deployments", params(AtDeployment, Expected),
    responses((status = NO_CONTENT))
)]
async fn remove_deployment(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
) -> Result<StatusCode, Failure> {
    control
        .deployments
        .remove(&who, &at.tenant, &at.name, &expected)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Approves what is pending.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/deployments/{name}/approve", tag = "deployments", params(AtDeployment, Expected),
    request_body = Approval, responses((status = OK, body = DeploymentView))
)]
async fn approve(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    JsonBody(approval): JsonBody<Approval>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .approve(&who, &at.tenant, &at.name, &approval.digest, &expected)
        .await?
        .into())
}

/// Discards the upgrade that waits.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/deployments/{name}/reject", tag = "deployments", params(AtDeployment, Expected),
    request_body = Approval, responses((status = OK, body = DeploymentView))
)]
async fn reject(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    JsonBody(rejected): JsonBody<Approval>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .reject(&who, &at.tenant, &at.name, &rejected.digest, &expected)
        .await?
        .into())
}

/// Goes back to the plugin before this one, with the policy that it had.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/deployments/{name}/rollback", tag = "deployments", params(AtDeployment, Expected),
    responses((status = OK, body = DeploymentView))
)]
async fn roll_back(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .roll_back(&who, &at.tenant, &at.name, &expected)
        .await?
        .into())
}

/// Names the machine that runs it while it has folders. Its files are not copied. For the operator.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}/machine", tag = "deployments", params(AtDeployment),
    request_body = Pin, responses((status = OK, body = DeploymentView))
)]
async fn pin(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<AtDeployment>,
    JsonBody(pin): JsonBody<Pin>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .deployments
        .pin(&who, &at.tenant, &at.name, &pin.machine)
        .await?
        .into())
}

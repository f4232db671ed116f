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
    request::{Asker, Failure, Reply, Sent, read},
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
    /// Of the deployment's `pending`, which for an upgrade names its plugin together with its
    /// policy.
    digest: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Pin {
    /// As its hosts' `--machine` names it.
    machine: String,
}

/// Takes a plugin file, to be deployed by its digest within an hour.
#[utoipa::path(
    post, path = "/api/tenants/{tenant}/plugins", tag = "deployments", params(InTenant, Label),
    request_body(content_type = "application/wasm"), responses((status = OK, body = Uploaded))
)]
async fn upload_plugin(
    Asker { who, control }: Asker,
    Path(at): Path<InTenant>,
    Query(Label { label }): Query<Label>,
    body: Body,
) -> Reply<Uploaded> {
    who.require_some(Right::Manage, &at.tenant)?;
    let (account, size) = (
        control.account(&at.tenant)?,
        axum::body::HttpBody::size_hint(&body).upper(),
    );
    let turn = account
        .turn_to_upload(size.unwrap_or(u64::MAX).min(MAX_PLUGIN_BYTES))
        .await;
    let bytes = turn
        .receive(read(body, MAX_PLUGIN_BYTES as usize))
        .await
        .map_err(Error::from)??;
    let plugin = control
        .upload(&who, &at.tenant, bytes.into(), &label.unwrap_or_default())
        .await?;
    let (name, version) = (
        plugin.manifest.name.to_string(),
        plugin.manifest.version.to_string(),
    );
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
    Asker { who, control }: Asker,
    Path(at): Path<InTenant>,
) -> Reply<Vec<DeploymentView>> {
    Ok(Json(control.deployments(&who, &at.tenant).await?))
}

/// One deployment, with its health, its policy and whatever waits for approval.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/deployments/{name}", tag = "deployments", params(AtDeployment),
    responses((status = OK, body = DeploymentView))
)]
async fn get_deployment(
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
) -> TaggedReply<DeploymentView> {
    Ok(control.deployment(&who, &at.tenant, &at.name).await?.into())
}

/// Makes a deployment, or changes its plugin or its policy. An upgrade that needs more waits for
/// approval.
#[utoipa::path(
    put, path = "/api/tenants/{tenant}/deployments/{name}", tag = "deployments", params(AtDeployment, Expected),
    request_body = Deploy, responses((status = OK, body = DeploymentView))
)]
async fn deploy(
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    Sent(deploy): Sent<Deploy>,
) -> TaggedReply<DeploymentView> {
    Ok(control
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
) -> Result<StatusCode, Failure> {
    control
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    Sent(approval): Sent<Approval>,
) -> TaggedReply<DeploymentView> {
    Ok(control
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
    Sent(rejected): Sent<Approval>,
) -> TaggedReply<DeploymentView> {
    Ok(control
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Expected(expected): Expected,
) -> TaggedReply<DeploymentView> {
    Ok(control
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
    Asker { who, control }: Asker,
    Path(at): Path<AtDeployment>,
    Sent(pin): Sent<Pin>,
) -> TaggedReply<DeploymentView> {
    Ok(control
        .pin(&who, &at.tenant, &at.name, &pin.machine)
        .await?
        .into())
}

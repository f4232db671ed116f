//! Protected resource metadata (RFC 9728). It is made from the path alone, so it does not show what
//! exists.

use std::sync::Arc;

use axum::{Json, extract::State, http::Uri};
use serde_json::{Value, json};
use utoipa_axum::routes;
use vivarium_control::{
    Error,
    oauth::{Resource, Scope},
};
use vivarium_policy::Name;

use super::resource_of;
use crate::{Failure, Routes, Shared};

pub(super) const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(of_host))
        .routes(routes!(of_tenant))
        .routes(routes!(of_deployment))
}

/// Returns the path of a resource, or `None` if no tenant or deployment could have such a name.
pub(super) fn resource_path((tenant, deployment): Resource) -> Option<String> {
    let mut path = String::from(if tenant.is_some() { "/t" } else { "" });
    for name in tenant.into_iter().chain(deployment) {
        path += &format!("/{}", name.parse::<Name>().ok()?);
    }
    Some(path)
}
fn describe(shared: &Shared, uri: &Uri) -> Result<Json<Value>, Failure> {
    let provider = shared.provider()?;
    let path = resource_path(resource_of(
        uri.path().strip_prefix(WELL_KNOWN).unwrap_or_default(),
    ));
    let path = path.ok_or_else(|| Error::NotFound("resource with a name of that form".into()))?;
    let mut metadata = json!({
        "resource": format!("{}{path}", shared.origins.advertised),
        "authorization_servers": [provider.settings.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !provider.settings.ignore_scopes {
        // Clients ask for all that is listed, and an agent needs only to call.
        let scopes = Scope::ALL
            .into_iter()
            .filter(|scope| path.is_empty() || *scope == Scope::Call);
        metadata["scopes_supported"] = scopes.map(|it| provider.settings.scope_name(it)).collect();
    }
    Ok(Json(metadata))
}

#[utoipa::path(get, path = "/.well-known/oauth-protected-resource")]
async fn of_host(State(shared): State<Arc<Shared>>, uri: Uri) -> Result<Json<Value>, Failure> {
    describe(&shared, &uri)
}

#[utoipa::path(get, path = "/.well-known/oauth-protected-resource/t/{tenant}")]
async fn of_tenant(State(shared): State<Arc<Shared>>, uri: Uri) -> Result<Json<Value>, Failure> {
    describe(&shared, &uri)
}

#[utoipa::path(get, path = "/.well-known/oauth-protected-resource/t/{tenant}/{name}")]
async fn of_deployment(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
) -> Result<Json<Value>, Failure> {
    describe(&shared, &uri)
}

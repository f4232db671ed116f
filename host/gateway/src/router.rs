//! Every route. Each is added with its description, so that `vivarium routes` lists them all for
//! the test that walks them. A handler gets at a deployment only through [`Admitted`], or a
//! webhook's own check.

use std::sync::Arc;

use axum::{
    Router,
    extract::{FromRequestParts as _, Request, WebSocketUpgrade},
    http::{Method, StatusCode, header},
    response::{IntoResponse as _, Response},
};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api, auth::Admitted, blobs, http, listener::Shared, refusal::Refusal, webhook, websocket,
};

pub type Routes = OpenApiRouter<Arc<Shared>>;

fn for_agents() -> Routes {
    Routes::new()
        .routes(routes!(open, http::post, http::delete))
        .routes(routes!(blobs::get))
        .routes(routes!(webhook::receive))
        .merge(crate::health::routes())
}

/// `pages` are served only where there are tenants to manage.
pub(crate) fn router(shared: Arc<Shared>, pages: Routes) -> Router {
    let routes = if shared.control.is_managed() {
        all(pages)
    } else {
        for_agents()
    };
    let routes = routes.layer(axum::middleware::from_fn_with_state(
        shared.clone(),
        crate::oauth::explain,
    ));
    let nowhere = async || {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "A deployment's address is /t/TENANT/NAME",
        )
    };
    let router = Router::from(routes.with_state(shared)).fallback(nowhere);
    if vivarium_runtime::is_tracing() {
        router.layer(axum::middleware::from_fn(crate::traces::continue_trace))
    } else {
        router
    }
}

/// Answers a request as the router would. An agent's POST is most of all traffic, and has no use
/// for the router's matching and boxing unless one of its layers has work to do.
pub(crate) async fn route(shared: &Arc<Shared>, router: &Router, request: Request) -> Response {
    let is_deployment = |rest: &str| {
        rest.split_once('/').is_some_and(|(tenant, name)| {
            !tenant.is_empty() && !name.is_empty() && !name.contains('/')
        })
    };
    let is_call = request.method() == Method::POST
        && request
            .uri()
            .path()
            .strip_prefix("/t/")
            .is_some_and(is_deployment);
    if !is_call || shared.control.provider().is_some() || vivarium_runtime::is_tracing() {
        return Box::pin(TowerToHyperService::new(router.clone()).call(request))
            .await
            .into_response();
    }
    let (mut parts, body) = request.into_parts();
    match Admitted::from_request_parts(&mut parts, shared).await {
        Ok(admitted) => http::post(admitted, Request::from_parts(parts, body))
            .await
            .into_response(),
        Err(refusal) => refusal.into_response(),
    }
}

fn all(pages: Routes) -> Routes {
    for_agents()
        .merge(
            api::routes()
                .merge(pages)
                .route_layer(axum::middleware::from_fn(api::audit_refusals)),
        )
        .merge(crate::oauth::routes())
        .merge(crate::tenant::routes())
}

/// The method and the path of everything that `serve` answers.
pub fn list_routes(pages: Routes) -> Vec<(String, String)> {
    let paths = serde_json::json!(all(pages).into_openapi().paths);
    let methods = |(path, item): (&String, &serde_json::Value)| {
        let methods = item.as_object().into_iter().flat_map(|item| item.keys());
        methods
            .map(|method| (method.to_uppercase(), path.clone()))
            .collect::<Vec<_>>()
    };
    paths
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(methods)
        .collect()
}

/// Opens a WebSocket, or an HTTP session's event stream.
#[utoipa::path(get, path = "/t/{tenant}/{name}")]
pub(crate) async fn open(admitted: Admitted, request: Request) -> Result<Response, Refusal> {
    let (mut parts, _) = request.into_parts();
    if !parts.headers.contains_key(header::SEC_WEBSOCKET_KEY) {
        return http::listen(&admitted, &parts.headers).await;
    }
    // The extractor checks the request, and takes the connection out of it.
    let connection = parts.extensions.get().cloned();
    WebSocketUpgrade::from_request_parts(&mut parts, &())
        .await
        .map(drop)
        .map_err(|rejection| Refusal::new(rejection.status(), rejection))?;
    let connection = connection
        .ok_or_else(|| Refusal::bad_request("This connection cannot become a WebSocket"))?;
    websocket::accept(
        connection,
        admitted.open_session(&parts.uri, &parts.headers)?,
        admitted,
        parts,
    )
}

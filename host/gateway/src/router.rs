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

/// Answers an agent's POST to a deployment without the router, and any other request with it. Such
/// POSTs are most of all traffic, and the router's matching and boxing cost a tenth of each.
pub(crate) async fn answer(shared: &Arc<Shared>, router: &Router, request: Request) -> Response {
    // The router's layers have work to do only for OAuth and for traces.
    let is_direct = is_call(&request)
        && shared.control.credentials.provider().is_none()
        && !vivarium_runtime::is_tracing();
    if !is_direct {
        let router = TowerToHyperService::new(router.clone());
        return Box::pin(router.call(request)).await.into_response();
    }
    let (mut parts, body) = request.into_parts();
    let response = match Admitted::from_request_parts(&mut parts, shared).await {
        Ok(admitted) => http::post(admitted, Request::from_parts(parts, body)).await,
        Err(refusal) => Err(refusal),
    };
    response.into_response()
}

fn is_call(request: &Request) -> bool {
    let path = request.uri().path().strip_prefix("/t/");
    let names = path.and_then(|path| path.split_once('/'));
    request.method() == Method::POST
        && names.is_some_and(|(tenant, name)| {
            !tenant.is_empty() && !name.is_empty() && !name.contains('/')
        })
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
    let mut routes = Vec::new();
    for (path, item) in paths.as_object().into_iter().flatten() {
        for (method, _) in item.as_object().into_iter().flatten() {
            routes.push((method.to_uppercase(), path.clone()));
        }
    }
    routes
}
/// Opens a WebSocket, or an HTTP session's event stream.
#[utoipa::path(get, path = "/t/{tenant}/{name}")]
pub(crate) async fn open(admitted: Admitted, request: Request) -> Result<Response, Refusal> {
    let (mut parts, _) = request.into_parts();
    if !parts.headers.contains_key(header::SEC_WEBSOCKET_KEY) {
        return http::listen(&admitted, &parts.headers).await;
    }
    // The extractor checks the request, and takes the connection out of it.
    let upgrade = parts.extensions.get().cloned();
    if let Err(rejection) = WebSocketUpgrade::from_request_parts(&mut parts, &()).await {
        return Err(Refusal::new(rejection.status(), rejection));
    }
    let Some(upgrade) = upgrade else {
        return Err(Refusal::bad_request(
            "This connection cannot become a WebSocket",
        ));
    };
    let session = admitted.open_session(&parts.uri, &parts.headers)?;
    websocket::accept(upgrade, session, admitted, &parts)
}

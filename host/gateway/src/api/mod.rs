//! The admin API. Each handler hands its request to [`Control`](vivarium_control::Control), which
//! checks the rights.

mod activity;
mod conditions;
mod delivery;
mod deployments;
mod installation;
mod metrics;
mod request;
mod secrets;
mod tenants;
mod tokens;
mod usage;
mod webhooks;

pub(crate) use activity::audit_refusals;
pub use activity::identified;
use axum::Json;
pub use request::{Authenticated, Failure, read as read_body};
use utoipa::openapi::{
    InfoBuilder, OpenApi,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::routes;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(describe))
        .merge(installation::routes())
        .merge(tenants::routes())
        .merge(tokens::routes())
        .merge(deployments::routes())
        .merge(delivery::routes())
        .merge(secrets::routes())
        .merge(webhooks::routes())
        .merge(usage::routes())
        .merge(activity::routes())
        .merge(metrics::routes())
        .route_layer(axum::middleware::from_fn(request::run_to_completion))
}

/// This description.
#[utoipa::path(get, path = "/api/openapi.json", tag = "installation", security(()), responses((status = OK, body = Object)))]
async fn describe() -> Json<OpenApi> {
    let mut api = routes().into_openapi();
    let about = "A failure has a status of 400 or more, and the body `{\"error\": TEXT}`.";
    api.info = InfoBuilder::new()
        .title("Vivarium")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(about))
        .build();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    api.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    Json(api)
}

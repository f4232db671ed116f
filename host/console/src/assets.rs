//! The console's stylesheet, script and icon.

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use utoipa_axum::routes;
use vivarium_control::Error;
use vivarium_gateway::Routes;

use crate::{answer::Answer, visitor::ConsoleRequest};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(asset))
}

#[utoipa::path(get, path = "/console/assets/{file}")]
async fn asset(_: ConsoleRequest, Path(file): Path<String>) -> Answer<Response> {
    let (kind, text) = match &*file {
        "console.css" => (
            "text/css; charset=utf-8",
            include_str!("../assets/console.css"),
        ),
        "console.js" => (
            "text/javascript; charset=utf-8",
            include_str!("../assets/console.js"),
        ),
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg")),
        _ => return Err(Error::NotFound("such file".into()).into()),
    };
    Ok((
        [
            (header::CONTENT_TYPE, kind),
            (header::CACHE_CONTROL, "max-age=60"),
        ],
        text,
    )
        .into_response())
}

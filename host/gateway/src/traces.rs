//! Continuing the trace that a request's headers name.

use axum::{extract::Request, http::HeaderMap, middleware::Next, response::Response};

pub(crate) async fn continue_trace(request: Request, next: Next) -> Response {
    let headers: HeaderMap = request.headers().clone();
    vivarium_runtime::continue_trace(|name| headers.get(name)?.to_str().ok(), next.run(request))
        .await
}

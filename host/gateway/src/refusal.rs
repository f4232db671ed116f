//! The HTTP errors that agents get.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use vivarium_policy::{Bound, Limit, LimitReached};
use vivarium_protocol::{RpcError, code, jsonrpc};

/// Tells a balancer where to send a request that got 421, of which nothing has run.
const MACHINE: header::HeaderName = header::HeaderName::from_static("vivarium-machine");

/// An HTTP error. Its body is a JSON-RPC error, which MCP clients know how to show.
pub(crate) struct Refusal {
    pub status: StatusCode,
    pub error: RpcError,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            error: RpcError::invalid_request(message),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// This answer is the same whether or not the deployment exists.
    pub fn unauthorized() -> Self {
        Self::new(
            StatusCode::UNAUTHORIZED,
            "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`",
        )
    }
}

impl From<LimitReached> for Refusal {
    fn from(reached: LimitReached) -> Self {
        let overloaded = |status| Self {
            status,
            error: RpcError::new(code::OVERLOADED, reached),
        };
        match reached.bound {
            Bound::Limit(Limit::MessageSize) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, reached),
            Bound::Limit(Limit::HandshakeTime) => Self::new(StatusCode::REQUEST_TIMEOUT, reached),
            Bound::Limit(_) | Bound::Share => overloaded(StatusCode::SERVICE_UNAVAILABLE),
            Bound::Quota(_) => overloaded(StatusCode::TOO_MANY_REQUESTS),
        }
    }
}

impl From<vivarium_control::Error> for Refusal {
    fn from(error: vivarium_control::Error) -> Self {
        let data = match &error {
            vivarium_control::Error::Elsewhere { machine, .. } => {
                Some(serde_json::json!({"machine": machine}))
            }
            _ => None,
        };
        let crate::Failure { status, message } = error.into();
        let mut refusal = Self::new(status, message);
        if let Some(data) = data {
            refusal.error = refusal.error.with_data(data);
        }
        refusal
    }
}
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = json(self.status, jsonrpc::error(None, &self.error));
        suggest_retry(&mut response);
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(data) = &self.error.data
            && let Some(machine) = data["machine"].as_str()
            && let Ok(machine) = HeaderValue::from_str(machine)
        {
            response.headers_mut().insert(MACHINE, machine);
        }
        response
    }
}

/// Adds `Retry-After` to a refusal for a rate. Within a second every rate has room again.
pub(crate) fn suggest_retry(response: &mut Response) {
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, HeaderValue::from(1));
    }
}

pub(crate) fn json(status: StatusCode, body: impl Into<axum::body::Body>) -> Response {
    (
        status,
        [(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )],
        body.into(),
    )
        .into_response()
}

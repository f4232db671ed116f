//! What every admin request goes through, and how one fails.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::de::DeserializeOwned;
use vivarium_control::{Control, Error, Principal, Right};
use vivarium_protocol::FROM_PLUGIN;

use crate::{auth::bearer, listener::Shared, oauth::resource_of, refusal::Refusal};

const MAX_JSON_BYTES: usize = 256 << 10;
const BODY_TIME: Duration = Duration::from_secs(300);

pub(crate) type Reply<T> = Result<Json<T>, Failure>;

/// Someone with a valid token. What they may do is still to be checked.
pub struct Asker {
    pub who: Arc<Principal>,
    pub control: Arc<Control>,
}

impl FromRequestParts<Arc<Shared>> for Asker {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Failure> {
        shared.check_admin_request(parts)?;
        // An admin has both rights. Of the other roles, only a caller changes anything: its own
        // secrets.
        let right = if parts.method.is_safe() {
            Right::View
        } else {
            Right::Call
        };
        let who = shared
            .identify_at(bearer(&parts.headers), right, resource_of(parts.uri.path()))
            .await;
        let who = who.ok_or_else(Refusal::unauthorized)?;
        super::identified(parts, &who, &shared.control);
        crate::charge_admin(parts, &shared.control, &who).await?;
        Ok(Self {
            who,
            control: shared.control.clone(),
        })
    }
}

impl Shared {
    /// The origin under which the request's sender knows this host.
    pub fn dialled_origin(&self, parts: &Parts) -> Result<String, Failure> {
        Ok(self.origins.dialled(&parts.headers)?)
    }

    /// Keeps plugins and other origins' pages away from the admin API and the console, whatever
    /// token they hold.
    pub fn check_admin_request(&self, parts: &Parts) -> Result<(), Failure> {
        if parts.headers.contains_key(FROM_PLUGIN) {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "a plugin may not use the admin API",
            ));
        }
        Ok(self.origins.check(&parts.headers)?)
    }
}

/// A change has steps after its commit, such as deleting state, which a client that hangs up must
/// not cut short.
pub(super) async fn see_through(request: Request, next: axum::middleware::Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    let answer = tokio::spawn(next.run(request)).await;
    answer.unwrap_or_else(|cause| Failure::from(Error::Host(cause.to_string())).into_response())
}

/// A body in JSON, whatever its `Content-Type`.
pub(crate) struct Sent<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Sent<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let body = read(request.into_body(), MAX_JSON_BYTES).await?;
        let parsed =
            serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        parsed.map(Self).map_err(|cause| {
            Failure::new(
                StatusCode::BAD_REQUEST,
                format!("the body is wrong: {cause}"),
            )
        })
    }
}

pub async fn read(body: Body, most: usize) -> Result<Bytes, Failure> {
    let too_large = || {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body may have {} KiB", most >> 10),
        )
    };
    if axum::body::HttpBody::size_hint(&body).lower() > most as u64 {
        return Err(too_large());
    }
    let reading = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, most)).await;
    reading
        .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| too_large())
}

pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Forbidden | Error::Refused(_) => StatusCode::FORBIDDEN,
            Error::Quota(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Exists(_) | Error::Declared(_) => StatusCode::CONFLICT,
            Error::Changed(_) => StatusCode::PRECONDITION_FAILED,
            Error::Unavailable(_) | Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Elsewhere { .. } => StatusCode::MISDIRECTED_REQUEST,
            Error::Host(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self {
            status,
            message: error.public(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self {
            status: refusal.status,
            message: refusal.error.message,
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (
            self.status,
            Json(serde_json::json!({"error": self.message})),
        )
            .into_response();
        crate::refusal::suggest_retry(&mut response);
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

//! Tells a refused client how to get a better token (RFC 6750 §3, RFC 9728 §5.1).
//!
//! Handlers decide who gets in. This only rewords their refusals, from the token and the path,
//! never from what exists.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse as _, Response},
};
use vivarium_control::{
    Error,
    oauth::{Rejected, Scope},
};

use super::{
    metadata::{WELL_KNOWN, resource_path},
    resource_of,
};
use crate::{Failure, Shared, auth::bearer, refusal::Refusal};

pub(crate) async fn explain(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let is_agent = request.uri().path().starts_with("/t/");
    let provider = shared
        .control
        .credentials
        .provider()
        .filter(|_| is_agent || request.uri().path().starts_with("/api/"));
    let Some(provider) = provider else {
        return next.run(request).await;
    };
    let (uri, reads) = (request.uri().clone(), request.method() == Method::GET);
    let token = bearer(request.headers()).map(String::from);
    let is_malformed = token.is_none()
        && request
            .headers()
            .get(header::AUTHORIZATION)
            .is_some_and(is_bare_scheme);
    let response = next.run(request).await;
    let original = response.status();
    let is_unknown = original == StatusCode::UNAUTHORIZED;
    if !is_unknown && original != StatusCode::FORBIDDEN {
        return response;
    }

    let origin = &shared.origins.advertised;
    let (resource, credentials) = (resource_of(uri.path()), &shared.control.credentials);
    let verified = match &token {
        // One of the host's own tokens is never shown to the provider.
        Some(token) if credentials.authenticate(Some(token)).is_some() => {
            Some(Err(Rejected::Invalid("it is not for this resource")))
        }
        Some(token) => Some(provider.verify(token, origin).await),
        None => None,
    };
    let may_view = matches!(&verified, Some(Ok(bearer)) if bearer.has(Scope::View));
    let needed = if is_agent {
        Scope::Call
    } else if reads && !may_view {
        Scope::View
    } else {
        Scope::Admin
    };
    let invalid = |why| {
        (
            StatusCode::UNAUTHORIZED,
            Some("invalid_token"),
            format!("The token is refused: {why}"),
        )
    };
    let (status, error, message) = match verified {
        Some(Ok(bearer)) if !bearer.is_meant_for(resource) => {
            invalid("its audience is another resource")
        }
        Some(Ok(bearer)) if !bearer.has(needed) => (
            StatusCode::FORBIDDEN,
            Some("insufficient_scope"),
            format!("The token lacks the scope {}", needed.name()),
        ),
        _ if !is_unknown => return response,
        // Signing in again would not help, and a 401 would have the client try.
        Some(Ok(_)) => (
            StatusCode::FORBIDDEN,
            None,
            "The token's user has no role that allows this".into(),
        ),
        Some(Err(Rejected::Invalid(why))) => invalid(why),
        Some(Err(unreachable)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            None,
            Error::from(unreachable).to_string(),
        ),
        None if is_malformed => (
            StatusCode::BAD_REQUEST,
            Some("invalid_request"),
            "Bearer needs a token".into(),
        ),
        None => (original, None, Refusal::unauthorized().error.message),
    };

    let path = resource_path(resource)
        .filter(|_| is_agent)
        .unwrap_or_default();
    let mut challenge = format!("Bearer resource_metadata=\"{origin}{WELL_KNOWN}{path}\"");
    if !provider.settings.ignore_scopes {
        challenge += &format!(", scope=\"{}\"", provider.settings.scope_name(needed));
    }
    if let Some(error) = error {
        challenge += &format!(", error=\"{error}\", error_description=\"{message}\"");
    }
    let mut response = if is_agent {
        Refusal::new(status, message).into_response()
    } else {
        Failure::new(status, message).into_response()
    };
    if (error.is_some() || status == original)
        && let Ok(challenge) = challenge.try_into()
    {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

fn is_bare_scheme(value: &HeaderValue) -> bool {
    value.as_bytes().eq_ignore_ascii_case(b"bearer")
}

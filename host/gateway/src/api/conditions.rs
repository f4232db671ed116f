//! `ETag`, `If-Match` and `If-None-Match` (RFC 9110 §13).

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderName, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::{
    IntoParams,
    openapi::{
        Object, Required, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};
use vivarium_control::{DeploymentView, Precondition, Rules, TenantView};

use super::request::Failure;

/// What the request's headers expect of the thing that it changes.
pub(super) struct Expected(pub Precondition);

impl<S: Sync> FromRequestParts<S> for Expected {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let matching = tags(parts, header::IF_MATCH);
        let not_matching = tags(parts, header::IF_NONE_MATCH);
        let precondition = match (matching, not_matching) {
            (None, None) => Precondition::None,
            (Some(tags), None) if tags == ["*"] => Precondition::Exists,
            (Some(tags), None) => Precondition::OneOf(tags),
            (None, Some(tags)) if tags == ["*"] => Precondition::Absent,
            _ => {
                return Err(Failure::new(
                    StatusCode::BAD_REQUEST,
                    "send either If-Match, or `If-None-Match: *`",
                ));
            }
        };
        Ok(Self(precondition))
    }
}

/// The entity tags in a header, if it was sent. A proxy that compresses an answer marks its tag as
/// weak, and the tag in a body has no quotes, so both are taken.
fn tags(parts: &Parts, name: HeaderName) -> Option<Vec<String>> {
    let lists = parts
        .headers
        .get_all(&name)
        .into_iter()
        .map(|list| list.to_str().unwrap_or_default());
    let tags = lists
        .flat_map(|list| list.split(','))
        .map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"'));
    parts
        .headers
        .contains_key(&name)
        .then(|| tags.map(String::from).collect())
}

impl IntoParams for Expected {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let optional = |(name, about): (&str, &str)| {
            let header = ParameterBuilder::new()
                .name(name)
                .parameter_in(ParameterIn::Header)
                .required(Required::False);
            header
                .description(Some(about))
                .schema(Some(Object::with_type(Type::String)))
                .build()
        };
        let headers = [
            (
                "If-Match",
                "The `ETag` that was read. If it has changed since, the answer is 412 and nothing is done.",
            ),
            (
                "If-None-Match",
                "With `*`, the answer is 412 if it already exists.",
            ),
        ];
        headers.map(optional).into()
    }
}

/// A JSON body, with its entity tag in the `ETag` header.
pub(super) struct Tagged<T> {
    etag: Option<String>,
    body: T,
}

pub(super) type TaggedReply<T> = Result<Tagged<T>, Failure>;

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        (
            self.etag
                .map(|etag| [(header::ETAG, format!("\"{etag}\""))]),
            Json(self.body),
        )
            .into_response()
    }
}

impl From<DeploymentView> for Tagged<DeploymentView> {
    fn from(body: DeploymentView) -> Self {
        Self {
            etag: body.etag.clone(),
            body,
        }
    }
}

impl From<TenantView> for Tagged<TenantView> {
    fn from(body: TenantView) -> Self {
        Self {
            etag: body.etag.clone(),
            body,
        }
    }
}

impl From<Rules> for Tagged<Rules> {
    fn from(body: Rules) -> Self {
        Self {
            etag: Some(body.etag()),
            body,
        }
    }
}

//! Signing in, with a token or through the operator's provider, and out.

use axum::{
    Json,
    http::{StatusCode, Uri},
    response::{AppendHeaders, IntoResponse, Redirect},
};
use cookie::{SameSite, time::Duration};
use maud::{Markup, html};
use serde_json::json;
use utoipa_axum::routes;
use vivarium_gateway::{Routes, Shared};

use crate::{
    HOME,
    answer::{Answer, Next, Problem},
    fields::Fields,
    layout,
    visitor::ConsoleRequest,
    widgets::{field, form},
};

/// The cookie that ties the provider's answer to the browser that asked.
const PENDING: &str = "pending";
const PENDING_LIFE: Duration = Duration::minutes(10);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(sign_in))
        .routes(routes!(sign_out))
        .routes(routes!(begin))
        .routes(routes!(finish))
}

/// The sign-in page. It stands in for whichever page was asked for, which the script loads again
/// afterwards.
pub fn page(shared: &Shared) -> Markup {
    let token = html! { input type="password" name="token" required autofocus autocomplete="current-password"; };
    let hint =
        "The host prints the operator's token when it starts. A tenant's admin can give you one.";
    let body = html! {
        @if shared.offers_sign_in() {
            a.button href="/console/oauth" { "Sign in with single sign-on" }
            p.or { "or" }
        }
        (form("/console/sign-in", field("Token", hint, token), "Sign in"))
    };
    layout::alone("Sign in", body)
}

#[utoipa::path(post, path = "/console/sign-in")]
async fn sign_in(request: ConsoleRequest, fields: Fields) -> Answer<impl IntoResponse> {
    let token = fields.get("token");
    let unknown = || {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "that token is unknown, revoked or expired",
        )
    };
    request
        .shared
        .identify(Some(token))
        .await
        .ok_or_else(unknown)?;
    let (key, cookies) = request.issue_ticket(token.into())?;
    Ok((AppendHeaders(cookies), Json(json!({"key": key}))))
}

#[utoipa::path(post, path = "/console/sign-out")]
async fn sign_out(request: ConsoleRequest) -> impl IntoResponse {
    (
        AppendHeaders(request.drop_ticket()),
        Next::Go(HOME.into(), "Signed out".into()),
    )
}

#[utoipa::path(get, path = "/console/oauth")]
async fn begin(request: ConsoleRequest) -> Answer<impl IntoResponse> {
    let begun = request.shared.begin_sign_in().await?;
    Ok((
        [request.set_cookie(PENDING, &begun.pending, SameSite::Lax, PENDING_LIFE)],
        Redirect::to(&begun.url),
    ))
}

/// Answers with a page: a redirect that began on the provider's site would not carry a strict
/// cookie.
#[utoipa::path(get, path = "/console/oauth/callback")]
async fn finish(request: ConsoleRequest, uri: Uri) -> Answer<impl IntoResponse> {
    let pending = request.cookie(PENDING);
    let token = request
        .shared
        .finish_sign_in(uri.query().unwrap_or_default(), pending.as_deref())
        .await?;
    let (key, cookies) = request.issue_ticket(token)?;
    let spent = request.set_cookie(PENDING, "", SameSite::Lax, PENDING_LIFE);
    let page = layout::alone(
        "Signed in",
        html! { a.button href=(HOME) data-key=(key) { "Open the console" } },
    );
    Ok((AppendHeaders(cookies), AppendHeaders([spent]), page))
}

//! What has happened: logs, denials, events, sessions and the audit log.

use std::sync::{Arc, OnceLock};

use axum::{
    Json,
    extract::{MatchedPath, Path, Query, Request, State, rejection::QueryRejection},
    http::{StatusCode, request::Parts},
    middleware::Next,
    response::Response,
};
use utoipa_axum::routes;
use vivarium_control::{
    Audience, AuditPage, AuditQuery, Control, DenialView, EventPage, LogPage, Principal, Tail,
};

use super::request::{Authenticated, Failure, Reply};
use crate::{Routes, listener::Shared};

type TenantAndName = Path<(String, String)>;
type Asked<T> = Result<Query<T>, QueryRejection>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(logs))
        .routes(routes!(denials))
        .routes(routes!(events))
        .routes(routes!(sessions))
        .routes(routes!(whole_audit))
        .routes(routes!(tenant_audit))
}

fn parsed<T>(query: Asked<T>) -> Result<T, Failure> {
    query
        .map(|query| query.0)
        .map_err(|cause| Failure::new(StatusCode::BAD_REQUEST, cause.body_text()))
}

/// Reads a page, unless the host stops first: a reader who waits must not hold up a host that is
/// stopping.
async fn until_closing<T>(
    shared: &Shared,
    reading: impl Future<Output = vivarium_control::Result<T>>,
) -> Reply<T> {
    let page = shared.closing.run_until_cancelled(reading).await;
    Ok(Json(page.ok_or_else(|| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the host is stopping")
    })??))
}

/// The deployment's recent log lines, or those that follow an earlier page.
#[utoipa::path(get, path = "/api/tenants/{tenant}/deployments/{name}/logs", tag = "activity",
    params(("tenant" = String, Path), ("name" = String, Path), Tail), responses((status = OK, body = LogPage)))]
async fn logs(
    request: Authenticated,
    State(shared): State<Arc<Shared>>,
    Path((tenant, name)): TenantAndName,
    tail: Asked<Tail>,
) -> Reply<LogPage> {
    until_closing(
        &shared,
        request
            .control
            .activity
            .logs(&request.who, &tenant, &name, &parsed(tail)?),
    )
    .await
}

/// What the deployment was lately denied, each with what would allow it.
#[utoipa::path(get, path = "/api/tenants/{tenant}/deployments/{name}/denials", tag = "activity",
    params(("tenant" = String, Path), ("name" = String, Path)), responses((status = OK, body = Vec<DenialView>)))]
async fn denials(
    request: Authenticated,
    Path((tenant, name)): TenantAndName,
) -> Reply<Vec<DenialView>> {
    Ok(Json(request.control.activity.denials(
        &request.who,
        &tenant,
        &name,
    )?))
}

/// The deployment's recent events, or those that follow an earlier page. It moves no subscriber's
/// cursor.
#[utoipa::path(get, path = "/api/tenants/{tenant}/deployments/{name}/events", tag = "activity",
    params(("tenant" = String, Path), ("name" = String, Path), Tail), responses((status = OK, body = EventPage)))]
async fn events(
    request: Authenticated,
    State(shared): State<Arc<Shared>>,
    Path((tenant, name)): TenantAndName,
    tail: Asked<Tail>,
) -> Reply<EventPage> {
    until_closing(
        &shared,
        request
            .control
            .activity
            .events(&request.who, &tenant, &name, &parsed(tail)?),
    )
    .await
}

/// The deployment's open sessions and its subscribers, with what each has granted.
#[utoipa::path(get, path = "/api/tenants/{tenant}/deployments/{name}/sessions", tag = "activity",
    params(("tenant" = String, Path), ("name" = String, Path)), responses((status = OK, body = Audience)))]
async fn sessions(request: Authenticated, Path((tenant, name)): TenantAndName) -> Reply<Audience> {
    Ok(Json(
        request
            .control
            .activity
            .sessions(&request.who, &tenant, &name)
            .await?,
    ))
}

/// The audit log of every tenant, and of the installation.
#[utoipa::path(get, path = "/api/audit", tag = "activity", params(AuditQuery), responses((status = OK, body = AuditPage)))]
async fn whole_audit(request: Authenticated, query: Asked<AuditQuery>) -> Reply<AuditPage> {
    Ok(Json(
        request
            .control
            .audit
            .read(&request.who, &parsed(query)?)
            .await?,
    ))
}

/// One tenant's audit log.
#[utoipa::path(get, path = "/api/tenants/{tenant}/audit", tag = "activity",
    params(("tenant" = String, Path), AuditQuery), responses((status = OK, body = AuditPage)))]
async fn tenant_audit(
    request: Authenticated,
    Path(tenant): Path<String>,
    query: Asked<AuditQuery>,
) -> Reply<AuditPage> {
    let query = AuditQuery {
        tenant: Some(tenant),
        ..parsed(query)?
    };
    Ok(Json(
        request.control.audit.read(&request.who, &query).await?,
    ))
}

/// Who a request turned out to be from.
#[derive(Clone, Default)]
struct Identified(Arc<OnceLock<(Arc<Principal>, Arc<Control>)>>);

/// Names whom to audit if the request ends in 403. Whatever authenticates a request calls this.
pub fn identified(parts: &Parts, who: &Arc<Principal>, control: &Arc<Control>) {
    if let Some(Identified(slot)) = parts.extensions.get() {
        slot.get_or_init(|| (who.clone(), control.clone()));
    }
}

pub(crate) async fn audit_refusals(
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let identified = Identified::default();
    let method = request.method().clone();
    request.extensions_mut().insert(identified.clone());
    let response = next.run(request).await;
    if let Some((who, control)) = identified
        .0
        .get()
        .filter(|_| response.status() == StatusCode::FORBIDDEN)
    {
        control.audit.note_refusal(
            who,
            "admin.refused",
            &format!("{method} {}", route.as_str()),
        );
    }
    response
}

use axum::{
    Json,
    extract::{Path, Query},
    http::{StatusCode, Uri, header},
    response::{IntoResponse as _, Response},
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use vivarium_control::{QuotaView, Right, Step, UsageQuery, UsageRow};

use super::{
    request::{Authenticated, Failure, Reply},
    tenants::InTenant,
};
use crate::Routes;

const COLUMNS: [&str; 9] = [
    "start",
    "tenant",
    "deployment",
    "calls",
    "errors",
    "refused",
    "cpu_micros",
    "events",
    "stored_bytes",
];

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(all_usage))
        .routes(routes!(tenant_usage))
        .routes(routes!(quotas))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Selection {
    deployment: Option<String>,
    /// A time, a date or an age such as `24h`. The default is 30 days before `until`.
    since: Option<String>,
    /// The first time that is left out.
    until: Option<String>,
    #[param(inline)]
    step: Option<Step>,
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

/// Every tenant's usage.
#[utoipa::path(
    get, path = "/api/usage", tag = "usage", params(Selection),
    responses((status = OK, content(([UsageRow] = "application/json"), (String = "text/csv"))))
)]
async fn all_usage(request: Authenticated, uri: Uri) -> Result<Response, Failure> {
    request.who.require(Right::View, None, None)?;
    report(request, None, &uri).await
}

/// A tenant's usage.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/usage", tag = "usage", params(InTenant, Selection),
    responses((status = OK, content(([UsageRow] = "application/json"), (String = "text/csv"))))
)]
async fn tenant_usage(
    request: Authenticated,
    Path(at): Path<InTenant>,
    uri: Uri,
) -> Result<Response, Failure> {
    request.who.require_some(Right::View, &at.tenant)?;
    report(request, Some(at.tenant), &uri).await
}

/// A tenant's quotas, and how much of each it is using.
#[utoipa::path(
    get, path = "/api/tenants/{tenant}/quotas", tag = "usage", params(InTenant),
    responses((status = OK, body = [QuotaView]))
)]
async fn quotas(
    Authenticated { who, control }: Authenticated,
    Path(at): Path<InTenant>,
) -> Reply<Vec<QuotaView>> {
    Ok(Json(control.quotas.list(&who, &at.tenant).await?))
}

async fn report(
    Authenticated { who, control }: Authenticated,
    tenant: Option<String>,
    uri: &Uri,
) -> Result<Response, Failure> {
    let Query(Selection {
        deployment,
        since,
        until,
        step,
        format,
    }) = Query::try_from_uri(uri).map_err(|cause| Failure::new(StatusCode::BAD_REQUEST, cause))?;
    let rows = control
        .usage
        .report(
            &who,
            &UsageQuery {
                tenant,
                deployment,
                since,
                until,
                step,
            },
        )
        .await?;
    let Some(Format::Csv) = format else {
        return Ok(Json(rows).into_response());
    };
    let csv =
        to_csv(&rows).map_err(|cause| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (
            header::CONTENT_DISPOSITION,
            "attachment; filename=\"usage.csv\"",
        ),
    ];
    Ok((headers, csv).into_response())
}

fn to_csv(rows: &[UsageRow]) -> csv::Result<Vec<u8>> {
    // A spreadsheet would run a cell that starts with a sign as a formula.
    let inert = |name: &String| {
        if name.starts_with(|first: char| !first.is_ascii_alphanumeric()) {
            format!("'{name}")
        } else {
            name.clone()
        }
    };
    let mut csv = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(Vec::new());
    csv.write_record(COLUMNS)?;
    for row in rows {
        csv.serialize(UsageRow {
            tenant: inert(&row.tenant),
            deployment: inert(&row.deployment),
            ..row.clone()
        })?;
    }
    Ok(csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula() {
        let row = UsageRow {
            tenant: "-a1".into(),
            deployment: "=SUM(1,2)".into(),
            calls: 3,
            ..UsageRow::default()
        };
        let csv = String::from_utf8(to_csv(&[row]).unwrap()).unwrap();
        assert_eq!(csv.lines().nth(1), Some(",'-a1,\"'=SUM(1,2)\",3,0,0,0,0,0"));
    }
}

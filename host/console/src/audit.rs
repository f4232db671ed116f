//! The audit log's page.

use maud::html;
use utoipa_axum::routes;
use vivarium_control::{AuditQuery, AuditView, Right};
use vivarium_gateway::Routes;

use crate::{
    answer::Answer,
    layout::heading,
    visitor::Visitor,
    widgets::{Tone, badge, empty, field, shown, table, time},
};

const PAGE: usize = 50;
const FILTERS: [(&str, &str); 3] = [
    ("deployment", "Deployment"),
    ("actor", "Who"),
    ("action", "Action"),
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(audit))
}

#[utoipa::path(get, path = "/console/audit")]
async fn audit(visitor: Visitor) -> Answer {
    visitor.require(Right::View)?;
    let given = |name| visitor.query.given(name);
    let query = AuditQuery {
        tenant: visitor.scope().map(String::from),
        deployment: visitor
            .deployment()
            .map(String::from)
            .or(given("deployment")),
        actor: given("actor"),
        action: given("action"),
        before: given("before"),
        limit: Some(PAGE),
        ..AuditQuery::default()
    };
    let page = visitor.control.audit.read(&visitor.who, &query).await?;
    let row = |entry: &AuditView| {
        let tone = if matches!(&*entry.action, "denial" | "admin.refused") {
            Tone::Bad
        } else {
            Tone::Plain
        };
        let tenant = if visitor.scope().is_some() {
            ""
        } else {
            &entry.tenant
        };
        let place = format!("{tenant}/{}", entry.deployment);
        [
            time(&entry.at),
            shown(&entry.actor),
            badge(tone, &entry.action),
            shown(place.trim_matches('/')),
            html! { (shown(&entry.subject)) small { (shown(&entry.detail)) } },
        ]
    };
    let filters = FILTERS.map(|(name, _)| (name, visitor.query.get(name)));
    let none = empty(
        "No entries",
        "Nothing matches. An action is named in full, such as call.tool or token.create.",
    );
    let body = html! {
        (heading("Audit log", "Every change, call, grant and denial, without payloads or secrets.", html! {}))
        form.filters role="search" {
            input type="hidden" name="tenant" value=(visitor.tenant);
            @for (name, label) in FILTERS { (field(label, "", html! { input name=(name) value=(visitor.query.get(name)); })) }
            button { "Filter" }
        }
        div.card { (table(["When", "Who", "Action", "Where", "What"], page.entries.iter().map(row), none)) }
        @if let Some(next) = &page.next {
            div { a.button href=(visitor.in_scope("audit", &[&filters[..], &[("before", next)]].concat())) { "Older entries" } }
        }
    };
    Ok(visitor.page("Audit log", "Audit log", body))
}

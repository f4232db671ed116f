//! The list of tenants, and each one's list of deployments.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{Ceiling, DeploymentView, Right, TenantView};
use vivarium_gateway::Routes;

use crate::{
    HOME,
    answer::{Answer, Next},
    fields::Fields,
    layout::heading,
    visitor::Visitor,
    widgets::{Tone, badge, card, codes, count, empty, field, form, health, shown, table},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(tenants, create))
        .routes(routes!(deployments))
}

#[utoipa::path(get, path = "/console")]
async fn tenants(mut visitor: Visitor) -> Answer<Response> {
    if let Some(tenant) = &visitor.who.tenant {
        return Ok(Redirect::to(&format!("{HOME}/t/{tenant}")).into_response());
    }
    visitor.tenant.clear();
    let row = |tenant: TenantView| {
        [
            html! {
                a.name href={ (HOME) "/t/" (tenant.name) } { (tenant.name) }
                @if tenant.declared { " " (badge(Tone::Plain, "Declared in a file")) }
            },
            html! { (tenant.deployments) },
            codes(&tenant.ceiling.net, "None"),
            codes(tenant.ceiling.dir.keys(), "None"),
        ]
    };
    let rows = visitor
        .control
        .tenants
        .list(&visitor.who)?
        .into_iter()
        .map(row);
    let none = empty(
        "No tenants yet",
        "A tenant is a team or a person, with its own deployments, tokens and quotas.",
    );
    let name = field(
        "Name",
        "Letters, digits, - and _. It is part of every address.",
        html! { input name="name" required; },
    );
    let body = html! {
        (heading("Tenants", "Everyone who deploys on this host. None can see another.", html! {}))
        div.card { (table(["Tenant", "Deployments", "May reach", "Folders"], rows, none)) }
        @if visitor.may(Right::Manage) {
            (card("New tenant", "It starts with no address and no folder.", form(HOME, name, "Create tenant")))
        }
    };
    Ok(visitor.page("Tenants", "Tenants", body).into_response())
}

#[utoipa::path(post, path = "/console")]
async fn create(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let name = visitor
        .control
        .tenants
        .create(&visitor.who, fields.get("name"), Ceiling::default())
        .await?
        .name;
    Ok(Next::Go(
        format!("{HOME}/t/{name}/ceiling"),
        format!("Created {name}"),
    ))
}

#[utoipa::path(get, path = "/console/t/{tenant}")]
async fn deployments(visitor: Visitor) -> Answer {
    let views = visitor
        .control
        .deployments
        .list(&visitor.who, &visitor.tenant)
        .await?;
    let may_deploy = visitor.who.may(Right::Manage, visitor.scope(), None);
    let deploy = html! { @if may_deploy { a.button.primary href=(visitor.in_tenant("/deploy")) { "Deploy a plugin" } } };
    let hint = if may_deploy {
        "Upload a plugin or name one in a registry. You see what it asks for before it runs."
    } else {
        "They appear here once an admin has deployed a plugin."
    };
    let body = html! {
        (heading("Deployments", "Each is a plugin in a sandbox, at an address of its own.", deploy))
        div #deployments.tiles data-live data-follow="" {
            @for view in &views { (tile(&visitor, view)) }
            @if views.is_empty() { div.card.wide { (empty("No deployments yet", hint)) } }
        }
    };
    Ok(visitor.page("Deployments", &visitor.tenant, body))
}

fn tile(visitor: &Visitor, view: &DeploymentView) -> Markup {
    let denials = visitor
        .control
        .activity
        .denials(&visitor.who, &visitor.tenant, &view.name)
        .unwrap_or_default();
    html! {
        article.tile {
            div.title { h2 { a href=(visitor.in_tenant(&format!("/d/{}", view.name))) { (view.name) } } (health(view.health)) }
            p { (shown(view.trouble.as_deref().or(view.description.as_deref()).unwrap_or_default())) }
            footer {
                span { (view.plugin.as_deref().unwrap_or_default()) " " (shown(view.version.as_deref().unwrap_or_default())) }
                @if view.pending.is_some() { (badge(Tone::Warn, "Waits for approval")) }
                @if !view.shortfalls.is_empty() { (badge(Tone::Plain, count(view.shortfalls.len(), "unmet need"))) }
                @if !denials.is_empty() { (badge(Tone::Bad, count(denials.len(), "denial"))) }
            }
        }
    }
}

//! A deployment's first page, and what is done to it as a whole.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{BackgroundView, DeploymentView, Health, RevisionView, Right};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    proposal::approval,
    usage,
    visitor::Visitor,
    webhooks,
    widgets::{
        Tone, action, badge, banner, card, code, codes, copyable, count, facts, shown, table, time,
    },
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(overview))
        .routes(routes!(roll_back))
        .routes(routes!(remove))
}

impl Visitor {
    /// The deployment in the path, if the visitor has this right to it.
    pub async fn view(&self, right: Right) -> Answer<DeploymentView> {
        self.require(right)?;
        Ok(self
            .control
            .deployments
            .get(&self.who, &self.tenant, &self.name)
            .await?)
    }

    pub fn may_change(&self, view: &DeploymentView) -> bool {
        self.may(Right::Manage) && !view.declared
    }

    pub fn policy_address(&self, view: &DeploymentView) -> String {
        self.consent_address(&view.name, view.digest.as_deref().unwrap_or_default())
    }
}

#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}")]
async fn overview(visitor: Visitor) -> Answer {
    let view = visitor.view(Right::Know).await?;
    let charts = if visitor.may(Right::View) {
        usage::glance(&visitor).await?
    } else {
        html! {}
    };
    let address = format!("{}{}", visitor.origin, view.path);
    let connection = facts([
        ("HTTP", copyable(&address)),
        ("WebSocket", copyable(&address.replacen("http", "ws", 1))),
    ]);
    let plugin = [
        ("Name", &view.plugin),
        ("Version", &view.version),
        ("Digest", &view.digest),
        ("Source", &view.source),
    ];
    let plugin = plugin
        .into_iter()
        .filter_map(|(term, value)| Some((term, code(value.as_ref()?))));
    let question = format!(
        "Delete {} with its data, secrets and own tokens?",
        view.name
    );
    let body = html! {
        div #warnings.stack data-live data-follow=[(view.health == Health::Starting).then_some("")] {
            (warnings(&visitor, &view))
        }
        @if let Some(pending) = &view.pending { (approval(&visitor, &view, pending)) }
        (charts)
        div.pair {
            (card("Connect an agent", "Any MCP client or MCPL agent, with a token of this tenant.", connection))
            (card("Plugin", "", facts(plugin)))
        }
        @if let Some(work) = &view.background { (background(work)) }
        (webhooks::section(&visitor)?)
        @if !view.history.is_empty() { (card("History", "Rolling back keeps the data as it is.", history(&visitor, &view))) }
        @if visitor.may_change(&view) { (action(&visitor.here("/remove"), &as_shown(&view), "Delete deployment", Some(&question))) }
    };
    Ok(visitor.deployment_page(&view, "Overview", body))
}

fn warnings(visitor: &Visitor, view: &DeploymentView) -> Markup {
    html! {
        @if let Some(trouble) = &view.trouble { (banner(Tone::Bad, "It is not running as it should", html! { p { (shown(trouble)) } })) }
        (crate::delivery::warning(visitor, view))
        @if let Some(work) = view.background.as_ref().filter(|work| work.is_stalled()) {
            (banner(Tone::Warn, "Its timers and webhooks are paused", html! { p { (work.summary()) "." } }))
        }
        @if !view.above_ceiling.is_empty() {
            (banner(Tone::Warn, "The ceiling has taken back", html! { p { (shown(&view.above_ceiling.join("; "))) } }))
        }
        @if !view.shortfalls.is_empty() {
            (banner(Tone::Plain, &format!("It has {}", count(view.shortfalls.len(), "unmet need")), html! {
                p { a href=(visitor.here("/permissions")) { "See what it asks for" } }
            }))
        }
    }
}

fn background(work: &BackgroundView) -> Markup {
    let mut rows = vec![("State", html! { (work.summary()) })];
    if !work.paused.is_empty() {
        rows.push(("Paused", codes(&work.paused, "")));
    }
    rows.extend(work.backlog().map(|text| ("Events", html! { (text) })));
    let about = "Timers, webhooks and whatever else runs between calls.";
    card(
        "Background work",
        about,
        html! { div #background data-live { (facts(rows)) } },
    )
}

/// The field that makes a button hold only while the deployment is as the page shows it.
fn as_shown(view: &DeploymentView) -> [(&'static str, &str); 1] {
    [("etag", view.etag.as_deref().unwrap_or_default())]
}

fn history(visitor: &Visitor, view: &DeploymentView) -> Markup {
    let row = |(age, revision): (usize, &RevisionView)| {
        let is_waiting = view
            .pending
            .as_ref()
            .is_some_and(|pending| pending.upgrade.is_some());
        let also = if is_waiting {
            " This also discards the upgrade that waits."
        } else {
            ""
        };
        let question = format!("Go back to this version, with the policy that it had?{also}");
        let state = html! {
            @if age == 0 { (badge(Tone::Good, "Current")) }
            @else if age == 1 && visitor.may_change(view) { (action(&visitor.here("/rollback"), &as_shown(view), "Roll back", Some(&question))) }
        };
        [
            shown(&revision.version),
            code(&format!("{:.19}", revision.digest)),
            time(&revision.at),
            shown(&revision.by),
            state,
        ]
    };
    table(
        ["Version", "Digest", "Deployed", "By", ""],
        view.history.iter().enumerate().map(row),
        html! {},
    )
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/rollback")]
async fn roll_back(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor
        .control
        .deployments
        .roll_back(
            &visitor.who,
            &visitor.tenant,
            &visitor.name,
            &fields.expected(),
        )
        .await?;
    Ok(Next::Go(visitor.here(""), "Rolled back".into()))
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/remove")]
async fn remove(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor
        .control
        .deployments
        .remove(
            &visitor.who,
            &visitor.tenant,
            &visitor.name,
            &fields.expected(),
        )
        .await?;
    Ok(Next::Go(
        visitor.in_tenant(""),
        format!("Deleted {}", visitor.name),
    ))
}

//! A deployment's denials, events and log, as they happen.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{
    DenialView, Deploy, DeploymentView, Error, EventView, Isolate, LogLine, Precondition, Right,
    Tail, WrittenPolicy,
};
use vivarium_gateway::Routes;
use vivarium_policy::Folder;

use crate::{
    answer::{Answer, Next, Problem},
    fields::Fields,
    visitor::{Visitor, with_query},
    widgets::{Tone, action, badge, card, code, empty, field, shown, time},
};

const MOST_ROWS: usize = 200;
/// Of one event's JSON.
const MOST_CHARS: usize = 8000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(activity))
        .routes(routes!(allow))
}

/// With the cursors `logs` and `events` in the query, it first waits for something newer.
#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}/activity")]
async fn activity(visitor: Visitor) -> Answer {
    visitor.require(Right::View)?;
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    let caller = visitor.query.given("caller");
    let recent = Tail {
        caller: caller.clone(),
        ..Tail::default()
    };
    if let (Ok(logs), Ok(events)) = (
        visitor.query.get("logs").parse(),
        visitor.query.get("events").parse(),
    ) {
        let [logs, events] = [logs, events].map(|after| Tail {
            after: Some(after),
            wait: true,
            caller: caller.clone(),
        });
        tokio::select! {
            page = control.logs(who, tenant, name, &logs) => drop(page?),
            page = control.events(who, tenant, name, &events) => drop(page?),
            () = visitor.shared.closing.cancelled() => {}
        }
    }
    let view = visitor.view(Right::View).await?;
    let logs = control.logs(who, tenant, name, &recent).await?;
    let events = control.events(who, tenant, name, &recent).await?;
    let denials = control.denials(who, tenant, name)?;
    let caller = caller.unwrap_or_default();
    let cursors = [
        ("logs", &*logs.next.to_string()),
        ("events", &events.next.to_string()),
        ("caller", &caller),
    ];
    let denials = denials
        .iter()
        .map(|denial| denial_row(&visitor, &view, denial));
    let denials = feed(
        "denials",
        denials,
        empty(
            "Nothing has been denied",
            "Whatever the sandbox refuses appears here.",
        ),
    );
    let events = feed(
        "events",
        events.events.iter().rev().map(event_row),
        empty("No events yet", "They appear as the plugin sends them."),
    );
    let logs = feed(
        "logs",
        logs.lines.iter().rev().map(log_row),
        empty(
            "The log is empty",
            "Lines appear as the plugin writes them.",
        ),
    );
    let is_isolated = control
        .site(tenant, name)
        .is_some_and(|site| site.isolate() == Isolate::Caller);
    let body = html! {
        div.toolbar data-follow=(with_query(&visitor.here("/activity"), &cursors)) {
            @if is_isolated {
                form.filters { (field("Caller", "", html! { input name="caller" value=(caller); })) button { "Show" } }
            }
            span #connection.live role="status" { "Live" }
            button.small type="button" data-pause aria-pressed="false" { "Pause" }
        }
        (card("Denials", "", denials))
        div.pair { (card("Events", "", events)) (card("Log", "", logs)) }
    };
    Ok(visitor.deployment_page(&view, "Activity", body))
}

fn feed(id: &str, rows: impl ExactSizeIterator<Item = Markup>, none: Markup) -> Markup {
    html! {
        ol.feed id=(id) data-live tabindex="0" aria-label={ "Latest " (id) } {
            @if rows.len() == 0 { li { (none) } }
            @for row in rows.take(MOST_ROWS) { (row) }
        }
    }
}

fn log_row(line: &LogLine) -> Markup {
    html! {
        li.line data-seq=(line.seq) {
            (time(&line.at))
            span class={ "level " (line.level) } { (line.level) }
            samp { @if let Some(caller) = &line.caller { b { (shown(caller)) " " } } (shown(&line.text)) }
        }
    }
}

fn event_row(event: &EventView) -> Markup {
    html! {
        li data-seq=(event.seq) { details {
            summary {
                span.meta { (time(&event.at)) (code(&event.feature_set)) @if let Some(to) = &event.to { span { "to " (shown(to)) } } }
                span.text { (shown(&format!("{:.500}", event.text))) }
            }
            pre { (shown(&format!("{:.MOST_CHARS$}", format!("{:#}", event.body)))) }
        } }
    }
}

fn denial_row(visitor: &Visitor, view: &DeploymentView, denial: &DenialView) -> Markup {
    let (flag, value) = (
        denial.flag.as_deref().unwrap_or_default(),
        denial.value.as_deref().unwrap_or_default(),
    );
    let widened = view
        .policy
        .as_ref()
        .and_then(|terms| Some((terms, widen(terms, flag, value)?)));
    html! {
        li.denial {
            div {
                strong { (shown(&denial.refused)) }
                p { (shown(&denial.reason)) }
                span.meta {
                    (time(&denial.at))
                    @if denial.count > 1 { span { (denial.count) " times" } }
                    @if let Some(remedy) = &denial.remedy { span { "To allow it: " (code(remedy)) } }
                }
            }
            @match widened {
                Some((terms, wider)) if *terms == wider && view.above_ceiling.is_empty() => (badge(Tone::Good, "Allowed since")),
                _ if flag.is_empty() => {},
                _ if flag == "secret" => a.button href=(visitor.here("/secrets")) { "Secrets" },
                _ if view.declared => (badge(Tone::Plain, "Allow it in the host's file")),
                _ if !visitor.who.may(Right::Manage, visitor.scope(), None) => {},
                Some(_) => (action(&visitor.here("/allow"), &[("flag", flag), ("value", value)], "Allow", None)),
                None => a.button href=(visitor.policy_address(view)) { "Edit policy" },
            }
        }
    }
}

/// The terms with one more flag, if it needs no value from a person.
fn widen(terms: &WrittenPolicy, flag: &str, value: &str) -> Option<WrittenPolicy> {
    let mut wider = terms.clone();
    let list = match flag {
        "net" => &mut wider.net,
        "allow" => &mut wider.allow,
        "dir" => &mut wider.dir,
        _ => return None,
    };
    if !list.iter().any(|given| given == value) {
        let (name, place, _) = Folder::split(value);
        list.retain(|given| {
            flag != "dir" || !matches!(Folder::split(given), (n, p, _) if n == name && p == place)
        });
        list.push(value.into());
    }
    Some(wider)
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/allow")]
async fn allow(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let declared = || Error::Declared(format!("the deployment `{}`", visitor.name));
    let view = visitor.view(Right::Manage).await?;
    let (terms, expected) = (
        view.policy.ok_or_else(declared)?,
        Precondition::unchanged(view.policy_etag),
    );
    let value = fields.get("value");
    let policy = widen(&terms, fields.get("flag"), value)
        .ok_or_else(|| Problem::invalid("edit the policy to allow that"))?;
    let deploy = Deploy {
        policy: Some(policy),
        ..Deploy::default()
    };
    visitor
        .control
        .deploy(
            &visitor.who,
            &visitor.tenant,
            &visitor.name,
            deploy,
            &expected,
        )
        .await?;
    Ok(Next::Go(
        visitor.here("/activity"),
        format!("Allowed {value}"),
    ))
}

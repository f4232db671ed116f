//! The URL to which a deployment's events are sent, and how that is going.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{Deliver, DeliveryView, DeploymentView, Isolate, Right};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    visitor::Visitor,
    widgets::{
        Tone, action, badge, banner, card, code, codes, count, empty, facts, field, form, lines,
        secret_box, shown, text_box, time,
    },
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(delivery, change))
}

#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}/delivery")]
async fn delivery(visitor: Visitor) -> Answer {
    let view = visitor.view(Right::View).await?;
    let policy = view.policy.as_ref();
    let is_isolated = policy.is_some_and(|policy| policy.isolate == Isolate::Caller);
    let hint = if is_isolated {
        "Each caller's events are its own. A caller can subscribe with MCP Events."
    } else {
        "With one, each event goes there as a signed POST, in order and at least once."
    };
    let address = visitor.here("/delivery");
    let question = "Stop delivering, and drop the events that wait?";
    let body = html! {
        div #delivery data-live {
            @match &view.delivery {
                Some(delivery) => { (card("Delivery", "", status(delivery))) }
                None => { div.card { (empty("It has no URL for its events", hint)) } }
            }
        }
        @if visitor.may_change(&view) && !is_isolated {
            (card("Settings", "Saving keeps the events that wait, and tries again at once.", form(&address, settings(&visitor, &view), "Save delivery")))
            @if view.delivery.is_some() { (action(&address, &[("remove", "yes")], "Remove delivery", Some(question))) }
        }
    };
    Ok(visitor.deployment_page(&view, "Delivery", body))
}

fn status(delivery: &DeliveryView) -> Markup {
    let state = html! {
        @if let Some(why) = &delivery.withheld { (badge(Tone::Warn, "Withheld")) " " (shown(why)) }
        @else if let Some(since) = &delivery.failing_since { (badge(Tone::Bad, "Failing")) " since " (time(since)) }
        @else { (badge(Tone::Good, "Delivering")) }
    };
    let last_error = html! {
        @if let (Some(error), Some(at)) = (&delivery.last_error, &delivery.last_error_at) { (shown(error)) ", " (time(at)) }
        @else { span.quiet { "None" } }
    };
    let last_sent = html! {
        @if let Some(at) = &delivery.delivered_at { (time(at)) } @else { span.quiet { "Never" } }
    };
    facts([
        ("URL", code(&delivery.url)),
        ("State", state),
        ("Tags", codes(&delivery.tags, "Any")),
        ("Callers", codes(&delivery.callers, "None")),
        ("Waiting", html! { (delivery.waiting) }),
        ("Skipped", html! { (delivery.skipped) }),
        ("Lost", html! { (delivery.expired) }),
        ("Last sent", last_sent),
        ("Last error", last_error),
    ])
}

fn settings(visitor: &Visitor, view: &DeploymentView) -> Markup {
    let (url, tags, callers) = match &view.delivery {
        Some(it) => (&*it.url, it.tags.join("\n"), it.callers.join("\n")),
        None => ("", String::new(), visitor.who.identity.clone()),
    };
    let is_new = view.delivery.is_none();
    let kept = (!is_new).then_some("Left empty, it stays as it is");
    html! {
        div.pair {
            (field("URL", "It must lie within the tenant's ceiling.", text_box("url", url, Some("https://"), true)))
            (field("Secret", "whsec_ and 24 to 64 bytes in base64. It is never shown again.", secret_box("secret", kept, is_new)))
        }
        div.pair {
            (lines("Tags", "One to a line. With none, every event is sent.", "tags", &tags))
            (lines("Callers", "Whose own events it gets too, one to a line, or * for all.", "callers", &callers))
        }
    }
}

/// The overview's warning, which is empty unless the delivery is failing or withheld.
pub fn warning(visitor: &Visitor, view: &DeploymentView) -> Markup {
    let Some(delivery) = &view.delivery else {
        return html! {};
    };
    let failure = delivery
        .failing_since
        .as_ref()
        .and(delivery.last_error.as_ref());
    let waiting = count(delivery.waiting as usize, "event");
    html! {
        @if let Some(why) = delivery.withheld.as_ref().or(failure) {
            (banner(Tone::Warn, "Its events are not being delivered", html! {
                p { (shown(why)) " " a href=(visitor.here("/delivery")) { (waiting) " in the backlog" } }
            }))
        }
    }
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/delivery")]
async fn change(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    let notice = if fields.given("remove").is_some() {
        control.deliveries.remove(who, tenant, name).await?;
        "Removed the delivery"
    } else {
        let deliver = Deliver {
            url: fields.given("url"),
            secret: fields.given("secret"),
            tags: Some(fields.lines("tags")),
            callers: Some(fields.lines("callers")),
        };
        control.deliveries.set(who, tenant, name, &deliver).await?;
        "Saved the delivery"
    };
    Ok(Next::Go(visitor.here("/delivery"), notice.into()))
}

//! What a deployment asks for, what its policy allows, and what each session has granted.

use std::collections::HashMap;

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{Audience, Right, SessionView, SubscriberView};
use vivarium_gateway::Routes;
use vivarium_policy::{Access, Feature, Name, Offer};

use crate::{
    answer::Answer,
    needs::{ANY_FOLDER, Need, needs, powers, secret_use},
    visitor::Visitor,
    widgets::{Tone, badge, card, code, codes, empty, shown, table, time},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(permissions))
}

#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}/permissions")]
async fn permissions(visitor: Visitor) -> Answer {
    let view = visitor.view(Right::View).await?;
    let audience = visitor
        .control
        .activity
        .sessions(&visitor.who, &visitor.tenant, &visitor.name)
        .await?;
    let running = visitor
        .control
        .sites
        .get(&visitor.tenant, &visitor.name)
        .and_then(|site| site.running());
    let offer = running.map(|running| running.offer());
    let asks = html! {
        @match &offer {
            Some(offer) => (asks(offer)),
            None => (empty("It is stopped", "A stopped deployment can reach nothing.")),
        }
        @if visitor.may_change(&view) { div.body { a.button href=(visitor.policy_address(&view)) { "Edit policy" } } }
    };
    let body = html! {
        div #permissions.stack data-live data-follow="" {
            (card("Access", "What the plugin asks for, and what its policy allows.", asks))
            @if let Some(offer) = offer.filter(|offer| !offer.manifest().features.is_empty()) {
                (card("Feature sets", "An agent gets only those that it grants.", features(&offer, &audience)))
            }
            (card("Sessions", "The agents connected to this host, and what each has granted.", sessions(&audience.sessions)))
            @if !audience.subscribers.is_empty() {
                (card("Subscribers", "Events wait for these while they are away.", subscribers(&audience.subscribers)))
            }
        }
    };
    Ok(visitor.deployment_page(&view, "Permissions", body))
}

fn verdict(is_allowed: bool) -> Markup {
    if is_allowed {
        badge(Tone::Good, "Allowed")
    } else {
        badge(Tone::Bad, "Not allowed")
    }
}

fn asks(offer: &Offer) -> Markup {
    // Feature sets often ask for the same thing, which gets one row.
    let mut rows = Vec::new();
    let mut places = HashMap::new();
    for (need, feature) in needs(offer.manifest()) {
        let (what, allowed) = judge(offer, need);
        let at = *places.entry(what.0.clone()).or_insert(rows.len());
        if at == rows.len() {
            rows.push((what, Vec::new(), allowed));
        }
        rows[at].1.push(feature);
    }
    let row = |(what, features, allowed): (_, Vec<Option<&Name>>, _)| {
        let features = features
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        [what, codes(features, "The whole plugin"), allowed]
    };
    let none = empty(
        "It asks for nothing",
        "No address, folder, secret or variable reaches it.",
    );
    table(
        ["It asks to", "For", "Policy"],
        rows.into_iter().map(row),
        none,
    )
}

/// A need in words, and what the policy makes of it. Neither names a path on the host.
fn judge(offer: &Offer, need: Need) -> (Markup, Markup) {
    let policy = offer.policy();
    match need {
        Need::Address(template) => {
            let Some(rule) = offer
                .manifest()
                .address(template, |name| offer.setting(name))
            else {
                return (
                    html! { "Reach " (code(template)) },
                    badge(Tone::Bad, "Lacks a setting"),
                );
            };
            let parts: Vec<_> = policy
                .net
                .iter()
                .filter(|allowed| allowed.overlaps(&rule))
                .collect();
            let allowed = if parts.is_empty() || parts.iter().any(|allowed| allowed.covers(&rule)) {
                verdict(!parts.is_empty())
            } else {
                html! { (badge(Tone::Warn, "Only")) " " (codes(parts, "")) }
            };
            (html! { "Reach " (code(&rule.to_string())) }, allowed)
        }
        Need::Folder(name, access) => {
            let given = policy
                .folders
                .iter()
                .filter(|folder| folder.name.as_deref().unwrap_or(ANY_FOLDER) == name);
            let most = given.clone().map(|folder| folder.access).max();
            let allowed = html! {
                @if most.is_some_and(|most| most < access) { (badge(Tone::Warn, "Read only")) } @else { (verdict(most.is_some())) }
                " " (codes(given.filter_map(|folder| folder.alias.as_ref()), ""))
            };
            let verb = if access == Access::Write {
                "Write to "
            } else {
                "Read "
            };
            (
                html! { (verb) @if name == ANY_FOLDER { "the folders it is given" } @else { "the folder " (code(name)) } },
                allowed,
            )
        }
        Need::Secret(name, need) => (
            html! { "Use the secret " (code(name)) small { (shown(&secret_use(need))) } },
            if policy.secrets.contains(name) {
                verdict(true)
            } else {
                badge(Tone::Bad, "Not set")
            },
        ),
        Need::Variable(name) => (
            html! { "Read the variable " (code(name)) },
            verdict(policy.env.contains_key(name)),
        ),
        Need::Webhook(name) => {
            let is_open = offer
                .manifest()
                .signature(name)
                .is_none_or(|signature| policy.secrets.contains(&signature.secret));
            (
                html! { "Receive the webhook " (code(name)) },
                verdict(is_open),
            )
        }
    }
}

fn features(offer: &Offer, audience: &Audience) -> Markup {
    let row = |(name, feature): (&Name, &Feature)| {
        let lacks: Vec<_> = offer
            .shortfalls()
            .iter()
            .filter(|lack| lack.feature_set.as_ref() == Some(name))
            .collect();
        let has = |session: &&SessionView| {
            session
                .granted
                .feature_sets
                .iter()
                .any(|set| **set == **name)
        };
        [
            html! { (code(name)) small { (shown(&feature.description)) } },
            html! { (powers(feature)) },
            html! { (verdict(lacks.is_empty())) @for lack in lacks { small { "It needs " (shown(&lack.need)) } } },
            html! { (audience.sessions.iter().filter(has).count()) " of " (audience.sessions.len()) },
        ]
    };
    table(
        ["Feature set", "What it does", "Policy", "Sessions"],
        offer.manifest().features.iter().map(row),
        html! {},
    )
}

fn sessions(sessions: &[SessionView]) -> Markup {
    let row = |session: &SessionView| {
        [
            html! { strong { (shown(&session.identity)) } small { (shown(&session.subscriber)) } },
            html! { (if session.mcpl { "MCPL" } else { "MCP" }) small { (session.revision.as_deref().unwrap_or_default()) } },
            codes(&session.granted.feature_sets, "None"),
            codes(&session.granted.capabilities, "None"),
            time(&session.opened),
        ]
    };
    let none = empty(
        "No agent is connected",
        "A session appears here as soon as it opens.",
    );
    table(
        ["Agent", "Speaks", "Feature sets", "Capabilities", "Since"],
        sessions.iter().map(row),
        none,
    )
}

fn subscribers(subscribers: &[SubscriberView]) -> Markup {
    let row = |subscriber: &SubscriberView| {
        [
            html! { strong { (shown(&subscriber.identity)) } small { (shown(&subscriber.name)) } },
            if subscriber.online {
                badge(Tone::Good, "Online")
            } else {
                badge(Tone::Plain, "Away")
            },
            codes(&subscriber.granted.feature_sets, "None"),
            html! { (subscriber.waiting) },
            html! { (subscriber.skipped) },
            html! { (subscriber.expired) },
        ]
    };
    table(
        [
            "Agent",
            "State",
            "Feature sets",
            "Waiting",
            "Skipped",
            "Expired",
        ],
        subscribers.iter().map(row),
        html! {},
    )
}

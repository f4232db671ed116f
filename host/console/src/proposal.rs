//! What waits for approval, and the verdict on it.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{DeploymentView, Isolate, PendingView, ProposalView, Right};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    visitor::Visitor,
    widgets::{action, card, code, codes, diff, difference, facts, shown, time},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(approve))
        .routes(routes!(reject))
}

/// The card for what waits. Its buttons hold only while the deployment is as it is shown here.
pub fn approval(visitor: &Visitor, view: &DeploymentView, pending: &PendingView) -> Markup {
    let (title, about) = match pending.upgrade {
        Some(_) => (
            "An upgrade waits for approval",
            "It needs more than the running plugin does.",
        ),
        None => (
            "Changes wait for approval",
            "The plugin has changed what it says. Agents do not see this yet.",
        ),
    };
    let values = [
        ("digest", pending.digest.as_str()),
        ("etag", view.etag.as_deref().unwrap_or_default()),
    ];
    let body = html! {
        @if let Some(proposal) = &pending.proposal {
            div.pair { (origin(proposal, pending.upgrade.as_deref().unwrap_or_default())) (grants(proposal)) }
            @if !proposal.adds.is_empty() { h3.body { "What it adds to the policy" } (difference(&proposal.adds, &[])) }
            @if !proposal.removes.is_empty() { h3.body { "What it takes away" } (difference(&[], &proposal.removes)) }
            h3.body { "What the plugin changes" }
        }
        (diff(&pending.diff))
        @if visitor.may(Right::Manage) {
            div.body.actions {
                (action(&visitor.here("/approve"), &values, "Approve", None))
                @if pending.proposal.is_some() {
                    (action(&visitor.here("/reject"), &values, "Reject", Some("Discard this upgrade?")))
                }
            }
        }
    };
    html! { div.attention { (card(title, about, body)) } }
}

fn origin(proposal: &ProposalView, version: &str) -> Markup {
    let mut rows = Vec::from_iter(
        proposal
            .plugin
            .as_deref()
            .map(|name| ("Plugin", code(name))),
    );
    rows.extend([
        ("Version", shown(version)),
        ("Digest", code(&proposal.digest)),
    ]);
    rows.extend(
        proposal
            .source
            .as_deref()
            .map(|source| ("Source", code(source))),
    );
    rows.extend(proposal.by.as_deref().map(|by| ("Proposed by", shown(by))));
    rows.extend(proposal.at.as_deref().map(|at| ("When", time(at))));
    facts(rows)
}

/// The whole policy that the upgrade would run under. What reaches outside the sandbox is named
/// even when there is none.
fn grants(
    ProposalView {
        policy, secrets, ..
    }: &ProposalView,
) -> Markup {
    let mut rows = vec![
        ("Folders", codes(&policy.dir, "None")),
        ("Addresses", codes(&policy.net, "None")),
        ("Secrets", codes(secrets, "None")),
        ("Risks", codes(&policy.allow, "None")),
        (
            "Tools",
            codes(
                policy.tool.iter().flatten(),
                if policy.tool.is_some() { "None" } else { "All" },
            ),
        ),
    ];
    if !policy.header.is_empty() {
        let names = Vec::from_iter(policy.header.keys().cloned());
        rows.push(("Headers", codes(&names, "")));
    }
    if !policy.secret_in.is_empty() {
        rows.push(("Places for secrets", codes(&policy.secret_in, "")));
    }
    for (term, pairs) in [
        ("Settings", &policy.set),
        ("Variables", &policy.env),
        ("Limits", &policy.limit),
    ] {
        if !pairs.is_empty() {
            rows.push((
                term,
                codes(
                    pairs.iter().map(|(name, value)| format!("{name}={value}")),
                    "",
                ),
            ));
        }
    }
    if !policy.args.is_empty() {
        rows.push(("Arguments", codes(policy.args.iter(), "")));
    }
    if policy.isolate == Isolate::Caller {
        rows.push(("Callers", html! { "Kept apart" }));
    }
    facts(rows)
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/approve")]
async fn approve(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    control
        .deployments
        .approve(who, tenant, name, fields.get("digest"), &fields.expected())
        .await?;
    Ok(Next::Go(visitor.here(""), "Approved".into()))
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/reject")]
async fn reject(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    control
        .deployments
        .reject(who, tenant, name, fields.get("digest"), &fields.expected())
        .await?;
    Ok(Next::Go(visitor.here(""), "Rejected".into()))
}

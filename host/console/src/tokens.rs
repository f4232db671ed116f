//! The tokens of a tenant, or of the operator.

use maud::html;
use utoipa_axum::routes;
use vivarium_control::{NewToken, Right, TokenView};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    layout::heading,
    visitor::Visitor,
    widgets::{Tone, action, badge, card, codes, copyable, empty, field, form, table, time},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(tokens, create))
        .routes(routes!(rotate))
        .routes(routes!(revoke))
}

#[utoipa::path(get, path = "/console/tokens")]
async fn tokens(visitor: Visitor) -> Answer {
    let tokens = visitor.control.tokens.list(&visitor.who, visitor.scope())?;
    let row = |token: TokenView| {
        let button = |page, label: &str, what: &str| {
            let question = format!("{label} {}? {what}", token.name);
            action(
                &visitor.in_scope(page, &[]),
                &[("name", &token.name)],
                label,
                Some(&question),
            )
        };
        let buttons = html! {
            @if token.declared { (badge(Tone::Plain, "Declared in a file")) } @else {
                div.actions {
                    @if !token.expired {
                        (button("tokens/rotate", "Rotate", "Its text changes and its sessions end. It keeps its place in the events."))
                    }
                    (button("tokens/revoke", "Revoke", "Its sessions end and its own secrets are deleted."))
                }
            }
        };
        let expires = token
            .expires
            .as_deref()
            .map_or(html! { span.quiet { "Never" } }, time);
        [
            html! { strong data-works=[(!token.expired).then(|| edition(&token))] { (token.name) } },
            badge(Tone::Plain, token.role.to_string()),
            codes(&token.deployment, "Everything"),
            html! { (expires) @if token.expired { " " (badge(Tone::Bad, "Expired")) } },
            buttons,
        ]
    };
    let none = empty(
        "No tokens yet",
        "Make one for each agent or person, so that each can be revoked alone.",
    );
    let sites = visitor
        .scope()
        .map(|tenant| visitor.control.sites.list(Some(tenant)))
        .unwrap_or_default();
    let fields = html! {
        div.pair {
            (field("Name", "", html! { input name="name" required spellcheck="false"; }))
            (field("Role", "", html! { select name="role" {
                option value="caller" { "Caller: uses deployments" }
                option value="viewer" { "Viewer: reads, and calls nothing" }
                option value="admin" { "Admin: does everything" }
            } }))
            (field("Opens", "", html! { select name="deployment" {
                option value="" { "Everything" }
                @for site in &sites { option { (site.name) } }
            } }))
            (field("Expires", "", html! { input name="expires" placeholder="Never, or a span such as 30d"; }))
        }
    };
    let about = visitor.scope().map_or(
        "The operator's tokens, which hold in every tenant.",
        |_| "For this tenant's agents and people.",
    );
    let body = html! {
        (heading("Tokens", about, html! {}))
        div #tokens.card data-live data-follow="" { (table(["Token", "Role", "Opens", "Expires", ""], tokens.into_iter().map(row), none)) }
        @if visitor.deployment().is_none() {
            (card("New token", "", form(&visitor.in_scope("tokens", &[]), fields, "Create token")))
        }
    };
    Ok(visitor.page("Tokens", "Tokens", body))
}

/// Tells one text of a token from the next, without the text.
fn edition(token: &TokenView) -> String {
    format!(
        "{} {}",
        token.name,
        token.created.as_deref().unwrap_or_default()
    )
}

fn reveal_once(token: TokenView) -> Next {
    reveal(
        &token.name,
        &edition(&token),
        token.token.as_deref().unwrap_or_default(),
    )
}

/// Shows a new token's text. The script hides it whenever the page no longer has this edition as
/// one that works.
pub fn reveal(name: &str, edition: &str, text: &str) -> Next {
    Next::Pin(html! {
        div.banner.good.revealed role="status" tabindex="-1" data-token=(name) data-edition=(edition) {
            div.works {
                strong { "Copy the token " (name) " now: it is not shown again" }
                (copyable(text))
            }
            strong.ended { "The token " (name) " has since expired, or been rotated or revoked" }
            div { button.small type="button" data-dismiss { "Dismiss" } }
        }
    })
}

#[utoipa::path(post, path = "/console/tokens")]
async fn create(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor.require(Right::Manage)?;
    let new = NewToken {
        name: fields.get("name").into(),
        role: fields.get("role").parse()?,
        deployment: fields.given("deployment"),
        expires: fields.given("expires"),
    };
    Ok(reveal_once(
        visitor
            .control
            .tokens
            .create(&visitor.who, visitor.scope(), new)
            .await?,
    ))
}

#[utoipa::path(post, path = "/console/tokens/rotate")]
async fn rotate(visitor: Visitor, fields: Fields) -> Answer<Next> {
    Ok(reveal_once(
        visitor
            .control
            .tokens
            .rotate(&visitor.who, visitor.scope(), fields.get("name"))
            .await?,
    ))
}

#[utoipa::path(post, path = "/console/tokens/revoke")]
async fn revoke(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor
        .control
        .tokens
        .revoke(&visitor.who, visitor.scope(), fields.get("name"))
        .await?;
    Ok(Next::Stay(format!("Revoked {}", fields.get("name"))))
}

//! A deployment's webhooks, and the tokens of those that have no signature.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{Isolate, Right, WebhookOwner, WebhookView};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    tokens::reveal,
    visitor::Visitor,
    widgets::{action, card, code, copyable, table, time},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(change_token))
}

fn is_isolated(visitor: &Visitor) -> bool {
    visitor
        .control
        .sites
        .get(&visitor.tenant, &visitor.name)
        .is_some_and(|site| site.isolate() == Isolate::Caller)
}

/// Whose webhooks the page is about. Where callers are isolated, a visitor who is one sees its own
/// webhooks.
fn owner(visitor: &Visitor) -> WebhookOwner<'_> {
    let caller =
        (is_isolated(visitor) && visitor.may(Right::Call)).then_some(visitor.who.identity.as_str());
    WebhookOwner {
        tenant: &visitor.tenant,
        deployment: &visitor.name,
        caller,
    }
}

/// Tells one token of a webhook from the next, without its text.
fn edition(webhook: &WebhookView) -> Option<String> {
    Some(format!(
        "{} {}",
        webhook.name,
        webhook.token_created.as_ref()?
    ))
}

/// The overview's card. It is empty if the plugin has no webhook, or the visitor may not see them.
pub fn section(visitor: &Visitor) -> Answer<Markup> {
    let owner = owner(visitor);
    if owner.caller.is_none() && !visitor.may(Right::View) {
        return Ok(html! {});
    }
    let may_change = owner.caller.is_some() || visitor.may(Right::Manage);
    let address = visitor.here("/webhooks");
    let row = |webhook: &WebhookView| {
        let name = webhook.name.as_str();
        let question = "Its sender is refused until you give it a new token. Go on?";
        let takes = html! {
            @if webhook.signed { "A signature" }
            @else if let Some(created) = &webhook.token_created {
                span data-works=[edition(webhook)] { "Its token, made " (time(created)) }
            }
            @else { span.quiet { "No token of its own" } }
        };
        let buttons = html! {
            @if may_change && !webhook.signed {
                div.actions {
                    @if webhook.token_created.is_some() {
                        (action(&address, &[("hook", name)], "Rotate", Some(question)))
                        (action(&address, &[("hook", name), ("revoke", "yes")], "Revoke", Some(question)))
                    } @else {
                        (action(&address, &[("hook", name)], "Create token", None))
                    }
                }
            }
        };
        [
            code(name),
            copyable(&format!("{}{}", visitor.origin, webhook.path)),
            takes,
            buttons,
        ]
    };
    let webhooks = visitor.control.webhooks.list(&visitor.who, owner)?;
    let list = html! {
        div #webhooks data-live { (table(["Webhook", "Address", "Takes", ""], webhooks.iter().map(row), html! {})) }
    };
    let about = "A webhook's token opens that webhook and nothing else.";
    Ok(html! { @if !webhooks.is_empty() { (card("Webhooks", about, list)) } })
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/webhooks")]
async fn change_token(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let name = fields.get("hook");
    if fields.given("revoke").is_some() {
        visitor
            .control
            .webhooks
            .revoke_token(&visitor.who, owner(&visitor), name)
            .await?;
        return Ok(Next::Stay(format!("Revoked the token of {name}")));
    }
    let webhook = visitor
        .control
        .webhooks
        .rotate_token(&visitor.who, owner(&visitor), name)
        .await?;
    let address = format!("{}{}", visitor.origin, webhook.path_with_token());
    Ok(reveal(
        &format!("of the webhook {name}"),
        &edition(&webhook).unwrap_or_default(),
        &address,
    ))
}

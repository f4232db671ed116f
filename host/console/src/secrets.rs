//! A deployment's secrets, which go in and never come out.

use maud::html;
use utoipa_axum::routes;
use vivarium_control::{Isolate, Right, SecretView};
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    fields::Fields,
    visitor::Visitor,
    widgets::{action, card, code, codes, empty, field, form, secret_box, table, time},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(secrets, set))
}

#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}/secrets")]
async fn secrets(visitor: Visitor) -> Answer {
    let view = visitor.view(Right::Know).await?;
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    let site = control.sites.get(tenant, name);
    let address = visitor.here("/secrets");
    let is_isolated = site
        .as_ref()
        .is_some_and(|site| site.isolate() == Isolate::Caller);
    let offer = site
        .and_then(|site| site.running())
        .map(|running| running.offer());
    let asked: std::collections::BTreeSet<_> = offer
        .iter()
        .flat_map(|offer| offer.manifest().secrets())
        .collect();
    let takes_any = offer.as_ref().is_none_or(|offer| offer.manifest().open);
    let is_admin = visitor.may(Right::Manage);
    let row = |secret: SecretView| {
        let caller = secret.caller.as_deref().unwrap_or_default();
        let values = [
            ("secret", &*secret.name),
            ("caller", caller),
            ("delete", "yes"),
        ];
        let may_delete = is_admin || caller == who.identity && visitor.may(Right::Call);
        let delete = html! { @if may_delete { (action(&address, &values, "Delete", Some("Delete this secret?"))) } };
        [
            code(&secret.name),
            codes(&secret.caller, "Every caller"),
            time(&secret.updated),
            delete,
        ]
    };
    let takes_some = takes_any || !asked.is_empty();
    let hint = if takes_some {
        "The plugin only ever holds a placeholder."
    } else {
        "This plugin asks for none."
    };
    let rows = control
        .secrets
        .list(who, tenant, name)?
        .into_iter()
        .map(row);
    let fields = html! {
        div.pair {
            (field("Name", "", html! {
                @if takes_any { input name="secret" required; }
                @else { select name="secret" { @for name in &asked { option { (name) } } } }
            }))
            (field("Value", "", secret_box("value", None, true)))
        }
        @if !is_admin { input type="hidden" name="caller" value=(who.identity); }
        @else if is_isolated { (field("Caller", "A token's name. Left empty, it serves every caller.", html! { input name="caller"; })) }
    };
    let body = html! {
        div.card { (table(["Secret", "For", "Set", ""], rows, empty("No secrets are stored", hint))) }
        @if takes_some && (is_admin || is_isolated && visitor.may(Right::Call)) {
            (card("Set a secret", "It is encrypted, and never shown again.", form(&address, fields, "Save secret")))
        }
    };
    Ok(visitor.deployment_page(&view, "Secrets", body))
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/secrets")]
async fn set(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let Visitor {
        who,
        control,
        tenant,
        name,
        ..
    } = &visitor;
    let secret = fields.get("secret");
    let caller = fields.given("caller");
    let caller = caller.as_deref();
    let notice = if fields.given("delete").is_some() {
        control
            .secrets
            .delete(who, tenant, name, secret, caller)
            .await?;
        format!("Deleted {secret}")
    } else {
        control
            .secrets
            .set(who, tenant, name, secret, caller, fields.get("value"))
            .await?;
        format!("Saved {secret}")
    };
    Ok(Next::Go(visitor.here("/secrets"), notice))
}

//! A tenant's ceiling, which only the operator changes.

use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{Ceiling, Right, Share};
use vivarium_gateway::Routes;
use vivarium_policy::{Access, Folder, Risk};

use crate::{
    HOME,
    answer::{Answer, Next},
    fields::{Fields, pair_lines},
    layout::heading,
    needs::risk_choice,
    visitor::Visitor,
    widgets::{action, card, codes, facts, form, hidden, lines},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show, save))
        .routes(routes!(delete))
}

#[utoipa::path(get, path = "/console/t/{tenant}/ceiling")]
async fn show(visitor: Visitor) -> Answer {
    visitor.require(Right::View)?;
    let tenant = visitor.control.tenants.get(&visitor.who, &visitor.tenant)?;
    let question = format!(
        "Delete {} with all its deployments, data, secrets and tokens?",
        tenant.name
    );
    let as_shown = [("etag", tenant.etag.as_deref().unwrap_or_default())];
    let delete = action(
        &visitor.in_tenant("/delete"),
        &as_shown,
        "Delete tenant",
        Some(&question),
    );
    let about = if tenant.declared {
        "It is declared in the host's file."
    } else {
        "Only the operator changes it."
    };
    let body = html! {
        (heading("Ceiling", "The most that this tenant's admins can give to any plugin.", html! {}))
        @if visitor.who.may(Right::Manage, None, None) && !tenant.declared {
            div.card { (form(&visitor.in_tenant("/ceiling"), editor(&tenant.ceiling, tenant.etag.as_deref()), "Save ceiling")) }
            (card("Delete this tenant", "Only its entries in the audit log remain.", html! { div.body { (delete) } }))
        } @else {
            (card("What may be given", about, summary(&tenant.ceiling)))
        }
    };
    Ok(visitor.page("Ceiling", "Ceiling", body))
}

fn mode(share: &Share) -> &'static str {
    if share.write { ":rw" } else { "" }
}

fn summary(ceiling: &Ceiling) -> Markup {
    facts([
        ("Addresses", codes(&ceiling.net, "None")),
        (
            "Folders",
            codes(
                ceiling
                    .dir
                    .iter()
                    .map(|(name, share)| format!("{name}{}", mode(share))),
                "None",
            ),
        ),
        ("Risks", codes(&ceiling.allow, "None")),
        (
            "Limits",
            codes(pair_lines(&ceiling.limit).lines(), "The defaults"),
        ),
        (
            "Quotas",
            codes(pair_lines(&ceiling.quota).lines(), "The defaults"),
        ),
    ])
}

fn editor(ceiling: &Ceiling, etag: Option<&str>) -> Markup {
    let folder = |(name, share): (&String, &Share)| {
        format!(
            "{name}={}{}\n",
            share.path.clone().unwrap_or_default().display(),
            mode(share)
        )
    };
    let folders: String = ceiling.dir.iter().map(folder).collect();
    html! {
        (hidden("etag", etag))
        div.pair {
            (lines("Addresses", "One on each line, such as https://*.example.com or tcp://db.example.com:5432", "net", &ceiling.net.join("\n")))
            (lines("Folders", "NAME=/path, with :rw to allow writing. The tenant sees only the name.", "dir", &folders))
            (lines("Highest limits", "NAME=VALUE, such as memory=256MiB", "limit", &pair_lines(&ceiling.limit)))
            (lines("Quotas", "NAME=VALUE, such as deployments=20", "quota", &pair_lines(&ceiling.quota)))
        }
        fieldset { legend { "Risks that it may accept" } @for risk in Risk::ALL { (risk_choice(risk, &ceiling.allow, false)) } }
    }
}

#[utoipa::path(post, path = "/console/t/{tenant}/ceiling")]
async fn save(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor.who.require(Right::Manage, None, None)?;
    let share = |(name, place): (String, String)| {
        let text = format!("folder={place}");
        let (_, path, access) = Folder::split(&text);
        (
            name,
            Share {
                path: Some(path.into()),
                write: access == Access::Write,
            },
        )
    };
    let ceiling = Ceiling {
        dir: fields.pairs("dir")?.into_iter().map(share).collect(),
        net: fields.lines("net"),
        allow: fields.lines("allow"),
        limit: fields.pairs("limit")?,
        quota: fields.pairs("quota")?,
    };
    visitor
        .control
        .tenants
        .set_ceiling(&visitor.who, &visitor.tenant, ceiling, &fields.expected())
        .await?;
    Ok(Next::Go(
        visitor.in_tenant("/ceiling"),
        "Saved the ceiling".into(),
    ))
}

#[utoipa::path(post, path = "/console/t/{tenant}/delete")]
async fn delete(visitor: Visitor, fields: Fields) -> Answer<Next> {
    visitor
        .control
        .tenants
        .delete(&visitor.who, &visitor.tenant, &fields.expected())
        .await?;
    Ok(Next::Go(HOME.into(), format!("Deleted {}", visitor.tenant)))
}

//! Deploying in two steps: the plugin is fetched and kept, and runs only once its consent form has
//! been sent.

use axum::body::{Body, HttpBody as _};
use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{
    Deploy, DeploymentView, Error, MAX_PLUGIN_BYTES, Precondition, Right, changes, clean_secret,
    losses, show_digest,
};
use vivarium_gateway::{Routes, read_body};
use vivarium_policy::{Manifest, Name, Offering, invisible};

use crate::{
    answer::{Answer, Next, Problem},
    consent::Consent,
    fields::Fields,
    layout::heading,
    needs::powers,
    policy_form::read_policy,
    visitor::{Visitor, with_query},
    widgets::{
        Tone, banner, card, code, count, diff, difference, facts, field, form, hidden, shown,
    },
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(choose, fetch))
        .routes(routes!(review, consent))
}

impl Visitor {
    pub fn consent_address(&self, name: &str, digest: &str) -> String {
        with_query(
            &self.in_tenant("/consent"),
            &[("name", name), ("plugin", digest)],
        )
    }

    /// The deployment of that name, if there is one already.
    async fn existing(&self, name: &str) -> Answer<Option<DeploymentView>> {
        self.who.require(Right::Manage, self.scope(), Some(name))?;
        match self
            .control
            .deployments
            .get(&self.who, &self.tenant, name)
            .await
        {
            Err(Error::NotFound(_)) => Ok(None),
            Ok(view) if view.declared => {
                Err(Error::Declared(format!("the deployment `{name}`")).into())
            }
            view => Ok(Some(view?)),
        }
    }
}

#[utoipa::path(get, path = "/console/t/{tenant}/deploy")]
async fn choose(visitor: Visitor) -> Answer {
    visitor.require(Right::Manage)?;
    visitor.control.tenants.get(&visitor.who, &visitor.tenant)?;
    let name = visitor.query.get("name").parse::<Name>().ok();
    let title = name
        .as_ref()
        .map_or("Deploy a plugin".into(), |name| format!("Upgrade {name}"));
    let reference = html! { input name="reference" placeholder="oci://ghcr.io/acme/weather:1.2" spellcheck="false"; };
    let fields = html! {
        (field("Plugin file", "A WebAssembly component.", html! { input type="file" accept=".wasm"; }))
        p.or { "or" }
        (field("Registry reference", "Or the URL of a remote MCP server.", reference))
        hr;
        (field("Name", "The last part of its address. Left empty, it is the plugin's own name.", html! {
            input name="name" value=[name.as_deref()] spellcheck="false";
        }))
    };
    let body = html! {
        (heading(&title, "Nothing runs until you have seen what it asks for.", html! {}))
        div.card.narrow { (form(&visitor.in_tenant("/deploy"), fields, "Review")) }
    };
    Ok(visitor.page("Deployments", &title, body))
}

/// The body is the file, if one was chosen, so the other fields are in the query.
#[utoipa::path(post, path = "/console/t/{tenant}/deploy")]
async fn fetch(visitor: Visitor, body: Body) -> Answer<Next> {
    visitor.require(Right::Manage)?;
    let Visitor {
        who,
        control,
        tenant,
        ..
    } = &visitor;
    let fields = &visitor.query;
    let name = fields
        .given("name")
        .map(Name::try_from)
        .transpose()
        .map_err(Problem::invalid)?;
    let account = control.accounts.get(tenant)?;
    let turn = account
        .turn_to_upload(
            body.size_hint()
                .upper()
                .unwrap_or(u64::MAX)
                .min(MAX_PLUGIN_BYTES),
        )
        .await;
    let file = turn
        .receive(read_body(body, MAX_PLUGIN_BYTES as usize))
        .await
        .map_err(Error::from)??;
    let plugin = match (fields.given("reference"), file.is_empty()) {
        (None, false) => {
            control
                .plugins
                .upload(
                    who,
                    tenant,
                    file.into(),
                    fields.get("file").trim_end_matches(".wasm"),
                )
                .await?
        }
        (Some(reference), true) => {
            // A pull takes a turn of its own.
            drop(turn);
            control.plugins.fetch(who, tenant, &reference).await?
        }
        _ => {
            return Err(Problem::invalid(
                "give either a file that is not empty, or a reference",
            ));
        }
    };
    let name = name.as_ref().unwrap_or(&plugin.manifest.name);
    visitor.existing(name).await?;
    Ok(Next::Go(
        visitor.consent_address(name, &show_digest(&plugin.digest)),
        String::new(),
    ))
}

/// The digest of a plugin that the tenant has. It refuses a reference, since a link must not make
/// the host dial a registry.
fn kept_digest(fields: &Fields) -> Answer<&str> {
    Some(fields.get("plugin"))
        .filter(|text| !text.contains('/'))
        .ok_or_else(|| Problem::invalid("that is no digest"))
}

#[utoipa::path(get, path = "/console/t/{tenant}/consent")]
async fn review(visitor: Visitor) -> Answer {
    let Visitor {
        who,
        control,
        tenant,
        ..
    } = &visitor;
    let name = visitor.query.get("name");
    let existing = visitor.existing(name).await?;
    name.parse::<Name>().map_err(Problem::invalid)?;
    let plugin = control
        .plugins
        .fetch(who, tenant, kept_digest(&visitor.query)?)
        .await?;
    let digest = show_digest(&plugin.digest);
    let running = existing.as_ref().and_then(|view| view.digest.as_deref());
    let old = match running.filter(|running| *running != digest) {
        Some(running) => Some(control.plugins.fetch(who, tenant, running).await?),
        None => None,
    };
    let (title, submit) = match (&existing, &old) {
        (None, _) => (format!("Deploy {name}"), "Allow and deploy"),
        (_, Some(_)) => (format!("Upgrade {name}"), "Allow and upgrade"),
        (_, None) => (format!("Policy of {name}"), "Save policy"),
    };
    let stored = if existing.is_some() {
        control.secrets.list(who, tenant, name)?
    } else {
        Vec::new()
    };
    let consent = Consent {
        manifest: &plugin.manifest,
        ceiling: &control.tenants.get(who, tenant)?.ceiling,
        policy: &existing
            .as_ref()
            .and_then(|view| view.policy.clone())
            .unwrap_or_default(),
        secrets: &stored,
        is_new: existing.is_none(),
    };
    let etag = existing.as_ref().and_then(|view| {
        if old.is_some() {
            &view.etag
        } else {
            &view.policy_etag
        }
        .as_deref()
    });
    let fields = html! {
        (hidden("name", Some(name)))
        (hidden("plugin", Some(&digest)))
        (hidden("running", running))
        (hidden("etag", etag))
        (consent.fields())
    };
    let invisible = invisible::find(&serde_json::json!([
        plugin.manifest,
        plugin.surface.offering
    ]));
    let waiting = existing
        .as_ref()
        .and_then(|view| view.pending.as_ref()?.upgrade.as_deref());
    let body = html! {
        (heading(&title, "It gets what you allow here, and nothing else.", html! {}))
        @if !invisible.is_empty() {
            (banner(Tone::Bad, "It has invisible characters, which a model reads and a person does not", html! {
                ul { @for finding in &invisible { li { (finding.place) ": " (finding.count) " " (shown(&finding.spells)) } } }
            }))
        }
        @if let Some(version) = waiting {
            (banner(Tone::Warn, "An upgrade waits for approval", html! {
                p {
                    @if old.is_some() { "Sending this form discards the proposal of version " (shown(version)) "." }
                    @else { "Version " (shown(version)) " goes on waiting. If a policy came with it, approving it will replace this one." }
                }
            }))
        }
        @if let Some(old) = &old {
            @let (changed, lost) = (changes(old, &plugin), [consent.dropped(), losses(old, &plugin)].concat());
            (card("What changes", "", html! {
                @if changed.is_empty() { p.body { "It says and asks for nothing new." } } @else { (diff(&changed.diff())) }
            }))
            @if !lost.is_empty() {
                (card("What it takes away", "The deployment has these now, and the new plugin does not name them.", difference(&[], &lost)))
            }
        }
        div.split {
            (card("What it asks for", "", form(&visitor.in_tenant("/consent"), fields, submit)))
            (about(&plugin.manifest, &plugin.surface.offering, &digest))
        }
    };
    Ok(visitor.page("Deployments", &title, body))
}

fn about(manifest: &Manifest, offering: &Offering, digest: &str) -> Markup {
    let body = html! {
        p.body { (shown(&manifest.description)) }
        (facts([("Version", shown(&manifest.version)), ("Digest", code(digest))]))
        @if !manifest.features.is_empty() {
            details.body open {
                summary { (count(manifest.features.len(), "feature set")) ", each for an agent to grant" }
                ul.plain { @for (name, feature) in &manifest.features {
                    li { (code(name)) " " (shown(&feature.description)) small { "It " (powers(feature)) "." } }
                } }
            }
        }
        @if !offering.tools.is_empty() {
            details.body {
                summary { (count(offering.tools.len(), "tool")) }
                ul.plain { @for tool in &offering.tools {
                    li { (code(&tool.name)) small { (shown(tool.description.as_deref().unwrap_or_default())) } }
                } }
            }
        }
    };
    card(&manifest.name, "", body)
}

#[utoipa::path(post, path = "/console/t/{tenant}/consent")]
async fn consent(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let Visitor {
        who,
        control,
        tenant,
        ..
    } = &visitor;
    let name = fields.get("name");
    let existing = visitor.existing(name).await?;
    let digest = kept_digest(&fields)?;
    let plugin = control.plugins.fetch(who, tenant, digest).await?;
    let earlier = existing.and_then(|view| view.policy).unwrap_or_default();
    let secrets: Vec<_> = fields
        .under("secret.")
        .filter(|(_, value)| !value.is_empty())
        .collect();
    for (secret, value) in &secrets {
        clean_secret(value)
            .map_err(|error| Problem::invalid(format!("the secret `{secret}`: {error}")))?;
    }
    let policy = Some(read_policy(&fields, &plugin.manifest, &earlier)?);
    // Naming the running plugin again would withdraw an upgrade that waits.
    let new_plugin = (digest != fields.get("running")).then(|| digest.to_owned());
    let notice = if new_plugin.is_some() {
        format!("Deployed {name}")
    } else {
        "Saved the policy".into()
    };
    let expected = Precondition::unchanged(fields.given("etag"));
    control
        .deployments
        .deploy(
            who,
            tenant,
            name,
            Deploy {
                plugin: new_plugin,
                policy,
                approve: true,
            },
            &expected,
        )
        .await?;
    for (secret, value) in secrets {
        control
            .secrets
            .set(who, tenant, name, secret, None, value)
            .await?;
    }
    Ok(Next::Go(visitor.in_tenant(&format!("/d/{name}")), notice))
}

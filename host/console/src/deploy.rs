//! Deploying in two steps: the plugin is fetched and kept, and runs only once its consent form has been sent.

use std::collections::HashSet;

use axum::body::{Body, HttpBody as _};
use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{
    Deploy, DeploymentView, Error, Isolate, MAX_PLUGIN_BYTES, Right, Terms, changes, clean_secret, show_digest,
};
use vivarium_gateway::{Routes, read_body};
use vivarium_policy::{Manifest, Name, Offering, invisible};

use crate::{
    answer::{Answer, Next, Problem},
    consent::Consent,
    fields::Fields,
    layout::heading,
    needs::powers,
    visitor::{Visitor, with_query},
    widgets::{Tone, banner, card, code, count, diff, facts, field, form, shown},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(choose, fetch)).routes(routes!(review, consent))
}

impl Visitor {
    pub fn consent_address(&self, name: &str, digest: &str) -> String {
        with_query(&self.in_tenant("/consent"), &[("name", name), ("plugin", digest)])
    }

    /// The deployment of that name, if there is one already.
    async fn existing(&self, name: &str) -> Answer<Option<DeploymentView>> {
        self.who.require(Right::Manage, self.scope(), Some(name))?;
        match self.control.deployment(&self.who, &self.tenant, name).await {
            Err(Error::NotFound(_)) => Ok(None),
            Ok(view) if view.declared => Err(Error::Declared(format!("the deployment `{name}`")).into()),
            view => Ok(Some(view?)),
        }
    }
}

#[utoipa::path(get, path = "/console/t/{tenant}/deploy")]
async fn choose(visitor: Visitor) -> Answer {
    visitor.require(Right::Manage)?;
    visitor.control.tenant(&visitor.who, &visitor.tenant)?;
    let name = visitor.query.get("name").parse::<Name>().ok();
    let title = name.as_ref().map_or("Deploy a plugin".into(), |name| format!("Upgrade {name}"));
    let reference = html! { input name="reference" placeholder="oci://ghcr.io/acme/weather:1.2" spellcheck="false"; };
    let fields = html! {
        (field("Plugin file", "A WebAssembly component.", html! { input type="file" accept=".wasm"; }))
        p.or { "or" }
        (field("Registry reference", "", reference))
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
    let (Visitor { who, control, tenant, .. }, fields) = (&visitor, &visitor.query);
    let name = fields.given("name").map(Name::try_from).transpose().map_err(Problem::invalid)?;
    let account = control.account(tenant)?;
    let turn = account.turn_to_upload(body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_PLUGIN_BYTES)).await;
    let file = read_body(body, MAX_PLUGIN_BYTES as usize).await?;
    let plugin = match (fields.given("reference"), file.is_empty()) {
        (None, false) => control.upload(who, tenant, file.into(), fields.get("file").trim_end_matches(".wasm")).await?,
        (Some(reference), true) => {
            // A pull takes a turn of its own.
            drop(turn);
            control.plugin(who, tenant, &reference).await?
        }
        _ => return Err(Problem::invalid("give either a file that is not empty, or a reference")),
    };
    let name = name.as_ref().unwrap_or(&plugin.manifest.name);
    visitor.existing(name).await?;
    Ok(Next::Go(visitor.consent_address(name, &show_digest(&plugin.digest)), String::new()))
}

/// Only a plugin that the tenant has: a link must not make the host dial a registry.
fn kept_digest(fields: &Fields) -> Answer<&str> {
    Some(fields.get("plugin")).filter(|text| !text.contains('/')).ok_or_else(|| Problem::invalid("that is no digest"))
}

#[utoipa::path(get, path = "/console/t/{tenant}/consent")]
async fn review(visitor: Visitor) -> Answer {
    let Visitor { who, control, tenant, .. } = &visitor;
    let name = visitor.query.get("name");
    let existing = visitor.existing(name).await?;
    name.parse::<Name>().map_err(Problem::invalid)?;
    let plugin = control.plugin(who, tenant, kept_digest(&visitor.query)?).await?;
    let (digest, running) = (show_digest(&plugin.digest), existing.as_ref().and_then(|view| view.digest.as_deref()));
    let changed = match running.filter(|running| *running != digest) {
        Some(running) => Some(changes(&*control.plugin(who, tenant, running).await?, &plugin)),
        None => None,
    };
    let (title, submit) = match (&existing, &changed) {
        (None, _) => (format!("Deploy {name}"), "Allow and deploy"),
        (_, Some(_)) => (format!("Upgrade {name}"), "Allow and upgrade"),
        (_, None) => (format!("Policy of {name}"), "Save policy"),
    };
    let stored = if existing.is_some() { control.secrets(who, tenant, name)? } else { Vec::new() };
    let consent = Consent {
        manifest: &plugin.manifest,
        ceiling: &control.tenant(who, tenant)?.ceiling,
        terms: &existing.as_ref().and_then(|view| view.policy.clone()).unwrap_or_default(),
        secrets: &stored,
        is_new: existing.is_none(),
    };
    let fields = html! {
        input type="hidden" name="name" value=(name);
        input type="hidden" name="plugin" value=(digest);
        input type="hidden" name="running" value=[running];
        (consent.fields())
    };
    let hidden = invisible::find(&serde_json::json!([plugin.manifest, plugin.surface.offering]));
    let body = html! {
        (heading(&title, "It gets what you allow here, and nothing else.", html! {}))
        @if !hidden.is_empty() {
            (banner(Tone::Bad, "It has invisible characters, which a model reads and a person does not", html! {
                ul { @for finding in &hidden { li { (finding.place) ": " (finding.count) " " (shown(&finding.spells)) } } }
            }))
        }
        @if let Some(changed) = &changed {
            (card("What changes", "", html! {
                @if changed.is_empty() { p.body { "It says and asks for nothing new." } } @else { (diff(&changed.diff())) }
            }))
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
    let (Visitor { who, control, tenant, .. }, name) = (&visitor, fields.get("name"));
    let existing = visitor.existing(name).await?;
    if existing.as_ref().and_then(|view| view.digest.clone()) != fields.given("running") {
        return Err(Problem::invalid("the deployment has changed since this page was made: load it again"));
    }
    let digest = kept_digest(&fields)?;
    let plugin = control.plugin(who, tenant, digest).await?;
    let earlier = existing.and_then(|view| view.policy).unwrap_or_default();
    let secrets: Vec<_> = fields.under("secret.").filter(|(_, value)| !value.is_empty()).collect();
    for (secret, value) in &secrets {
        clean_secret(value).map_err(|error| Problem::invalid(format!("the secret `{secret}`: {error}")))?;
    }
    let policy = Some(read_terms(&fields, &plugin.manifest, &earlier)?);
    control.deploy(who, tenant, name, Deploy { plugin: Some(digest.into()), policy, approve: true }).await?;
    for (secret, value) in secrets {
        control.set_secret(who, (tenant, name), secret, None, Some(value)).await?;
    }
    Ok(Next::Go(visitor.in_tenant(&format!("/d/{name}")), format!("Deployed {name}")))
}

/// Reads what [`Consent::fields`] wrote.
fn read_terms(fields: &Fields, manifest: &Manifest, earlier: &Terms) -> Answer<Terms> {
    // A blank field means no value, unless it was given blank before.
    let values = |prefix, earlier: &std::collections::BTreeMap<String, String>| {
        let given = fields
            .under(prefix)
            .filter(|(name, value)| !value.is_empty() || earlier.get(*name).is_some_and(String::is_empty));
        given.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let mut terms = Terms {
        dir: fields.lines("dir"),
        net: fields.lines("net"),
        set: values("set.", &earlier.set),
        env: values("env.", &earlier.env),
        limit: fields.pairs("limit")?,
        allow: fields.lines("allow"),
        tool: Some(fields.lines("tool")).filter(|names| !names.is_empty() || earlier.tool.as_ref() == Some(names)),
        args: fields.lines("args"),
        isolate: if fields.given("isolate").is_some() { Isolate::Caller } else { Isolate::Deployment },
    };
    // Lines cannot hold every list of arguments, so one that was not touched stays as it was.
    if earlier.args.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !line.is_empty()).eq(&terms.args)
    {
        terms.args.clone_from(&earlier.args);
    }
    terms.env.extend(fields.pairs("env")?);
    for template in fields.lines("address") {
        let rule = manifest.address(&template, |name| terms.set.get(name).map(String::as_str));
        let unset =
            || Problem::invalid(format!("the settings make no address of {template}: fill them in, or untick it"));
        terms.net.push(rule.ok_or_else(unset)?.to_string());
    }
    let mut seen = HashSet::new();
    terms.net.retain(|rule| seen.insert(rule.clone()));
    Ok(terms)
}

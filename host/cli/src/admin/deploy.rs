//! `vivarium deploy`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use reqwest::{Method, header};
use serde_json::Value;
use vivarium_control::{Deploy, DeploymentView, Isolate, Terms, WebhookView};
use vivarium_package::{Plugin, Source};

use super::{
    client::{Client, Connection, Place, until_unraced},
    deployment, secret, webhook,
};
use crate::setup;

/// An upgrade was taken, but waits for approval.
const WAITING: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The tenant, and a name for the deployment
    #[arg(value_name = "TENANT/NAME")]
    place: Place,
    /// A plugin file or an oci:// reference [default: the one that it runs]
    plugin: Option<PathBuf>,
    /// Let an upgrade that needs more go ahead at once
    #[arg(long)]
    approve: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    host: Connection,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(
    next_help_heading = "Policy (a list that is given replaces that list; an empty value clears it)"
)]
struct PolicyFlags {
    /// Give one of the tenant's folders, read-only unless it ends in :rw
    #[arg(long, value_name = "[NAME=]FOLDER[:rw]")]
    dir: Vec<String>,
    /// Allow addresses, within the tenant's ceiling
    #[arg(long, value_name = "RULE")]
    net: Vec<String>,
    /// Give a setting
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Give an environment variable
    #[arg(long, value_name = "KEY=VALUE")]
    env: Vec<String>,
    /// Give a secret, read on this machine
    #[arg(long, value_name = "NAME=env:VAR|file:PATH")]
    secret: Vec<String>,
    /// Change a limit, within the tenant's ceiling
    #[arg(long, value_name = "NAME=VALUE")]
    limit: Vec<String>,
    /// Allow only these tools
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tool: Vec<String>,
    /// Accept a risk that the tenant's ceiling allows
    #[arg(long, value_name = "RISK")]
    allow: Vec<String>,
    /// With `caller`, each token or user has its own state, events and secrets
    #[arg(long, value_parser = ["deployment", "caller"])]
    isolate: Option<String>,
    /// Arguments for the plugin
    #[arg(last = true, value_name = "ARGS")]
    args: Vec<String>,
}

impl PolicyFlags {
    fn over(&self, mut terms: Terms) -> Result<Terms> {
        let Self {
            dir,
            net,
            set,
            env,
            secret: _,
            limit,
            tool,
            allow,
            isolate,
            args,
        } = self;
        replace(&mut terms.dir, dir);
        replace(&mut terms.net, net);
        if !tool.is_empty() {
            terms.tool = Some(tool.clone()).filter(|names| names != &[""]);
        }
        replace(&mut terms.allow, allow);
        replace(&mut terms.args, args);
        merge(&mut terms.set, "--set", set)?;
        merge(&mut terms.env, "--env", env)?;
        merge_any_case(&mut terms.limit, "--limit", limit)?;
        if let Some(isolate) = isolate {
            terms.isolate = if isolate == "caller" {
                Isolate::Caller
            } else {
                Isolate::Deployment
            };
        }
        Ok(terms)
    }
}

/// A flag that is given replaces its list, and a lone empty value clears it.
pub fn replace(list: &mut Vec<String>, given: &[String]) {
    match given {
        [] => {}
        [only] if only.is_empty() => list.clear(),
        _ => *list = given.into(),
    }
}

/// Sets the pairs that are given. An empty value clears those that there were.
pub fn merge(pairs: &mut BTreeMap<String, String>, flag: &str, given: &[String]) -> Result<()> {
    let (empty, given): (Vec<_>, Vec<_>) = given.iter().cloned().partition(String::is_empty);
    if !empty.is_empty() {
        pairs.clear();
    }
    pairs.extend(
        setup::pairs(flag, &given)?
            .into_iter()
            .map(|(name, value)| (name.to_string(), value)),
    );
    Ok(())
}

/// Likewise for limits and quotas, whose names are the same in any case.
pub fn merge_any_case(
    pairs: &mut BTreeMap<String, String>,
    flag: &str,
    given: &[String],
) -> Result<()> {
    let names: Vec<_> = given
        .iter()
        .filter_map(|text| text.split_once('='))
        .map(|(name, _)| name)
        .collect();
    pairs.retain(|earlier, _| !names.iter().any(|name| name.eq_ignore_ascii_case(earlier)));
    merge(pairs, flag, given)
}

/// What the command prints.
#[derive(serde::Serialize)]
struct Deployed {
    #[serde(flatten)]
    view: DeploymentView,
    /// Those that have just been given a token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    webhooks: Vec<WebhookView>,
}

impl Deployed {
    fn text(&self, client: &Client, place: &Place) -> String {
        let mut text = deployment::text(client, place, &self.view)
            .trim_end()
            .to_owned();
        for view in &self.webhooks {
            let (name, address) = (&view.name, webhook::address(client, view));
            text += &format!(
                "\n\nThe webhook {name} has a token that opens only it. It is not shown again:\n  {address}"
            );
        }
        text
    }
}

pub async fn run(
    Args {
        place,
        plugin,
        approve,
        policy,
        host,
    }: Args,
) -> Result<ExitCode> {
    let client = host.client()?;
    let mut secrets = Vec::new();
    for (name, source) in setup::pairs("--secret", &policy.secret)? {
        secrets.push((
            setup::secret(&source, Path::new("")).with_context(|| format!("--secret {name}"))?,
            name,
        ));
    }
    // A mistake in a flag is told before the upload.
    policy.over(Terms::default())?;
    let source = match &plugin {
        Some(plugin) => Some(hand_over(&client, &place, plugin).await?),
        None => None,
    };
    let attempt = async || {
        let mut deploy = Deploy {
            plugin: source.clone(),
            policy: None,
            approve,
        };
        if policy == PolicyFlags::default() {
            return client.ask(Method::PUT, &place.path(), &deploy).await;
        }
        let all: Vec<DeploymentView> = client
            .get(&format!("tenants/{}/deployments", place.tenant))
            .await?;
        let earlier = all.into_iter().find(|view| *view.name == *place.name);
        let request = match &earlier {
            Some(view) => client.request_if(Method::PUT, &place.path(), view.etag.as_deref()),
            None => client
                .request(Method::PUT, &place.path())
                .header(header::IF_NONE_MATCH, "*"),
        };
        deploy.policy =
            Some(policy.over(earlier.and_then(|view| view.policy).unwrap_or_default())?);
        client.read(request.json(&deploy)).await
    };
    let mut view: DeploymentView = until_unraced(attempt).await?;
    let is_waiting = plugin.is_some()
        && view
            .pending
            .as_ref()
            .is_some_and(|pending| pending.upgrade.is_some());
    for (value, name) in &secrets {
        secret::set(&client, &place, name, None, value)
            .await
            .context("it is deployed, but a secret was not set")?;
        view = client.get(&place.path()).await?;
    }
    let mut webhooks = Vec::new();
    // Each isolated caller makes tokens of its own.
    if view
        .policy
        .as_ref()
        .is_none_or(|terms| terms.isolate == Isolate::Deployment)
    {
        webhooks = webhook::issue_missing(&client, &place)
            .await
            .context("it is deployed, but a webhook got no token")?;
    }
    host.print(&Deployed { view, webhooks }, |deployed| {
        deployed.text(&client, &place)
    });
    Ok(if is_waiting {
        ExitCode::from(WAITING)
    } else {
        ExitCode::SUCCESS
    })
}

/// What the API calls the plugin. A file is uploaded, and the host pulls a reference itself.
async fn hand_over(client: &Client, place: &Place, plugin: &Path) -> Result<String> {
    let Source::File(file) = Source::parse(plugin)? else {
        return Ok(plugin.to_string_lossy().into());
    };
    let Plugin {
        bytes, manifest, ..
    } = Plugin::read(&file)?;
    let request = client.request(Method::POST, &format!("tenants/{}/plugins", place.tenant));
    let uploaded: Value = client
        .read(request.query(&[("label", &*manifest.name)]).body(bytes))
        .await?;
    Ok(uploaded["digest"]
        .as_str()
        .context("the host gave no digest")?
        .into())
}

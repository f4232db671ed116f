//! `vivarium deploy`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use reqwest::{Method, header};
use serde_json::Value;
use vivarium_control::{Deploy, DeploymentView, Isolate, WebhookView, WrittenPolicy};
use vivarium_package::{Plugin, Source};
use vivarium_server::{paths::working_folder, secrets};

use super::{
    client::{Client, Connection, QualifiedName, retry_while_changed},
    delivery::TenantDeliverFlags,
    deployment, secret, webhook,
};
use crate::flags::PolicyFlags;

/// The exit status when an upgrade was taken, but waits for approval.
const WAITING: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The tenant, and a name for the deployment
    #[arg(value_name = "TENANT/NAME")]
    place: QualifiedName,
    /// A plugin file, an oci:// reference or a remote server's URL [default: the one that it runs]
    plugin: Option<PathBuf>,
    /// Let an upgrade that needs more go ahead at once
    #[arg(long)]
    approve: bool,
    #[command(flatten)]
    policy: TenantPolicyFlags,
    #[command(flatten)]
    delivery: TenantDeliverFlags,
    #[command(flatten)]
    host: Connection,
}

/// The policy's flags, with the help that fits a tenant.
#[derive(clap::Args, Default, PartialEq)]
#[command(
    next_help_heading = "Policy (a list that is given replaces that list; an empty value clears it)",
    mut_args(reword_for_tenant)
)]
struct TenantPolicyFlags {
    #[command(flatten)]
    shared: PolicyFlags,
    /// With `caller`, each token or user has its own state, events and secrets
    #[arg(long, value_parser = ["deployment", "caller"])]
    isolate: Option<String>,
}

fn reword_for_tenant(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "dir" => flag
            .help("Give one of the tenant's folders, read-only unless it ends in :rw")
            .value_name("[NAME=]FOLDER[:rw]"),
        "net" => flag.help("Allow addresses, within the tenant's ceiling; +RULE adds one"),
        "secret" => flag.help("Give a secret, read on this machine"),
        "limit" => flag.help("Change a limit, within the tenant's ceiling"),
        "tools" => flag.help("Allow only these tools"),
        "allow" => flag.help("Accept a risk that the tenant's ceiling allows"),
        _ => flag,
    }
}

impl TenantPolicyFlags {
    fn merged_into(&self, mut policy: WrittenPolicy) -> Result<WrittenPolicy> {
        self.shared.merge_into(&mut policy)?;
        if let Some(isolate) = &self.isolate {
            policy.isolate = Isolate::try_from(isolate.clone())?;
        }
        Ok(policy)
    }
}

/// What the command prints.
#[derive(serde::Serialize)]
struct Deployed {
    #[serde(flatten)]
    view: DeploymentView,
    /// The webhooks that have just been given a token.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    webhooks: Vec<WebhookView>,
}

impl Deployed {
    fn text(&self, client: &Client, place: &QualifiedName) -> String {
        let mut text = deployment::text(client, place, &self.view)
            .trim_end()
            .to_owned();
        for view in &self.webhooks {
            let name = &view.name;
            let address = webhook::address(client, view);
            text += &format!(
                "\n\nThe webhook {name} has a token that opens only it. It is not shown again:\n  {address}"
            );
        }
        text
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        place,
        plugin,
        approve,
        policy,
        delivery,
        host,
    } = args;
    let client = host.client()?;
    let secrets = secrets::read_all(&policy.shared.secret_sources()?, working_folder())?;
    // A mistake in a flag is told before the upload.
    policy.merged_into(WrittenPolicy::default())?;
    let delivery = delivery.change()?;
    let source = match &plugin {
        Some(plugin) => Some(name_for_api(&client, &place, plugin).await?),
        None => None,
    };
    let attempt = async || {
        let mut deploy = Deploy {
            plugin: source.clone(),
            policy: None,
            approve,
        };
        if policy == TenantPolicyFlags::default() {
            return client.send_json(Method::PUT, &place.path(), &deploy).await;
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
            Some(policy.merged_into(earlier.and_then(|view| view.policy).unwrap_or_default())?);
        client.read(request.json(&deploy)).await
    };
    let mut view: DeploymentView = retry_while_changed(attempt).await?;
    let is_waiting = plugin.is_some()
        && view
            .pending
            .as_ref()
            .is_some_and(|pending| pending.upgrade.is_some());
    for (name, value) in &secrets {
        secret::set(&client, &place, name, None, value)
            .await
            .context("it is deployed, but a secret was not set")?;
        view = client.get(&place.path()).await?;
    }
    if let Some(change) = delivery {
        change
            .send(&client, &place, &mut view)
            .await
            .context("it is deployed, but its delivery is as it was")?;
    }
    let mut webhooks = Vec::new();
    // Each isolated caller makes tokens of its own.
    if view
        .policy
        .as_ref()
        .is_none_or(|policy| policy.isolate == Isolate::Deployment)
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
async fn name_for_api(client: &Client, place: &QualifiedName, plugin: &Path) -> Result<String> {
    let Source::File(file) = Source::parse(plugin)? else {
        return Ok(plugin.to_string_lossy().into());
    };
    let plugin = Plugin::read(&file)?;
    let (bytes, manifest) = (plugin.bytes()?.into_owned(), &plugin.manifest);
    let request = client.request(Method::POST, &format!("tenants/{}/plugins", place.tenant));
    let uploaded: Value = client
        .read(request.query(&[("label", &*manifest.name)]).body(bytes))
        .await?;
    Ok(uploaded["digest"]
        .as_str()
        .context("the host gave no digest")?
        .into())
}

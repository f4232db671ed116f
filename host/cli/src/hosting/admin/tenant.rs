//! `vivarium tenant`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use vivarium_control::{Ceiling, Share, TenantView};
use vivarium_policy::Name;
use vivarium_server::{paths::working_folder, shared_folder};

use super::{
    client::{Connection, retry_while_changed},
    output::{confirm, fields, pairs, table},
};
use crate::{
    flags::policy::{change_list, merge_pairs_in_any_case},
    show,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a tenant. With no flags, its plugins can reach no folder and no address
    Create {
        /// The tenant
        name: Name,
        #[command(flatten)]
        ceiling: CeilingFlags,
    },
    /// Change a tenant's ceiling. A list that is given replaces that list, and the rest stays
    Set {
        /// The tenant
        name: Name,
        #[command(flatten)]
        ceiling: CeilingFlags,
    },
    /// List the tenants
    List,
    /// Show a tenant's ceiling
    Show {
        /// The tenant
        name: Name,
    },
    /// Delete a tenant and all its data
    Delete {
        /// The tenant
        name: Name,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ceiling (an empty value clears the list)")]
struct CeilingFlags {
    /// Let it hand out a folder on the host, which it knows only by NAME
    #[arg(long, value_name = "NAME=PATH[:rw]")]
    dir: Vec<String>,
    /// Let it allow addresses within this rule; * is every public one
    #[arg(long, value_name = "RULE")]
    net: Vec<String>,
    /// Let it accept a risk
    #[arg(long, value_name = "RISK")]
    allow: Vec<String>,
    /// The highest value that it may give a limit [default: that limit's default]
    #[arg(long, value_name = "NAME=VALUE")]
    limit: Vec<String>,
    /// What all its deployments together may use: deployments, storage, cpu, memory, instances,
    /// connections, request-rate
    #[arg(long, value_name = "NAME=VALUE")]
    quota: Vec<String>,
}

impl CeilingFlags {
    fn merged_into(&self, mut ceiling: Ceiling) -> Result<Ceiling> {
        if !self.dir.is_empty() {
            ceiling.dir.clear();
            for text in self.dir.iter().filter(|text| !text.is_empty()) {
                let (name, share) = shared_folder(text, working_folder())?;
                let earlier = ceiling.dir.insert(name.clone(), share.clone());
                ensure!(
                    earlier.is_none_or(|earlier| earlier == share),
                    "--dir gives `{name}` two different values"
                );
            }
        }
        change_list(&mut ceiling.net, &self.net);
        change_list(&mut ceiling.allow, &self.allow);
        merge_pairs_in_any_case(&mut ceiling.limit, "--limit", &self.limit)?;
        merge_pairs_in_any_case(&mut ceiling.quota, "--quota", &self.quota)?;
        Ok(ceiling)
    }
}

pub async fn run(Args { action, host }: Args) -> Result<ExitCode> {
    let client = host.client()?;
    match action {
        Action::Create { name, ceiling } => {
            let new = json!({"name": name, "ceiling": ceiling.merged_into(Ceiling::default())?});
            host.print(
                &client.send_json(Method::POST, "tenants", &new).await?,
                text,
            );
        }
        Action::Set { name, ceiling } => {
            let attempt = async || {
                let earlier: TenantView = client.get(&format!("tenants/{name}")).await?;
                let request = client.request_if(
                    Method::PUT,
                    &format!("tenants/{name}/ceiling"),
                    earlier.etag.as_deref(),
                );
                client
                    .read::<TenantView>(request.json(&ceiling.merged_into(earlier.ceiling)?))
                    .await
            };
            host.print(&retry_while_changed(attempt).await?, text);
        }
        Action::List => {
            let tenants: Vec<TenantView> = client.get("tenants").await?;
            host.print(&tenants, |tenants| {
                table(["TENANT", "DEPLOYMENTS", "FROM"], tenants.iter().map(row))
            });
        }
        Action::Show { name } => host.print(&client.get(&format!("tenants/{name}")).await?, text),
        Action::Delete { name, yes } => {
            confirm(
                &format!("Delete {name} with its deployments, secrets and data?"),
                yes,
            )?;
            client
                .send_empty(Method::DELETE, &format!("tenants/{name}"))
                .await?;
            show::note(format_args!("Deleted {name}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(tenant: &TenantView) -> [String; 3] {
    let source = if tenant.declared { "file" } else { "API" };
    [
        tenant.name.clone(),
        tenant.deployments.to_string(),
        source.into(),
    ]
}

fn text(TenantView { name, ceiling, .. }: &TenantView) -> String {
    let folder = |(name, Share { path, write }): (&String, &Share)| {
        let path = path
            .as_ref()
            .map(|path| format!("={}", path.display()))
            .unwrap_or_default();
        format!("{name}{path}{}", if *write { ":rw" } else { "" })
    };
    let or_none = |values: Vec<String>| {
        if values.is_empty() {
            vec!["none".into()]
        } else {
            values
        }
    };
    let lines = fields([
        ("Folders", or_none(ceiling.dir.iter().map(folder).collect())),
        ("Addresses", or_none(ceiling.net.clone())),
        ("Risks", ceiling.allow.clone()),
        ("Limits", pairs(&ceiling.limit)),
        ("Quotas", pairs(&ceiling.quota)),
    ]);
    format!("Tenant {name}\n{lines}")
}

//! `vivarium deployment`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use reqwest::Method;
use serde_json::json;
use vivarium_control::{DeploymentView, Isolate, PendingView, WrittenPolicy};
use vivarium_policy::Name;
use vivarium_protocol::Printable;

use super::{
    client::{Client, Connection, QualifiedName},
    output::{confirm, fields, pairs, table},
};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a tenant's deployments
    List {
        /// Whose deployments
        tenant: Name,
    },
    /// Show its health, its policy and whatever waits for approval
    Show(At),
    /// Show what waits for approval, and approve that
    Approve(Verdict),
    /// Show the upgrade that waits, and discard that
    Reject(Verdict),
    /// Go back to the plugin before this one, with the policy that it had
    Rollback(At),
    /// In a cluster, name the machine that runs it while it has folders. Its files are not copied
    Pin {
        #[command(flatten)]
        at: At,
        /// As its hosts' --machine names it
        machine: String,
    },
    /// Delete it with its state, its secrets and its own tokens
    Delete {
        #[command(flatten)]
        at: At,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct At {
    /// The deployment
    #[arg(value_name = "TENANT/NAME")]
    place: QualifiedName,
}

#[derive(clap::Args)]
struct Verdict {
    #[command(flatten)]
    at: At,
    /// Do not ask, if the changes are still the ones with this digest
    #[arg(long, value_name = "DIGEST")]
    only: Option<String>,
    /// Do not ask, whatever the changes are
    #[arg(long, short)]
    yes: bool,
}

impl Verdict {
    /// Sends the verdict, which holds only for what was shown, or for what `--only` names.
    async fn give(&self, client: &Client, verb: &str, question: &str) -> Result<DeploymentView> {
        let place = &self.at.place;
        let DeploymentView { pending, etag, .. } = client.get(&place.path()).await?;
        let pending = pending.with_context(|| format!("nothing of {place} waits for approval"))?;
        if self.only.is_none() {
            show::note(Printable::block(changes(&pending).trim_end()));
            confirm(question, self.yes)?;
        }
        let etag = etag.filter(|_| self.only.is_none());
        let request = client.request_if(
            Method::POST,
            &format!("{}/{verb}", place.path()),
            etag.as_deref(),
        );
        client
            .read(request.json(&json!({"digest": self.only.as_ref().unwrap_or(&pending.digest)})))
            .await
    }
}

pub async fn run(Args { action, host }: Args) -> Result<ExitCode> {
    let client = host.client()?;
    let print = |place: &QualifiedName, view: DeploymentView| {
        host.print(&view, |view| text(&client, place, view))
    };
    match action {
        Action::List { tenant } => {
            let views: Vec<DeploymentView> =
                client.get(&format!("tenants/{tenant}/deployments")).await?;
            let row = |view: &DeploymentView| {
                let note = if view.pending.is_some() {
                    "waits for approval".into()
                } else {
                    view.trouble.clone().unwrap_or_default()
                };
                [view.name.clone(), plugin(view), health(view), note]
            };
            host.print(&views, |views| {
                table(
                    ["DEPLOYMENT", "PLUGIN", "HEALTH", ""],
                    views.iter().map(row),
                )
            });
        }
        Action::Show(At { place }) => print(&place, client.get(&place.path()).await?),
        Action::Approve(verdict) => print(
            &verdict.at.place,
            verdict
                .give(&client, "approve", "Approve these changes?")
                .await?,
        ),
        Action::Reject(verdict) => print(
            &verdict.at.place,
            verdict
                .give(&client, "reject", "Discard this upgrade?")
                .await?,
        ),
        Action::Rollback(At { place }) => {
            print(
                &place,
                client
                    .read(client.request(Method::POST, &format!("{}/rollback", place.path())))
                    .await?,
            );
        }
        Action::Pin {
            at: At { place },
            machine,
        } => {
            let path = format!("{}/machine", place.path());
            let pin = json!({"machine": machine});
            print(&place, client.send_json(Method::PUT, &path, &pin).await?);
        }
        Action::Delete {
            at: At { place },
            yes,
        } => {
            confirm(&format!("Delete {place} with its state and secrets?"), yes)?;
            client.send_empty(Method::DELETE, &place.path()).await?;
            show::note(format_args!("Deleted {place}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn plugin(view: &DeploymentView) -> String {
    view.plugin
        .iter()
        .chain(&view.version)
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

fn health(view: &DeploymentView) -> String {
    json!(view.health).as_str().unwrap_or_default().into()
}

fn one(value: &Option<String>) -> Vec<String> {
    Vec::from_iter(value.clone())
}

fn policy_fields(policy: WrittenPolicy) -> Vec<(&'static str, Vec<String>)> {
    vec![
        ("Folders", policy.dir),
        ("Addresses", policy.net),
        ("Secrets in", policy.secret_in),
        ("Settings", pairs(&policy.set)),
        ("Variables", pairs(&policy.env)),
        ("Headers", pairs(&policy.header)),
        ("Arguments", policy.args.to_vec()),
        ("Limits", pairs(&policy.limit)),
        (
            "Tools",
            policy
                .tool
                .map(|names| {
                    if names.is_empty() {
                        vec!["none".into()]
                    } else {
                        names
                    }
                })
                .unwrap_or_default(),
        ),
        ("Risks", policy.allow),
        (
            "Isolate",
            Vec::from_iter((policy.isolate == Isolate::Caller).then(|| "caller".into())),
        ),
    ]
}

/// All that an approval would grant.
fn changes(pending: &PendingView) -> String {
    let Some(proposal) = &pending.proposal else {
        return pending.diff.clone();
    };
    let mut lines = vec![
        ("Plugin", one(&proposal.plugin)),
        ("Digest", vec![proposal.digest.clone()]),
        ("Source", one(&proposal.source)),
        ("Proposer", one(&proposal.by)),
    ];
    lines.extend(policy_fields(proposal.policy.clone()));
    lines.push(("Secrets", proposal.secrets.clone()));
    lines.extend(
        proposal
            .adds
            .iter()
            .map(|line| ("Adds", vec![line.clone()])),
    );
    lines.extend(
        proposal
            .removes
            .iter()
            .map(|line| ("Removes", vec![line.clone()])),
    );
    fields(lines) + &pending.diff
}

pub fn text(client: &Client, place: &QualifiedName, view: &DeploymentView) -> String {
    let mut lines = vec![
        ("Address", vec![format!("{}{}", client.origin(), view.path)]),
        (
            "Plugin",
            Vec::from_iter(view.plugin.is_some().then(|| plugin(view))),
        ),
        ("Digest", one(&view.digest)),
        ("Source", one(&view.source)),
        ("Machine", one(&view.machine)),
    ];
    lines.extend(policy_fields(view.policy.clone().unwrap_or_default()));
    if let Some(background) = &view.background {
        lines.extend([
            ("Background", vec![background.summary().into()]),
            ("Paused", background.paused.clone()),
            ("Events", one(&background.backlog())),
        ]);
    }
    lines.extend([
        ("Withdrawn", view.above_ceiling.clone()),
        ("Trouble", one(&view.trouble)),
    ]);
    lines.extend(view.delivery.iter().flat_map(super::delivery::fields));
    let lacks = view
        .shortfalls
        .iter()
        .map(|shortfall| ("Lacks", vec![shortfall.clone()]));
    let mut text = format!(
        "{place} is {}\n{}",
        health(view),
        fields(lines.into_iter().chain(lacks))
    );
    if let Some(cure) = &view.ceiling_cure {
        let cure = Printable::line(cure);
        text += &format!(
            "\nWhat is withdrawn lies above the ceiling. The operator can raise it:  {cure}"
        );
    }
    if let Some(pending) = &view.pending {
        let what = pending.upgrade.as_ref().map_or(
            "The plugin has changed, and that is withheld".into(),
            |version| {
                format!(
                    "Version {} needs more, so it waits",
                    Printable::line(version)
                )
            },
        );
        let verdict = |action| {
            format!(
                "vivarium deployment {action} {place} --only {}",
                pending.digest
            )
        };
        text += &format!("\n{what}:\n{}", changes(pending));
        if pending.upgrade.is_some() {
            text += &format!("\nTo discard:  {}", verdict("reject"));
        }
        text += &format!("\nTo approve:  {}", verdict("approve"));
    }
    text
}

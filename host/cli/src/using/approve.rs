//! `vivarium approve`: shows what a plugin has changed, and approves exactly what it showed.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use vivarium_agent::Agent;
use vivarium_policy::{Pending, Pinned};
use vivarium_runtime::Deployment;
use vivarium_server::{
    paths::data_folder,
    read_config,
    standalone::{Setup, SingleHost},
};

use crate::{
    flags::{SetupFlags, StorageFlags},
    progress::LOADER,
    show,
};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin, as `run` was given it, or with --config a deployment's name
    plugin: PathBuf,
    /// The configuration that `serve` was given
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Approve without asking, if the changes are still the ones with this digest
    #[arg(long, value_name = "DIGEST")]
    only: Option<String>,
    /// Approve without asking, whatever the changes are
    #[arg(long, short)]
    yes: bool,
    /// Print the changes as JSON, and do not ask
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    flags: SetupFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let setup = args.setup().await?.with_storage(args.storage.storage());
    let has_offering = setup.plugin().has_offering;
    let host = SingleHost::start(setup).await?;
    let outcome = match pending(&host, has_offering).await {
        Ok(pending) => args.decide(&host.deployment, &pending).await,
        Err(error) => Err(error),
    };
    host.shutdown().await;
    outcome
}

/// What waits for approval. A server's file does not say what it offers, so it is asked for each
/// list in which no host has seen a change.
pub async fn pending(host: &SingleHost, has_offering: bool) -> Result<Pending> {
    let deployment = &host.deployment;
    let known = deployment.pending().await?;
    if has_offering {
        return Ok(known);
    }
    let is_known = |kind: Pinned| known.terms().any(|term| term.kind == kind);
    let ask = async {
        deployment.ask_servers_always();
        deployment.loaded().await?;
        let address = host.listen_privately().await?;
        let options = vivarium_agent::Options {
            token: address.token,
            ..Default::default()
        };
        let agent = Agent::connect(
            &address
                .ws
                .parse::<vivarium_agent::Address>()?
                .or_subscriber("~approve"),
            options,
        )
        .await?;
        let listed = if is_known(Pinned::Tool) || is_known(Pinned::Prompt) {
            Ok(())
        } else {
            agent.list_tools().await.map(drop)
        };
        for (kind, method) in [
            (Pinned::Template, "resources/templates/list"),
            (Pinned::Resource, "resources/list"),
        ] {
            // A server that cannot list these now has them checked when it can.
            if listed.is_ok() && !is_known(kind) {
                let _ = agent.request(method, json!({})).await;
            }
        }
        agent.close().await;
        anyhow::Ok(listed?)
    };
    // The server may need what is still withheld in order to start at all.
    if let Err(error) = ask.await {
        ensure!(
            !known.is_empty(),
            error.context("the server did not list its tools")
        );
    }
    Ok(deployment.pending().await?)
}

impl Args {
    async fn setup(&self) -> Result<Setup> {
        let Some(file) = &self.config else {
            return self.flags.setup(&self.plugin).await;
        };
        let data = self.flags.data.clone();
        ensure!(
            self.flags
                == SetupFlags {
                    data: data.clone(),
                    ..SetupFlags::default()
                },
            "with --config the policy comes from the file, and only --data may be given"
        );
        let place = self.plugin.to_string_lossy();
        let (tenant, name) = place
            .split_once('/')
            .unwrap_or((vivarium_control::LOCAL, &place));
        let spec = read_config(Some(file), &[], LOADER)
            .await?
            .spec(tenant, name)?;
        let spec =
            spec.with_context(|| format!("{} declares no deployment {place}", file.display()))?;
        Ok(Setup::declared(spec, data_folder(data)?))
    }

    async fn decide(&self, deployment: &Arc<Deployment>, pending: &Pending) -> Result<ExitCode> {
        let digest = vivarium_control::show_digest(&pending.digest());
        if self.json {
            let report = json!({"digest": digest, "needsMore": pending.needs_more(), "changes": pending.changes});
            show::print_line(&show::pretty_json(&report));
        } else if !pending.is_empty() {
            show::print_line(pending.diff().trim_end());
        }
        if pending.is_empty() {
            show::note(format_args!("Nothing of {} is withheld.", deployment.name));
            return Ok(ExitCode::SUCCESS);
        }
        if let Some(only) = &self.only {
            ensure!(
                only.trim() == digest,
                "these are not the changes with that digest, so nothing was approved"
            );
        } else if !self.yes && !self.confirm(pending)? {
            show::note(format_args!(
                "Nothing was approved. To approve exactly these changes, add:  --only {digest}"
            ));
            return Ok(ExitCode::FAILURE);
        }
        deployment.approve(pending).await?;
        show::note(format_args!(
            "Approved. Hosts that are running this version of {} follow.",
            deployment.name
        ));
        Ok(ExitCode::SUCCESS)
    }

    fn confirm(&self, pending: &Pending) -> Result<bool> {
        if self.json || !show::has_terminal() {
            return Ok(false);
        }
        let question = if pending.needs_more() {
            "It asks to reach more than before. Approve?"
        } else {
            "Approve?"
        };
        Ok(dialoguer::Confirm::new()
            .with_prompt(question)
            .default(false)
            .interact()?)
    }
}

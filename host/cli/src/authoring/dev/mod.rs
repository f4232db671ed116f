//! `vivarium dev`: serves a project, and swaps in a new build at each save.

mod feed;
mod sources;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result};
use tokio::net::TcpListener;

use vivarium_package::{Plugin, Problem, Project, sdk};
use vivarium_policy::Access;
use vivarium_protocol::Printable;
use vivarium_sandbox::Traces;
use vivarium_server::{
    DEFAULT_ADDRESS, ExposureOptions, Signals, bind,
    paths::working_folder,
    standalone::{SingleHost, webhook_urls},
};

use self::sources::Sources;
use super::build;
use crate::{banner, flags::SetupFlags, show};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds plugin.toml
    #[arg(default_value = ".", value_name = "DIR")]
    project: PathBuf,
    /// Where to serve WebSocket and HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Print the addresses and the token as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: SetupFlags,
}

struct DevServer {
    project: PathBuf,
    /// The plugin file, which is kept apart from what `vivarium build` makes since it has debugging
    /// information.
    file: PathBuf,
    sources: Sources,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    // Each save may change the tools, and their author need not approve that.
    args.flags.policy.allow.push("changes".into());
    let mut server = DevServer::open(&args)?;
    let listener = bind(&args.listen).await?;
    let host = tokio::select! {
        host = server.start(&args.flags) => host?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    let outcome = tokio::select! {
        served = server.serve(&host, listener, args.json) => served,
        _ = signals.next() => Ok(()),
    };
    host.shutdown_unless_interrupted(signals).await;
    outcome.map(|()| ExitCode::SUCCESS)
}

impl DevServer {
    fn open(args: &Args) -> Result<Self> {
        let project = match Project::open(&args.project) {
            Ok(project) => project.dir,
            // The first build says so, and the next save may mend it.
            Err(error)
                if matches!(*error.problem, Problem::Manifest(_)) && args.project.is_dir() =>
            {
                args.project.clone()
            }
            Err(error) => return Err(error.into()),
        };
        let (policy, _) = args.flags.local_policy()?.load(working_folder())?;
        let folders = policy.folders.into_iter();
        let mut written: Vec<_> = folders
            .filter(|dir| dir.access == Access::Write)
            .map(|dir| dir.path)
            .collect();
        let ours = [args.flags.data.clone(), vivarium_package::cache_dir().ok()];
        written.extend(
            ours.iter()
                .flatten()
                .map(|dir| vivarium_runtime::resolve(dir)),
        );
        let sources = Sources::watch(
            project.canonicalize().context("cannot find the project")?,
            written,
        )?;
        Ok(Self {
            file: project.join(sdk::FOLDER).join("dev.wasm"),
            project,
            sources,
        })
    }

    async fn build(&self) -> Result<()> {
        build::make(Project::open(&self.project)?, &self.file, Traces::Lines).await
    }

    /// Starts a host once the project builds.
    async fn start(&mut self, flags: &SetupFlags) -> Result<SingleHost> {
        while let Err(error) = self.build().await {
            report(&error, "Waiting for a change");
            self.sources.changed().await?;
        }
        let setup = flags.setup(&self.file).await?;
        SingleHost::start_with_traces(setup.unattended(), Traces::Lines).await
    }

    async fn serve(
        &mut self,
        host: &SingleHost,
        listener: TcpListener,
        as_json: bool,
    ) -> Result<()> {
        let deployment = &host.deployment;
        let token = deployment.kept_token().await?;
        let seq = deployment.last_event().await?;
        let address = host.listen(
            listener,
            Some(token.clone()),
            ExposureOptions::default().load(&[])?,
        )?;
        let webhooks = webhook_urls(deployment, &address).await?;
        if as_json {
            banner::json(&address, &webhooks);
        } else {
            banner::text(deployment, &address, &webhooks, None);
            show::print_line(&format!(
                "From another terminal:\n  vivarium call {} --token={token} TOOL JSON",
                address.ws
            ));
        }
        show::note("Watching for changes; Ctrl-C stops");
        tokio::try_join!(
            self.swap_on_save(host),
            feed::show_events(deployment, seq),
            feed::subscribe(&address)
        )?;
        Ok(())
    }

    async fn swap_on_save(&mut self, host: &SingleHost) -> Result<()> {
        loop {
            self.sources.changed().await?;
            let swap = async {
                self.build().await?;
                host.replace_plugin(Plugin::read(&self.file)?).await
            };
            match swap.await {
                Ok(true) => show::note("Swapped in the new plugin"),
                Ok(false) => show::note("The plugin has not changed"),
                Err(error) => report(&error, "Keeping the old plugin"),
            }
        }
    }
}

fn report(error: &anyhow::Error, next: &str) {
    show::note(format_args!(
        "error: {}\n{next}",
        Printable::block(&format!("{error:#}"))
    ));
}

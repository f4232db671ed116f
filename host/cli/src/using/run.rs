//! `vivarium run`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};
use vivarium_policy::Name;
use vivarium_server::{
    DEFAULT_ADDRESS, ExposureOptions, bind,
    secrets::check_token,
    standalone::{Service, rotate_webhook_tokens, webhook_urls},
};

use super::launch::Launch;
use crate::{
    banner,
    flags::{CallbackFlags, ExposureFlags, LogFlags, MachineFlag, SetupFlags, StorageFlags},
    progress::LOADER,
};

#[derive(clap::Args)]
pub struct Args {
    /// A plugin file, an oci:// reference, or a remote server's URL
    plugin: PathBuf,
    /// Serve the process that started this one, on standard input and output
    #[arg(long, conflicts_with_all = ["listen", "no_auth", "json", "exposure"])]
    pub stdio: bool,
    /// Where to serve WebSocket and HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// The token that agents must present [default: VIVARIUM_RUN_TOKEN, else made once and kept]
    #[arg(long, allow_hyphen_values = true)]
    token: Option<String>,
    /// Serve without a token, on loopback only
    #[arg(long, conflicts_with_all = ["token", "public_origin"])]
    no_auth: bool,
    /// On stdio, the subscriber whose events this agent gets [default: local]
    #[arg(long, value_name = "NAME", requires = "stdio")]
    subscriber: Option<String>,
    /// Print the addresses and the token as one line of JSON
    #[arg(long)]
    json: bool,
    /// Give an unsigned webhook a new token. The old one stops working, on every host that shares
    /// the data
    #[arg(long, value_name = "NAME", conflicts_with_all = ["stdio", "no_auth"])]
    rotate_webhook: Vec<Name>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    exposure: ExposureFlags,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    machine: MachineFlag,
    #[command(flatten)]
    flags: SetupFlags,
    #[command(flatten)]
    callbacks: CallbackFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let storage = args.storage.storage();
    let written = args.flags.local_policy()?;
    let setup = args.flags.setup(&args.plugin).await?;
    let setup = setup
        .with_callbacks(args.callbacks.into_callbacks())?
        .with_storage(storage.clone())
        .on_machine(args.machine.into());
    if args.stdio {
        let service = Service::start(setup, written, LOADER, args.log.audit_days).await?;
        service
            .serve_stdio(args.subscriber.unwrap_or_else(|| "local".into()))
            .await?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut token = args.token;
    if token.is_none() && !args.no_auth {
        token = std::env::var("VIVARIUM_RUN_TOKEN").ok();
    }
    if let Some(token) = &token {
        check_token(token)?;
    }
    let exposure = ExposureOptions::from(args.exposure).load(&setup.policy().folders)?;
    let listener = bind(&args.listen).await?;
    ensure!(
        !args.no_auth || listener.local_addr()?.ip().is_loopback(),
        "--no-auth serves only on loopback, and {} is not",
        args.listen
    );
    let launch = Launch {
        plugin: &args.plugin,
        policy: &written,
        folders: &setup.policy().folders,
        data: args.flags.data.as_deref(),
        name: args.flags.name.as_deref(),
    };
    // Without the storage's URLs the command would open another store, and with them it would print
    // their passwords.
    let on_stdio = if storage.is_in_data_folder() {
        launch.entry()
    } else {
        None
    };

    let setup = setup.unattended().listening_on(&listener, &exposure)?;
    let service = Service::start(setup, written, LOADER, args.log.audit_days).await?;
    let deployment = &service.host().deployment;
    if token.is_none() && !args.no_auth {
        token = Some(deployment.kept_token().await?);
    }
    rotate_webhook_tokens(deployment, &args.rotate_webhook).await?;
    let address = service.host().listen(listener, token, exposure)?;
    if let Some(denial) = deployment.callbacks.denial() {
        bail!("--deliver: {denial}");
    }
    let webhooks = webhook_urls(deployment, &address).await?;
    if args.json {
        banner::json(&address, &webhooks);
    } else {
        banner::text(deployment, &address, &webhooks, on_stdio.as_ref());
    }
    service.run_until_stopped().await?;
    Ok(ExitCode::SUCCESS)
}

//! `vivarium serve`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use serde_json::json;
use vivarium_control::{Control, Declared, Keyring};
use vivarium_gateway::Routes;
use vivarium_protocol::Printable;
use vivarium_sandbox::Traces;

use crate::{
    banner, config,
    exposure::ExposureFlags,
    host::Host,
    reload::Hangups,
    run::{DEFAULT_ADDRESS, bind, stop},
    setup::data_folder,
    signals::Signals,
    storage::StorageFlags,
};

const CONFIG: &str = "vivarium.toml";

#[derive(clap::Args)]
pub struct Args {
    /// Tenants and deployments to declare; read again on SIGHUP [default: vivarium.toml, if there
    /// is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve WebSocket and HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Where state is kept [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The key for secrets, made if there is none; VIVARIUM_KEY replaces it [default: key in the
    /// data folder]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The instances that all tenants together may have at once
    #[arg(long, value_name = "COUNT", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=8192))]
    instances: u32,
    /// Print the address and the admin token as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub observing: crate::observing::Observing,
    #[command(flatten)]
    exposure: ExposureFlags,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    machine: crate::machine::MachineFlag,
}

/// What is served beside the deployments and the admin API.
pub fn pages() -> Routes {
    vivarium_console::routes()
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if args.config.is_none() {
        // Even if there is none, since the next start would read one that a plugin had made.
        crate::reach::reserve(Path::new(CONFIG));
    }
    let file = args
        .config
        .or_else(|| Some(PathBuf::from(CONFIG)).filter(|file| file.exists()));
    let data = data_folder(args.data)?;
    let key_file = args.key_file.unwrap_or_else(|| data.join("key"));
    let secret_files: Vec<_> = args
        .exposure
        .key_file()
        .into_iter()
        .chain([&*key_file])
        .map(Path::to_owned)
        .collect();
    let declared = config::read(file.as_deref(), &secret_files).await?;
    let keyring = Keyring::find(&key_file)?;
    let (mut signals, mut hangups) = (Signals::listen()?, Hangups::listen()?);
    let exposure = args.exposure.load(&[])?;
    let listener = bind(&args.listen).await?;

    let host = Host::empty(Some(data), &args.storage, args.instances, Traces::Names).await?;
    let control = Control::open(
        host.runtime.clone(),
        keyring,
        declared,
        args.machine.name(&host.runtime)?,
    )
    .await?;
    args.observing.prune_audit(&host.runtime, None);
    let token = control.admin_token().await?;
    let url = host.serve(listener, control.clone(), exposure, pages())?;
    banner::print(&match args.json {
        true => json!({"url": url, "admin_token": token}).to_string(),
        false => greeting(url, &token, &control),
    });
    let reloading = async {
        while hangups.next().await {
            reload(&control, config::read(file.as_deref(), &secret_files).await).await;
        }
    };
    tokio::select! {
        _ = signals.next() => {}
        () = reloading => {}
    }
    stop(host, signals).await;
    Ok(ExitCode::SUCCESS)
}

async fn reload(control: &Arc<Control>, declared: Result<Declared>) {
    match async { anyhow::Ok(control.declare(declared?).await?) }.await {
        Ok(()) => tracing::info!("Read the configuration again"),
        Err(error) => tracing::error!(
            "Keeping the old configuration: {}",
            Printable::line(&format!("{error:#}"))
        ),
    }
}

fn greeting(url: &str, token: &str, control: &Control) -> String {
    let count = control.sites(None).len();
    format!(
        "Serving {count} deployment{}\n\n  Console      {url}/console\n  Admin API    {url}/api/openapi.json\n  \
         Admin token  {token}\n\nTo begin:\n  export VIVARIUM_URL={url} VIVARIUM_TOKEN={token}\n  \
         vivarium tenant create acme\n  vivarium deploy acme/NAME PLUGIN\n  vivarium token create acme/laptop",
        if count == 1 { "" } else { "s" }
    )
}

//! `vivarium serve`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use vivarium_server::{DEFAULT_ADDRESS, Server, ServerOptions};

use crate::{
    flags::{ExposureFlags, LogFlags, MachineFlag, StorageFlags},
    progress::LOADER,
    show,
};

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
    pub log: LogFlags,
    #[command(flatten)]
    exposure: ExposureFlags,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    machine: MachineFlag,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let options = ServerOptions {
        config: args.config,
        listen: args.listen,
        data: args.data,
        key_file: args.key_file,
        instances: args.instances,
        audit_days: args.log.audit_days,
        exposure: args.exposure.into(),
        storage: args.storage.storage(),
        machine: args.machine.into(),
    };
    let server = Server::start(options, LOADER).await?;
    if args.json {
        let line = json!({"url": server.origin(), "admin_token": server.admin_token()});
        show::print_line(&line.to_string());
    } else {
        show::print_line(&greeting(&server));
    }
    server.run_until_stopped().await;
    Ok(ExitCode::SUCCESS)
}

fn greeting(server: &Server) -> String {
    let url = server.origin();
    let token = server.admin_token();
    let count = server.deployment_count();
    let plural = if count == 1 { "" } else { "s" };
    format!(
        "Serving {count} deployment{plural}\n\n  \
         Console      {url}/console\n  \
         Admin API    {url}/api/openapi.json\n  \
         Admin token  {token}\n\n\
         To begin:\n  \
         export VIVARIUM_URL={url} VIVARIUM_TOKEN={token}\n  \
         vivarium tenant create acme\n  \
         vivarium deploy acme/NAME PLUGIN\n  \
         vivarium token create acme/laptop"
    )
}

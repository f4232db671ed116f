//! `vivarium run`.

use std::{io::ErrorKind, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context as _, Result, anyhow, ensure};
use tokio::{net::TcpListener, sync::Notify};
use vivarium_gateway::serve_stdio;

use crate::{
    banner,
    exposure::ExposureFlags,
    host::Host,
    reload::Hangups,
    setup::{Flags, Setup},
    signals::Signals,
    storage::StorageFlags,
    webhooks::{WebhookFlags, Webhooks},
};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7340";
/// How long an agent on stdio gets to read its last answers, once the host has drained.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// A plugin file, or an oci:// reference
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
    #[command(flatten)]
    webhooks: WebhookFlags,
    #[command(flatten)]
    pub observing: crate::observing::Observing,
    #[command(flatten)]
    exposure: ExposureFlags,
    #[command(flatten)]
    storage: StorageFlags,
    #[command(flatten)]
    machine: crate::machine::MachineFlag,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (storage, machine) = (args.storage.clone(), Some(args.machine));
    let setup = Setup {
        storage,
        machine,
        ..Setup::new(&args.plugin, &args.flags).await?
    };
    let (mut signals, mut hangups) = (Signals::listen()?, Hangups::listen()?);
    if args.stdio {
        return on_stdio(
            setup,
            &args.flags,
            args.subscriber,
            args.observing,
            signals,
            hangups,
        )
        .await;
    }
    let token = args.token.or_else(|| {
        std::env::var("VIVARIUM_RUN_TOKEN")
            .ok()
            .filter(|_| !args.no_auth)
    });
    token.as_deref().map_or(Ok(()), check_token)?;
    let exposure = args.exposure.load(&setup.spec.offer.policy().folders)?;
    let listener = bind(&args.listen).await?;
    ensure!(
        !args.no_auth || listener.local_addr()?.ip().is_loopback(),
        "--no-auth serves only on loopback, and {} is not",
        args.listen
    );

    let host = Host::start(setup).await?;
    let deployment = host.deployment.clone();
    args.observing.prune_audit(&host.runtime, Some(&deployment));
    let token = match token {
        None if !args.no_auth => Some(deployment.kept_token().await?),
        given => given,
    };
    let launch = crate::launch::entry(&args.plugin, &args.flags, deployment.offer().policy());
    // That command would open another store, and adding the URLs to it would print their passwords.
    let launch = launch.filter(|_| args.storage.is_empty());
    args.webhooks.rotate(&deployment).await?;
    let address = host.listen(listener, token, exposure)?;
    let webhooks = Webhooks::of(&deployment, &address).await?;
    if args.json {
        banner::json(&address, &webhooks)
    } else {
        banner::text(&deployment, &address, &webhooks, launch.as_ref())
    }
    let outcome = tokio::select! {
        _ = signals.next() => Ok(ExitCode::SUCCESS),
        () = hangups.reload(&host, &args.flags) => Ok(ExitCode::SUCCESS),
        error = deployment.unloadable() => Err(anyhow!(error).context(args.plugin.display().to_string())),
    };
    stop(host, signals).await;
    outcome
}

async fn on_stdio(
    setup: Setup,
    flags: &Flags,
    subscriber: Option<String>,
    observing: crate::observing::Observing,
    mut signals: Signals,
    mut hangups: Hangups,
) -> Result<ExitCode> {
    let host = Host::start(setup).await?;
    let deployment = host.deployment.clone();
    observing.prune_audit(&host.runtime, Some(&deployment));
    let (mut unloadable, drained) = (None, Notify::new());
    // This watches from outside, since a client signals after it has closed our input or stopped
    // reading.
    let is_ended_at_once = async {
        tokio::select! {
            _ = signals.next() => {}
            () = hangups.reload(&host, flags) => {}
            error = deployment.unloadable() => unloadable = Some(error),
        }
        let in_order = async {
            host.drain().await;
            drained.notify_one();
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            () = in_order => false,
            _ = signals.next() => true,
        }
    };
    let served = tokio::select! {
        biased;
        served = serve_stdio(&deployment, subscriber.unwrap_or_else(|| "local".into()), drained.notified()) => served,
        at_once = is_ended_at_once => if at_once { return Ok(ExitCode::SUCCESS) } else { Ok(()) },
    };
    stop(host, signals).await;
    served.context("cannot write to standard output")?;
    unloadable.map_or(Ok(ExitCode::SUCCESS), |error| Err(error.into()))
}

/// Shuts down in order, unless a second signal says not to wait.
pub async fn stop<D>(host: Host<D>, mut signals: Signals) {
    tokio::select! {
        () = host.shutdown() => {}
        _ = signals.next() => {}
    }
}

pub fn check_token(token: &str) -> Result<()> {
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "a token must be ASCII with no spaces, and not empty"
    );
    Ok(())
}

/// A bare port means loopback.
pub async fn bind(address: &str) -> Result<TcpListener> {
    let full = address
        .trim_start_matches(':')
        .parse::<u16>()
        .map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"));
    TcpListener::bind(&full).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("cannot listen on {full}: the port is already in use\n  Choose another with --listen; port 0 picks a free one."),
        _ => anyhow!("cannot listen on {full}: {error}\n  --listen takes HOST:PORT, such as {DEFAULT_ADDRESS}."),
    })
}

//! The TARGET of `call`, `watch` and `inspect`: a server to dial, or a plugin to host for the
//! occasion.

use std::{
    hash::{BuildHasher as _, RandomState},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use vivarium_agent::{Address, Agent, Error, Mode, Model, Options, Wishes};
use vivarium_package::Reference;
use vivarium_protocol::{Printable, mcpl::Capability};
use vivarium_server::{Signals, standalone::SingleHost};

use crate::{flags::SetupFlags, hosting::admin::client::token_for, show};

#[derive(clap::Args)]
pub struct Target {
    /// A plugin file, an oci:// reference, or a ws://, wss://, http://, https:// or mcpl:// address
    #[arg(value_name = "TARGET")]
    target: PathBuf,
    /// The server's token [default: VIVARIUM_TOKEN, if the address is on the host in VIVARIUM_URL]
    #[arg(long, allow_hyphen_values = true)]
    token: Option<String>,
    /// Give up on a request after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Grant only these capabilities, or with a leading + these too [default: all but inject.system
    /// and inferenceRequest, which need their full names]
    #[arg(
        long,
        value_name = "PATTERN",
        value_delimiter = ',',
        help_heading = "Grant"
    )]
    grant: Vec<String>,
    /// Withhold these capabilities; `*` stands for one segment
    #[arg(
        long,
        value_name = "PATTERN",
        value_delimiter = ',',
        help_heading = "Grant"
    )]
    deny: Vec<String>,
    /// Enable only these feature sets [default: all]
    #[arg(
        long,
        value_name = "SET",
        value_delimiter = ',',
        help_heading = "Grant"
    )]
    enable: Vec<String>,
    /// Disable these feature sets
    #[arg(
        long,
        value_name = "SET",
        value_delimiter = ',',
        help_heading = "Grant"
    )]
    disable: Vec<String>,
    #[command(flatten)]
    pub flags: SetupFlags,
    /// The durable subscriber to be, in place of a temporary one.
    #[arg(skip)]
    pub subscriber: Option<String>,
}

/// A session with a target. It ends through [`Connection::run`], which also stops the private host.
pub struct Connection {
    agent: Agent,
    host: Option<SingleHost>,
    signals: Signals,
}

impl Target {
    pub fn plugin_file(&self) -> Option<&Path> {
        self.url().is_none().then_some(&self.target)
    }

    /// Gives None for a plugin, and for an address that cannot be dialled.
    pub fn address(&self) -> Option<Address> {
        self.url()?.parse().ok()
    }

    pub fn url(&self) -> Option<&str> {
        self.target
            .to_str()
            .filter(|target| target.contains("://") && !Reference::is_one(target))
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// Whether the server keeps events for us while we are away.
    pub fn is_durable(&self) -> bool {
        let named = self.named_subscriber().or(self.subscriber.clone());
        named.is_some_and(|name| !name.starts_with('~'))
    }

    fn named_subscriber(&self) -> Option<String> {
        self.address()?.parameter("subscriber")
    }

    /// Opens a session with the server at the target's address.
    pub async fn dial_server(&self, url: &str, model: Option<Model>) -> Result<Agent> {
        let token = self.token.clone().or_else(|| token_for(&url.parse().ok()?));
        self.dial(url, token, model).await
    }

    pub async fn connect(&self) -> Result<Connection> {
        self.connect_with(None).await
    }

    /// Connects, and grants inference if there is a model to answer it.
    pub async fn connect_with(&self, model: Option<Model>) -> Result<Connection> {
        // Listening starts first, so that no signal can end the process between starting a host and
        // stopping it.
        let mut signals = Signals::listen()?;
        if let Some(url) = self.url() {
            ensure!(
                self.flags.is_empty(),
                "flags such as --dir, --net and --set apply to a plugin file, not to an address\n  \
                 Give them to the `vivarium run` that serves it."
            );
            ensure!(
                self.subscriber.is_none() || self.named_subscriber().is_none(),
                "both --subscriber and the address name a subscriber\n  Leave one of them out."
            );
            let agent = unless_interrupted(&mut signals, self.dial_server(url, model)).await?;
            return Ok(Connection {
                agent,
                host: None,
                signals,
            });
        }
        let setup = unless_interrupted(&mut signals, self.flags.setup(&self.target)).await?;
        let host = unless_interrupted(&mut signals, SingleHost::start(setup)).await?;
        let dialled = unless_interrupted(&mut signals, async {
            // Compiling must not count against a hook's five seconds. A failure is reported by the
            // call that meets it.
            let _ = host.deployment.loaded().await;
            let endpoint = host.listen_privately().await?;
            self.dial(&endpoint.ws, endpoint.token.clone(), model).await
        });
        match dialled.await {
            Ok(agent) => Ok(Connection {
                agent,
                host: Some(host),
                signals,
            }),
            Err(error) => {
                host.shutdown().await;
                Err(error)
            }
        }
    }

    async fn dial(&self, url: &str, token: Option<String>, model: Option<Model>) -> Result<Agent> {
        // A transient subscriber moves nobody's cursor and replaces nobody's grant.
        let transient = || format!("~cli-{:016x}", RandomState::new().hash_one(()));
        let subscriber = self.subscriber.clone().unwrap_or_else(transient);
        let address = url.parse::<Address>()?.or_subscriber(&subscriber);
        let added = self
            .grant
            .iter()
            .filter_map(|pattern| pattern.strip_prefix('+'));
        let inference = model
            .iter()
            .flat_map(|_| [Capability::InferenceRequest, Capability::InferenceStreaming]);
        let wishes = Wishes {
            allow: self
                .grant
                .iter()
                .filter(|pattern| !pattern.starts_with('+'))
                .cloned()
                .collect(),
            also: added
                .chain(inference.map(|capability| capability.path()))
                .map(String::from)
                .collect(),
            deny: self.deny.clone(),
            enabled: self.enable.clone(),
            disabled: self.disable.clone(),
        };
        let options = Options {
            token,
            wishes,
            model,
            timeout: self.timeout(),
        };
        let agent = Agent::connect(&address, options).await.map_err(|error| match error {
            Error::Unauthorized { .. } => {
                anyhow!("{error}\n  Give the one that the server printed, or one of that tenant's, with --token. VIVARIUM_TOKEN goes only to the host in VIVARIUM_URL.")
            }
            other => other.into(),
        })?;
        report(&agent.mode());
        Ok(agent)
    }
}

/// Tells the operator where the session is less than was asked for (MCPL §6.7, §18.5).
fn report(mode: &Mode) {
    match mode {
        Mode::PlainMcp(why) => show::note(format_args!("note: using plain MCP, because {why}")),
        Mode::Mcpl(receipt) => {
            for feature in receipt
                .unavailable_features
                .iter()
                .filter(|set| !set.missing_capabilities.is_empty())
            {
                let name = Printable::line(&feature.feature_set);
                let missing = feature.missing_capabilities;
                let flag = if missing.has(Capability::InferenceRequest) {
                    " (see --infer)"
                } else {
                    " (see --grant)"
                };
                show::note(format_args!(
                    "note: the feature set {name} needs {missing}, which is not granted{flag}"
                ));
            }
        }
    }
}

impl Connection {
    /// Does `work` until it ends or the user interrupts it, then closes the session and the private
    /// host.
    pub async fn run(
        mut self,
        work: impl AsyncFnOnce(&Agent) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        let outcome = tokio::select! {
            outcome = work(&self.agent) => outcome,
            status = self.signals.next() => Ok(status),
        };
        self.agent.close().await;
        if let Some(host) = self.host {
            host.shutdown().await;
        }
        outcome
    }
}

async fn unless_interrupted<T>(
    signals: &mut Signals,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        _ = signals.next() => bail!("interrupted"),
    }
}

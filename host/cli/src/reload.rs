//! SIGHUP: read the secrets and the plugin again, and swap in whatever has changed.

use std::{
    io::{self, IsTerminal as _},
    path::Path,
};

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use vivarium_runtime::Secrets;

use crate::{host::Host, setup::Flags, source};

pub struct Hangups {
    signal: Signal,
    had_terminal: bool,
}

impl Hangups {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            signal: signal(SignalKind::hangup())?,
            had_terminal: io::stderr().is_terminal(),
        })
    }

    /// False if the signal means what it used to: that the terminal has gone.
    pub async fn next(&mut self) -> bool {
        self.signal.recv().await.is_some() && self.had_terminal == io::stderr().is_terminal()
    }

    /// Reloads at each signal, until the terminal has gone.
    pub async fn reload(&mut self, host: &Host, flags: &Flags) {
        let deployment = &host.deployment;
        while self.next().await {
            match read_secrets(flags) {
                Ok(secrets) => deployment.replace_secrets(secrets).await,
                Err(error) => tracing::warn!(
                    deployment = %deployment.name, "Keeping the old secrets: {}",
                    vivarium_protocol::Printable::line(&format!("{error:#}"))
                ),
            }
            let replace = async || -> Result<bool> {
                let loaded = source::load(&deployment.source, deployment.offer().policy()).await?;
                Ok(host.runtime.replace(deployment, loaded.plugin).await?)
            };
            match replace().await {
                Ok(true) => tracing::info!(deployment = %deployment.name, "Replaced the plugin"),
                Ok(false) => {
                    tracing::info!(deployment = %deployment.name, "The plugin has not changed")
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::error!(
                        deployment = %deployment.name, "Keeping the old plugin: {}",
                        vivarium_protocol::Printable::line(&error)
                    );
                }
            }
        }
    }
}

fn read_secrets(flags: &Flags) -> Result<Secrets> {
    let here = Path::new("");
    // A pipe gives its content once, and opening it again could wait for ever.
    if let Some(file) = flags
        .secret_files(here)
        .into_iter()
        .find(|file| !file.is_file())
    {
        bail!("{} is missing, or is not a regular file", file.display());
    }
    Ok(flags.policy(here)?.1)
}

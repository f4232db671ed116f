//! SIGHUP: load the plugin again, and swap it in if it has changed.

use std::io::{self, IsTerminal as _};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{host::Host, source};

pub struct Hangups {
    signal: Signal,
    had_terminal: bool,
}

impl Hangups {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { signal: signal(SignalKind::hangup())?, had_terminal: io::stderr().is_terminal() })
    }

    /// False if the signal means what it used to: that the terminal has gone.
    pub async fn next(&mut self) -> bool {
        self.signal.recv().await.is_some() && self.had_terminal == io::stderr().is_terminal()
    }

    /// Reloads at each signal, until the terminal has gone.
    pub async fn reload(&mut self, host: &Host) {
        let deployment = &host.deployment;
        while self.next().await {
            let replace = async || -> Result<bool> {
                let loaded = source::load(&deployment.source, deployment.offer().policy()).await?;
                Ok(host.runtime.replace(deployment, loaded.plugin).await?)
            };
            match replace().await {
                Ok(true) => tracing::info!(deployment = %deployment.name, "Replaced the plugin"),
                Ok(false) => tracing::info!(deployment = %deployment.name, "The plugin has not changed"),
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

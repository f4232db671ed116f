//! Serving one plugin for as long as its process lives, as `vivarium run` does.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use tokio::sync::Notify;

use super::{Setup, SingleHost, reload::Reloader};
use crate::{LocalPolicy, Signals, source::PluginLoader};

/// How long an agent on stdio gets to read its last answers, once the host has drained.
const LAST_READ_TIME: Duration = Duration::from_secs(2);

/// A [`SingleHost`] that reloads at SIGHUP, and stops in order at Ctrl-C or SIGTERM.
pub struct Service {
    host: SingleHost,
    reloader: Reloader,
    signals: Signals,
}

impl Service {
    /// `policy` is the one that the set-up was made from, and is read again at each reload.
    pub async fn start(
        setup: Setup,
        policy: LocalPolicy,
        loader: PluginLoader,
        audit_days: u32,
    ) -> Result<Self> {
        let signals = Signals::listen()?;
        let reloader = Reloader::listen(policy, setup.callbacks().clone(), loader)?;
        let host = SingleHost::start(setup).await?;
        host.keep_audit_for(audit_days);
        Ok(Self {
            host,
            reloader,
            signals,
        })
    }

    pub fn host(&self) -> &SingleHost {
        &self.host
    }

    /// Goes on serving where the host listens, until a signal comes or the plugin cannot be loaded.
    pub async fn run_until_stopped(mut self) -> Result<()> {
        let deployment = &self.host.deployment;
        let outcome = tokio::select! {
            _ = self.signals.next() => Ok(()),
            () = self.reloader.run(&self.host) => Ok(()),
            error = deployment.unloadable() => {
                Err(anyhow!(error).context(deployment.source.display().to_string()))
            }
        };
        self.host.shutdown_unless_interrupted(self.signals).await;
        outcome
    }

    /// Serves the process that started this one, until it leaves or a signal comes.
    pub async fn serve_stdio(self, subscriber: String) -> Result<()> {
        let Self {
            host,
            mut reloader,
            mut signals,
        } = self;
        host.start_callbacks_on_stdio();
        let deployment = host.deployment.clone();
        let mut load_failure = None;
        let drained = Notify::new();
        // Signals are watched beside the session and not in it, since a client sends one after it
        // has closed our input or stopped reading.
        let stopping = async {
            tokio::select! {
                _ = signals.next() => {}
                () = reloader.run(&host) => {}
                error = deployment.unloadable() => load_failure = Some(error),
            }
            let draining = async {
                host.drain().await;
                drained.notify_one();
                tokio::time::sleep(LAST_READ_TIME).await;
            };
            tokio::select! {
                () = draining => Stop::InOrder,
                _ = signals.next() => Stop::AtOnce,
            }
        };
        let serving = vivarium_gateway::serve_stdio(&deployment, subscriber, drained.notified());
        let served = tokio::select! {
            biased;
            served = serving => served,
            stop = stopping => match stop {
                Stop::InOrder => Ok(()),
                Stop::AtOnce => return Ok(()),
            },
        };
        host.shutdown_unless_interrupted(signals).await;
        served.context("cannot write to standard output")?;
        match load_failure {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }
}

enum Stop {
    InOrder,
    AtOnce,
}

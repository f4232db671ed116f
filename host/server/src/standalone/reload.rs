//! Reloading a standalone plugin: its secrets and its file are read again, and swapped in.

use anyhow::{Result, bail};
use vivarium_protocol::Printable;
use vivarium_runtime::{CallbackSpec, Secrets};

use crate::{
    LocalCallbacks, LocalPolicy, paths::working_folder, signals::Hangups, source::PluginLoader,
    standalone::SingleHost,
};

pub(crate) struct Reloader {
    hangups: Hangups,
    policy: LocalPolicy,
    callbacks: LocalCallbacks,
    loader: PluginLoader,
}

impl Reloader {
    pub fn listen(
        policy: LocalPolicy,
        callbacks: LocalCallbacks,
        loader: PluginLoader,
    ) -> Result<Self> {
        Ok(Self {
            hangups: Hangups::listen()?,
            policy,
            callbacks,
            loader,
        })
    }

    /// Reloads at each SIGHUP, and returns when the terminal has gone.
    pub async fn run(&mut self, host: &SingleHost) {
        let name = &host.deployment.name;
        while self.hangups.next().await {
            match self.read_secrets() {
                Ok((secrets, callbacks)) => {
                    host.deployment.replace_secrets(secrets).await;
                    host.deployment.callbacks.apply(callbacks).await;
                }
                Err(error) => {
                    let error = one_line(&error);
                    tracing::warn!(deployment = %name, "Keeping the old secrets: {error}");
                }
            }
            match self.replace_plugin(host).await {
                Ok(true) => tracing::info!(deployment = %name, "Replaced the plugin"),
                Ok(false) => tracing::info!(deployment = %name, "The plugin has not changed"),
                Err(error) => {
                    let error = one_line(&error);
                    tracing::error!(deployment = %name, "Keeping the old plugin: {error}");
                }
            }
        }
    }

    fn read_secrets(&self) -> Result<(Secrets, CallbackSpec)> {
        let mut files = self.policy.secret_files(working_folder());
        files.extend(self.callbacks.secret_file(working_folder()));
        for file in files {
            // A pipe gives its content once, and opening it again could wait for ever.
            if !file.is_file() {
                bail!("{} is missing, or is not a regular file", file.display());
            }
        }
        let (_, secrets) = self.policy.load(working_folder())?;
        Ok((secrets, self.callbacks.load(working_folder())?))
    }

    async fn replace_plugin(&self, host: &SingleHost) -> Result<bool> {
        let offer = host.deployment.offer();
        let loaded = self
            .loader
            .load(&host.deployment.source, &offer.policy().trusted_keys)
            .await?;
        host.replace_plugin(loaded.plugin).await
    }
}

fn one_line(error: &anyhow::Error) -> String {
    Printable::line(&format!("{error:#}")).to_string()
}

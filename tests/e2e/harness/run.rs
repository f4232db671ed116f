//! One set-up of `vivarium run`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::process::Command;

use super::{Folder, Host, StdioHost, plugin, vivarium};

/// A plugin, its flags and a fresh data folder. Every host started from it, or from a clone, shares
/// that folder.
#[derive(Clone)]
pub struct Run {
    plugin: PathBuf,
    flags: Vec<String>,
    env: Vec<(OsString, OsString)>,
    data: Arc<Folder>,
}

impl Run {
    /// A plugin or test guest from `target/plugins`.
    pub fn plugin(name: &str) -> Self {
        Self::file(plugin(name))
    }

    pub fn file(plugin: impl Into<PathBuf>) -> Self {
        Self {
            plugin: plugin.into(),
            flags: Vec::new(),
            env: Vec::new(),
            data: Arc::new(Folder::empty()),
        }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub fn dir(self, name: &str, path: &Path) -> Self {
        self.flags(&["--dir", &format!("{name}={}", path.display())])
    }

    pub fn writable_dir(self, name: &str, path: &Path) -> Self {
        self.flags(&["--dir", &format!("{name}={}:rw", path.display())])
    }

    /// Sets a variable of the host process.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn data(&self) -> &Path {
        self.data.path()
    }

    /// `vivarium VERB PLUGIN ARGS`, followed by this set-up's flags.
    pub fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = vivarium(&[verb]);
        command
            .arg(&self.plugin)
            .args(args)
            .arg("--data")
            .arg(self.data())
            .args(&self.flags)
            .envs(self.env.clone());
        command
    }

    /// Starts a host on a free port.
    pub async fn listen(&self) -> Host {
        Host::start(self).await
    }

    /// Starts a host on stdio, and sends it nothing yet.
    pub fn spawn_stdio(&self) -> StdioHost {
        StdioHost::start(self)
    }

    /// Starts a host on stdio, and opens a plain MCP session.
    pub async fn stdio(&self) -> StdioHost {
        let mut host = self.spawn_stdio();
        host.initialize(super::LATEST_HANDSHAKE).await;
        host
    }
}

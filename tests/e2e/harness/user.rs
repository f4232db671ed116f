//! Somebody with a home folder of their own, and so their own clients, logins and caches.

use std::{fs, path::PathBuf};

use tokio::process::Command;
use vivarium_package::{Plugin, embed};
use vivarium_policy::Surface;

use super::{Finished, Folder, checkout, plugin, vivarium};

pub struct User {
    pub home: Folder,
}

impl User {
    pub fn fresh() -> Self {
        Self {
            home: Folder::empty(),
        }
    }

    /// Runs in the home folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = vivarium(args);
        for name in [
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "CLAUDE_CONFIG_DIR",
            "DOCKER_CONFIG",
            "SSL_CERT_DIR",
        ] {
            command.env_remove(name);
        }
        command
            .current_dir(self.home.path())
            .env("HOME", self.home.path());
        command.env("VIVARIUM_CACHE", self.home.join("cache"));
        command
    }

    pub async fn run(&self, args: &[&str]) -> Finished {
        Finished::of(&mut self.command(args)).await
    }

    /// Saves a test guest as `file`, with its manifest and its surface edited.
    pub fn build(
        &self,
        file: &str,
        guest: &str,
        edit: impl FnOnce(&mut String, &mut Surface),
    ) -> PathBuf {
        let built = Plugin::read(&plugin(guest)).unwrap();
        let (bytes, mut surface) = (built.bytes().unwrap(), built.surface.clone());
        let mut manifest =
            fs::read_to_string(checkout().join(format!("tests/guests/{guest}/plugin.toml")))
                .unwrap();
        edit(&mut manifest, &mut surface);
        self.home
            .write(file, embed(&bytes, &manifest, &surface).unwrap())
    }

    /// Saves the counter as `file`, with another version number.
    pub fn build_counter(&self, file: &str, version: &str) -> Vec<u8> {
        fs::read(self.build(file, "counter", |manifest, _| {
            *manifest = manifest.replace("0.1.0", version)
        }))
        .unwrap()
    }
}

//! A policy that the operator wrote, in flags or in `vivarium.toml`, and the files that it names.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use vivarium_control::WrittenPolicy;
use vivarium_package::Source;
use vivarium_policy::{Folder, Policy};
use vivarium_runtime::Secrets;

use crate::{Respelling, paths::locate, protect, secrets, source};

/// A written policy whose folders are paths, with the secrets and keys that are on this machine.
#[derive(Clone, Default)]
pub struct LocalPolicy {
    pub written: WrittenPolicy,
    pub secrets: secrets::Sources,
    /// The files of the public keys, one of which must have signed the plugin.
    pub trust: Vec<String>,
}

impl From<WrittenPolicy> for LocalPolicy {
    fn from(written: WrittenPolicy) -> Self {
        Self {
            written,
            ..Self::default()
        }
    }
}

impl LocalPolicy {
    /// This policy for the plugin that the operator named. A URL allows its own address, but a file
    /// that holds one does not, since it may have come from anyone.
    pub fn for_source(mut self, source: &Path) -> Result<Self> {
        if let Source::Remote(address) = Source::parse(source)? {
            self.written.allow_server(&address);
        }
        Ok(self)
    }

    /// Finds the folders, and reads the keys and the secrets. Relative paths start at `base`.
    pub fn load(&self, base: &Path) -> Result<(Policy, Secrets)> {
        let mut policy = self
            .written
            .to_policy()
            .map_err(|entry| anyhow!("--{entry}"))?;
        for (folder, entry) in policy.folders.iter_mut().zip(&self.written.dir) {
            folder.path = real_folder(&folder.path.to_string_lossy(), base)
                .with_context(|| format!("--dir {entry}"))?;
        }
        let respelling = Respelling {
            written: &self.written,
            folders: &policy.folders,
            base,
        };
        policy.args = respelling.arguments().into();
        for (name, value) in respelling.variables() {
            policy.env.insert(name.parse()?, value);
        }
        policy.trusted_keys = read_trusted_keys(&self.trust, base, &policy.folders)?;
        let mut values = Secrets::default();
        for (name, value) in secrets::read_all(&self.secrets, base)? {
            policy.secrets.insert(name.clone());
            values.insert(name, value);
        }
        Ok((policy, values))
    }

    pub fn secret_files(&self, base: &Path) -> Vec<PathBuf> {
        secrets::files(&self.secrets, base)
    }
}

/// Reads the files that `--trust` names. It refuses one in a writable folder among `folders`.
pub fn read_trusted_keys(files: &[String], base: &Path, folders: &[Folder]) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for written in files {
        let file = locate(written, base);
        let key = protect::from_writing(&file, folders).and_then(|()| source::read_key(&file));
        keys.push(key.with_context(|| format!("--trust {written}"))?);
    }
    Ok(keys)
}

fn real_folder(path: &str, base: &Path) -> Result<PathBuf> {
    ensure!(!path.is_empty(), "the path is empty");
    let path = locate(path, base)
        .canonicalize()
        .context("cannot open that folder")?;
    ensure!(path.is_dir(), "{} is not a folder", path.display());
    Ok(path)
}

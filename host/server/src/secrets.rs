//! Reading secrets and tokens from where the operator keeps them: `env:VARIABLE` or `file:PATH`.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use vivarium_control::clean_secret;
use vivarium_policy::Name;

use crate::paths::locate;

/// Where each secret is read from, by its name.
pub type Sources = BTreeMap<Name, String>;

/// The file that a source names, if it names one.
pub fn file(source: &str, base: &Path) -> Option<PathBuf> {
    source.strip_prefix("file:").map(|path| locate(path, base))
}

pub fn files(sources: &Sources, base: &Path) -> Vec<PathBuf> {
    sources
        .values()
        .filter_map(|source| file(source, base))
        .collect()
}

pub fn read(source: &str, base: &Path) -> Result<String> {
    let value = match source.split_once(':') {
        Some(("env", variable)) => env::var(variable)
            .ok()
            .with_context(|| format!("the environment variable {variable} is not set to text"))?,
        Some(("file", path)) => crate::text_file::read(&locate(path, base))
            .with_context(|| format!("cannot read {path}"))?,
        _ => bail!(
            "give it as env:VARIABLE or file:PATH, since others can read a command line or a configuration"
        ),
    };
    Ok(clean_secret(&value)?.into())
}

/// The value of each secret, by its name.
pub fn read_all(sources: &Sources, base: &Path) -> Result<BTreeMap<Name, String>> {
    let mut values = BTreeMap::new();
    for (name, source) in sources {
        let value = read(source, base).with_context(|| format!("--secret {name}"))?;
        values.insert(name.clone(), value);
    }
    Ok(values)
}

/// Refuses a token that an `Authorization` header cannot carry.
pub fn check_token(token: &str) -> Result<()> {
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "a token must be ASCII with no spaces, and not empty"
    );
    Ok(())
}

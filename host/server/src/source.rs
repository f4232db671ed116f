//! The PLUGIN that an operator names: a file, an `oci://` reference or a server's URL, under the
//! keys that the policy trusts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use vivarium_package::{Fetcher, Loaded, Source, TrustedKeys};

use crate::{paths, protect};

const MAX_KEY_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct PluginLoader {
    /// Makes the fetcher for a reference, which is where the caller shows a download's progress.
    pub fetcher: fn(reference: String) -> Fetcher,
}

impl PluginLoader {
    /// Reads a file or pulls a reference. A file is reserved, so that no plugin can put another in
    /// its place.
    pub async fn load(self, source: &Path, trusted_keys: &[String]) -> Result<Loaded> {
        let trusted = TrustedKeys::parse(trusted_keys)?;
        let parsed = Source::parse(source)?;
        if let Source::File(file) = &parsed {
            protect::reserve(file);
        }
        let fetcher = (self.fetcher)(source.display().to_string());
        Ok(fetcher.load(&parsed, &trusted).await?)
    }
}

/// Finds the plugin that a configuration names. A relative path starts at `base`.
pub(crate) fn locate(source: &str, base: &Path) -> PathBuf {
    if Source::is_elsewhere(source) {
        source.into()
    } else {
        paths::locate(source, base)
    }
}

/// What stays the same from one version to the next: a file's real path, a repository or a URL.
pub fn location(source: &Path) -> Result<PathBuf> {
    Ok(match Source::parse(source)? {
        Source::File(file) => file.canonicalize().context("cannot find the plugin")?,
        Source::Registry(reference) => reference.unversioned().into(),
        Source::Remote(address) => address.url().as_str().into(),
    })
}

pub fn read_key(file: &Path) -> Result<String> {
    let found = fs::metadata(file).context("cannot read that file")?;
    ensure!(
        found.is_file() && found.len() <= MAX_KEY_FILE_BYTES,
        "that is not a regular file of at most 1 MiB"
    );
    let text =
        vivarium_protocol::text::decode_lossy(&fs::read(file).context("cannot read that file")?)
            .into_owned();
    TrustedKeys::parse(&[&text])?;
    Ok(text)
}

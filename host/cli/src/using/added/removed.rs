//! `added/.removed/NAME.json`: the states of plugins that were removed, for when they are added
//! again.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use vivarium_protocol::Digest;

use super::record::PluginFolder;

/// What a plugin's record said, in the members of the same names.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemovedPlugin {
    pub source: PathBuf,
    pub file: String,
    pub state: String,
}

/// What is left of each source that has had one name, oldest first.
pub struct RemovalLog {
    file: PathBuf,
    all: Vec<RemovedPlugin>,
}

impl RemovalLog {
    pub fn read(folder: &PluginFolder) -> Result<Self> {
        let file = folder
            .path
            .with_file_name(".removed")
            .join(format!("{}.json", folder.name));
        let all = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read
                .map_err(anyhow::Error::from)
                .and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        let all = all.with_context(|| {
            format!("cannot read {}; to start again, delete it", file.display())
        })?;
        Ok(Self { file, all })
    }

    /// What this source left, or for one that `inherits`, what the last one did.
    pub fn left_for(&self, source: &Path, inherits: bool) -> Option<RemovedPlugin> {
        let own = self.all.iter().find(|remains| remains.source == source);
        own.or(self.all.last().filter(|_| inherits)).cloned()
    }

    /// A path for a new source's copy. Approvals go by it, so it is none that another source has
    /// had.
    pub fn new_file(&self, source: &Path, name: &str) -> String {
        let file = |seed: &[u8]| format!("{:.16}/{name}.wasm", Digest::of(seed).to_hex());
        let usual = file(source.as_os_str().as_encoded_bytes());
        let is_taken = self.all.iter().any(|remains| remains.file == usual);
        if is_taken {
            file(vivarium_runtime::random_id().as_bytes())
        } else {
            usual
        }
    }

    /// Records a removal. It forgets any source that had handed its state over to this one.
    pub fn add(mut self, remains: RemovedPlugin) -> Result<()> {
        self.all
            .retain(|earlier| earlier.source != remains.source && earlier.file != remains.file);
        self.all.push(remains);
        super::save(&self.file, &serde_json::to_vec_pretty(&self.all)?)
            .with_context(|| format!("cannot write {}", self.file.display()))
    }
}

//! `added/NAME` in the data folder: a plugin's copy, its secrets, and a record of what was agreed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::client::Client;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use vivarium_policy::Name;
use vivarium_server::{paths::data_folder, standalone::check_name};

const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: String,
    /// The file or the repository that it came from.
    pub source: PathBuf,
    /// The pinned reference, if it came from a registry.
    pub pinned: Option<String>,
    /// The path of its copy within the plugin's folder, by which its approvals go.
    pub file: String,
    /// The key of its state, which release 0.1.0 did not write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    pub trusted_keys: Vec<String>,
    /// The policy's flags, but for secrets and keys.
    pub flags: Vec<String>,
    pub secrets: BTreeSet<Name>,
    /// The arguments that were written into the clients' entries.
    pub args: Vec<String>,
    pub clients: BTreeMap<Client, PathBuf>,
}

/// A data folder, as the home of the plugins that have been added with it.
pub struct DataFolder {
    pub path: PathBuf,
}

/// The folder of one added plugin.
pub struct PluginFolder {
    pub name: String,
    pub path: PathBuf,
}

impl DataFolder {
    pub fn open(data: Option<PathBuf>) -> Result<Self> {
        let data = data_folder(data)?;
        let real = super::make_private(&data.join("added")).and_then(|()| data.canonicalize());
        Ok(Self {
            path: real.with_context(|| format!("cannot open {}", data.display()))?,
        })
    }

    pub fn plugin(&self, name: &str) -> Result<PluginFolder> {
        check_name(name)?;
        Ok(PluginFolder {
            name: name.into(),
            path: self.path.join("added").join(name),
        })
    }

    pub fn plugins(&self) -> Result<Vec<PluginFolder>> {
        let names = fs::read_dir(self.path.join("added"))?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let plugins = names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|name| self.plugin(&name).ok());
        Ok(plugins
            .filter(|folder| folder.path.join(RECORD).exists())
            .collect())
    }

    /// Takes the lock that is held while clients' files are rewritten, so that two commands at once
    /// lose neither's entry.
    pub fn lock(&self) -> Result<File> {
        let file = File::create(self.path.join("added/.lock"))?;
        file.lock()?;
        Ok(file)
    }
}

impl PluginFolder {
    pub fn read(&self) -> Result<Option<Record>> {
        let file = self.path.join(RECORD);
        let read = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read
                .map_err(anyhow::Error::from)
                .and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        read.map(Some).with_context(|| {
            format!(
                "cannot read {}; to start again, delete its folder",
                file.display()
            )
        })
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        self.save(&self.path.join(RECORD), &serde_json::to_vec_pretty(record)?)
    }

    pub fn secret_file(&self, name: &Name) -> PathBuf {
        self.path.join("secrets").join(&**name)
    }

    pub fn save(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        super::save(file, bytes).with_context(|| format!("cannot write {}", file.display()))
    }
}

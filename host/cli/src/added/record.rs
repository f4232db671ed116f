//! `added/NAME` in the data folder: a plugin's copy, its secrets, and a record of what was agreed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use vivarium_policy::Name;

use super::client::Client;
use crate::setup;

const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: String,
    /// The file or the repository that it came from.
    pub source: PathBuf,
    /// The artifact, if it was one.
    pub pinned: Option<String>,
    /// The copy, within the folder. Approvals go by its path.
    pub file: String,
    /// The key of its state, which release 0.1.0 did not write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    pub trusted_keys: Vec<String>,
    /// The policy's flags, but for secrets and keys.
    pub flags: Vec<String>,
    pub secrets: BTreeSet<Name>,
    /// As the clients' entries have them.
    pub args: Vec<String>,
    pub clients: BTreeMap<Client, PathBuf>,
}

/// All that has been added with one data folder.
pub struct Shelf {
    pub data: PathBuf,
}

pub struct Slot {
    pub name: String,
    pub folder: PathBuf,
}

impl Shelf {
    pub fn open(data: Option<PathBuf>) -> Result<Self> {
        let data = setup::data_folder(data)?;
        let real = super::make_private(&data.join("added")).and_then(|()| data.canonicalize());
        Ok(Self {
            data: real.with_context(|| format!("cannot open {}", data.display()))?,
        })
    }

    pub fn slot(&self, name: &str) -> Result<Slot> {
        super::state::check_name(name)?;
        Ok(Slot {
            name: name.into(),
            folder: self.data.join("added").join(name),
        })
    }

    pub fn slots(&self) -> Result<Vec<Slot>> {
        let names = fs::read_dir(self.data.join("added"))?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let slots = names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|name| self.slot(&name).ok());
        Ok(slots
            .filter(|slot| slot.folder.join(RECORD).exists())
            .collect())
    }

    /// Held while clients' files are rewritten, so that two commands at once lose neither's entry.
    pub fn lock(&self) -> Result<File> {
        let file = File::create(self.data.join("added/.lock"))?;
        file.lock()?;
        Ok(file)
    }
}

impl Slot {
    pub fn read(&self) -> Result<Option<Record>> {
        let file = self.folder.join(RECORD);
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
        self.save(
            &self.folder.join(RECORD),
            &serde_json::to_vec_pretty(record)?,
        )
    }

    pub fn secret_file(&self, name: &Name) -> PathBuf {
        self.folder.join("secrets").join(&**name)
    }

    pub fn save(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        super::save(file, bytes).with_context(|| format!("cannot write {}", file.display()))
    }
}

//! Which state belongs to an added plugin.
//!
//! Its record names the state, so that no flag changes it. A record from release 0.1.0 names none:
//! its state is the one that its clients' entries lead to, and the next `add` or `remove` writes
//! that down. No state is ever moved.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use clap::{Args as _, FromArgMatches as _};
use vivarium_runtime::resolve;
use vivarium_server::{
    Storage,
    standalone::{Added, AddedPlugins, States, key_by_policy},
};
use vivarium_store::Store;

use super::{
    entries::{Entry, EntryOwner},
    record::{DataFolder, PluginFolder, Record},
};
use crate::{flags::SetupFlags, using::run};

/// The reference with a digest that an added plugin came from, if it came from a registry.
pub fn pinned(data: &Path, name: &str) -> Option<String> {
    let data = DataFolder {
        path: resolve(data),
    };
    data.plugin(name).ok()?.read().ok()??.pinned
}

/// The added plugin whose copy has this real path, if there is one.
pub fn find(data: &Path, location: &Path) -> Result<Option<Added>> {
    let data = DataFolder {
        path: resolve(data),
    };
    let Ok(within) = location.strip_prefix(resolve(&data.path.join("added"))) else {
        return Ok(None);
    };
    let name = within.iter().next().and_then(|name| name.to_str());
    let Some(folder) = name.and_then(|name| data.plugin(name).ok()) else {
        return Ok(None);
    };
    let Some(record) = folder.read()? else {
        return Ok(None);
    };
    if resolve(&folder.path.join(&record.file)) != location {
        return Ok(None);
    }
    Ok(Some(Added {
        state: recorded_key(&record)?,
        is_recorded: record.state.is_some(),
        name: folder.name,
        copy: location.into(),
        source: record.source,
    }))
}

/// The plugins that have been added with a data folder. A damaged record is left out, since it is
/// for its own plugin to report.
pub fn added_plugins(data: &Path) -> AddedPlugins {
    let mut added = AddedPlugins {
        state_keys: BTreeSet::new(),
        sources: Vec::new(),
        client_files: super::client_files().collect(),
    };
    let data = DataFolder { path: data.into() };
    for folder in data.plugins().unwrap_or_default() {
        if let Ok(Some(record)) = folder.read() {
            added.state_keys.extend(recorded_key(&record).ok());
            added.sources.push(record.source);
        }
    }
    added
}

/// The states in a data folder. It makes no store where there is none.
pub(super) async fn survey(data: &DataFolder) -> Result<States> {
    if !Store::exists_in(&data.path) {
        return Ok(States::default());
    }
    let store = Storage::default().open(&data.path).await?;
    let states = States::read(&store).await;
    store.close().await;
    states
}

/// The key of the state that an added plugin's clients have been using.
pub(super) fn key_in_use(
    folder: &PluginFolder,
    record: &Record,
    states: &States,
) -> Result<String> {
    let recorded = recorded_key(record)?;
    if record.state.is_some() {
        return Ok(recorded);
    }
    let of_entry = |(&client, file): (_, &PathBuf)| {
        let EntryOwner::Us(args) = Entry::open(client, file, &folder.name)
            .ok()?
            .owner(&folder.path)
        else {
            return None;
        };
        key_of_command(&serde_json::from_value::<Vec<String>>(args).ok()?).ok()
    };
    let used: Vec<_> = record
        .clients
        .iter()
        .filter_map(of_entry)
        .filter(|key| states.holds_anything(key))
        .collect();
    Ok(if used.contains(&recorded) {
        recorded
    } else {
        used.into_iter().next().unwrap_or(recorded)
    })
}

fn recorded_key(record: &Record) -> Result<String> {
    match &record.state {
        Some(key) => Ok(key.clone()),
        None => key_of_command(&record.args)
            .context("cannot read the \"args\" in an added plugin's record.json"),
    }
}

/// The key that the flags in `run PLUGIN FLAGS` make.
fn key_of_command(args: &[String]) -> Result<String> {
    let matches = run::Args::augment_args(clap::Command::new("run")).try_get_matches_from(args)?;
    let plugin = matches
        .get_one::<PathBuf>("plugin")
        .context("they name no plugin")?;
    let policy = SetupFlags::from_arg_matches(&matches)?.local_policy()?;
    key_by_policy(&resolve(plugin), &policy)
}

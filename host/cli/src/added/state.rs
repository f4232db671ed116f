//! Which state belongs to an added plugin.
//!
//! Its record names the state, so that no flag changes it. A record from release 0.1.0 names none:
//! its state is the one that its clients' entries lead to, and the next `add` or `remove` writes
//! that down. No state is ever moved.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use clap::{Args as _, FromArgMatches as _};
use vivarium_runtime::resolve;
use vivarium_store::Store;

use super::{
    entries::{Entry, Holder},
    record::{Record, Shelf, Slot},
};
use crate::{
    banner::server_id,
    setup::{
        self, Flags,
        states::{Note, States},
    },
    storage::StorageFlags,
};

/// An added plugin, as `run` finds it.
#[derive(Clone)]
pub struct Added {
    pub name: String,
    /// The real path of its copy.
    pub copy: PathBuf,
    /// The file or the repository that it came from.
    pub source: PathBuf,
    /// The key of its state.
    pub state: String,
    /// False if the key is only worked out from the record's flags.
    pub is_recorded: bool,
}

impl Added {
    /// None unless this is the real path of an added plugin's copy.
    pub fn find(data: &Path, place: &Path) -> Result<Option<Self>> {
        let shelf = Shelf {
            data: resolve(data),
        };
        let name = place
            .strip_prefix(resolve(&shelf.data.join("added")))
            .ok()
            .and_then(|within| within.iter().next());
        let Some(slot) = name.and_then(|name| shelf.slot(name.to_str()?).ok()) else {
            return Ok(None);
        };
        let Some(record) = slot
            .read()?
            .filter(|record| resolve(&slot.folder.join(&record.file)) == place)
        else {
            return Ok(None);
        };
        let (state, is_recorded) = (recorded_key(&record)?, record.state.is_some());
        Ok(Some(Self {
            name: slot.name,
            copy: place.into(),
            source: record.source,
            state,
            is_recorded,
        }))
    }

    /// An entry that was edited under release 0.1.0 has state of its own, which it keeps until it
    /// is rewritten.
    pub fn state_key(&self, states: &States, by_flags: &str) -> String {
        if !self.is_recorded && states.holds_anything(by_flags) {
            by_flags.into()
        } else {
            self.state.clone()
        }
    }

    /// How to continue with another state that this plugin has had, if there is any besides
    /// `current`.
    pub fn hint(&self, states: &States, current: &str, data: &Path) -> Option<String> {
        let mut taken = keys_in_use(data);
        taken.insert(current.into());
        let is_ours = |last: &Note| {
            [&self.copy, &self.source]
                .iter()
                .any(|place| place.as_os_str() == &*last.source)
        };
        let choices = states.choices("--state", |state| {
            !taken.contains(&state.key)
                && (state.may_be_from(&self.copy) || state.note.as_ref().is_some_and(is_ours))
        });
        (!choices.is_empty()).then(|| {
            let (name, choices) = (&self.name, choices.join(", or "));
            format!("{name} has other state as well. To continue with that, add it again with: {choices}")
        })
    }
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        (1..=64).contains(&name.len()) && server_id(name) == name,
        "{name:?} cannot name a server: use 1 to 64 ASCII letters, digits, `_` and `-`, with no `-` first"
    );
    Ok(())
}

/// The states in a data folder. It makes no store where there is none.
pub(super) async fn survey(shelf: &Shelf) -> Result<States> {
    if !Store::exists_in(&shelf.data) {
        return Ok(States::default());
    }
    let store = StorageFlags::default().open(&shelf.data).await?;
    let states = States::read(&store).await;
    store.close().await;
    states
}

/// The key of the state that an added plugin's clients have been using.
pub(super) fn key_in_use(slot: &Slot, record: &Record, states: &States) -> Result<String> {
    let recorded = recorded_key(record)?;
    if record.state.is_some() {
        return Ok(recorded);
    }
    let of_entry = |(&client, file): (_, &PathBuf)| {
        let Holder::Us(args) = Entry::open(client, file, &slot.name)
            .ok()?
            .holder(&slot.folder)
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

/// The keys of the states of all added plugins.
pub fn keys_in_use(data: &Path) -> BTreeSet<String> {
    records(data)
        .iter()
        .filter_map(|record| recorded_key(record).ok())
        .collect()
}

/// Where the added plugins came from, and so where their upgrades will.
pub fn sources(data: &Path) -> Vec<PathBuf> {
    records(data)
        .into_iter()
        .map(|record| record.source)
        .collect()
}

/// Those that can be read. A damaged one is for its own plugin to report.
fn records(data: &Path) -> Vec<Record> {
    let slots = Shelf { data: data.into() }.slots().unwrap_or_default();
    slots.iter().filter_map(|slot| slot.read().ok()?).collect()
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
    let matches =
        crate::run::Args::augment_args(clap::Command::new("run")).try_get_matches_from(args)?;
    let plugin = matches
        .get_one::<PathBuf>("plugin")
        .context("they name no plugin")?;
    setup::key_by_flags(&resolve(plugin), &Flags::from_arg_matches(&matches)?)
}

//! The states that a store holds for plugins that run by themselves, and what is remembered of
//! each.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use vivarium_store::Store;

use super::TENANT;
use crate::banner::server_id;

/// Starts the key of a state that `--name` made. No deployment's name has a colon.
const NAMED: &str = "name:";
/// How many states a hint names.
const HINTED: usize = 5;

/// The set-up that last ran on a state. Release 0.1.0 left none.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// The plugin's real path, or its repository.
    pub source: String,
    /// The plugin's own name.
    pub plugin: String,
    pub digest: String,
    /// Enough of its flags for the user to know it by.
    pub flags: String,
}

pub struct State {
    pub key: String,
    pub note: Option<Note>,
    is_empty: bool,
}

/// Newest first.
#[derive(Default)]
pub struct States(Vec<State>);

/// What a plugin's place contributes, in words, to the key of a set-up's state.
pub fn label(place: &Path) -> String {
    format!(
        "{:.64}",
        place.file_stem().unwrap_or_default().to_string_lossy()
    )
}

impl State {
    /// The two parts of a key that was made from a set-up's flags.
    fn label_and_digest(&self) -> Option<(&str, &str)> {
        let is_digest =
            |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.key
            .rsplit_once('-')
            .filter(|(_, digest)| is_digest(digest))
    }

    /// What the user calls it. One that was given no name has one all the same.
    pub fn name(&self) -> Option<String> {
        if let Some(name) = self.key.strip_prefix(NAMED) {
            return Some(name.into());
        }
        self.label_and_digest()
            .map(|(label, digest)| format!("{:.48}-{digest:.8}", server_id(label)))
    }

    /// Whether release 0.1.0 last ran it, from a file or a repository with the same name as this
    /// place.
    pub fn may_be_from(&self, place: &Path) -> bool {
        self.note.is_none()
            && self
                .label_and_digest()
                .is_some_and(|(found, _)| found == label(place))
    }
}

impl States {
    pub async fn read(store: &Store) -> Result<Self> {
        let states = store.survey(TENANT).await?.into_iter().map(|found| State {
            key: found.deployment,
            note: found
                .note
                .and_then(|note| serde_json::from_slice(&note).ok()),
            is_empty: found.is_empty,
        });
        Ok(Self(states.collect()))
    }

    pub fn all(&self) -> impl Iterator<Item = &State> {
        self.0.iter()
    }

    pub fn get(&self, key: &str) -> Option<&State> {
        self.all().find(|state| state.key == key)
    }

    pub fn holds_anything(&self, key: &str) -> bool {
        self.get(key).is_some_and(|state| !state.is_empty)
    }

    pub fn named(&self, name: &str) -> Option<&State> {
        self.all()
            .find(|state| state.name().as_deref() == Some(name))
    }

    /// The key of the state with this name, whether or not there is one yet.
    pub fn key_of(&self, name: &str) -> String {
        self.named(name)
            .map_or_else(|| format!("{NAMED}{name}"), |state| state.key.clone())
    }

    /// How to choose each of these states that holds anything, as `FLAG NAME (what it last ran
    /// with)`.
    pub fn choices(&self, flag: &str, is_offered: impl Fn(&State) -> bool) -> Vec<String> {
        let choice = |state: &State| {
            let last = match &state.note {
                None => "from before set-ups were recorded".into(),
                Some(note) => format!("last run as {} {}", note.source, note.flags),
            };
            Some(format!("{flag} {} ({})", state.name()?, last.trim_end()))
        };
        self.all()
            .filter(|state| !state.is_empty && is_offered(state))
            .filter_map(choice)
            .take(HINTED)
            .collect()
    }
}

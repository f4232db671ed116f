//! The states that a store holds for plugins that run by themselves, and what is remembered of
//! each.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use vivarium_control::LOCAL;
use vivarium_store::Store;

/// The prefix in the key of a state that `--name` made. No deployment's name has a colon.
const NAMED: &str = "name:";
/// How many states a hint names.
const HINTED: usize = 5;

/// The set-up that last ran on a state. A state that only release 0.1.0 has used has none.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastRun {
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
    pub last_run: Option<LastRun>,
    is_empty: bool,
}

/// The states in a store, newest first.
#[derive(Default)]
pub struct States(Vec<State>);

/// What a plugin's location contributes, in words, to the key of a set-up's state.
pub(super) fn label(location: &Path) -> String {
    // The end of a URL says little, and may be a key.
    if let Ok(vivarium_package::Source::Remote(address)) = vivarium_package::Source::parse(location)
    {
        return address.label().into();
    }
    format!(
        "{:.64}",
        location.file_stem().unwrap_or_default().to_string_lossy()
    )
}

/// A name as clients take it for a server. Claude Code takes no dot in one, and would read a
/// leading dash as a flag.
pub fn server_id(name: &str) -> String {
    let fits = |at: usize, c: char| c.is_ascii_alphanumeric() || c == '_' || (c == '-' && at > 0);
    name.char_indices()
        .map(|(at, c)| if fits(at, c) { c } else { '_' })
        .collect()
}

/// Refuses a name that cannot be both a state's and a server's in a client.
pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        (1..=64).contains(&name.len()) && server_id(name) == name,
        "{name:?} cannot name a server: use 1 to 64 ASCII letters, digits, `_` and `-`, with no `-` first"
    );
    Ok(())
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

    /// The name by which the user chooses this state. One without a `--name` is named after its
    /// key.
    pub fn name(&self) -> Option<String> {
        if let Some(name) = self.key.strip_prefix(NAMED) {
            return Some(name.into());
        }
        self.label_and_digest()
            .map(|(label, digest)| format!("{:.48}-{digest:.8}", server_id(label)))
    }

    /// Whether release 0.1.0 last ran it, from a file or a repository with the same name as this
    /// location.
    pub fn may_be_from(&self, location: &Path) -> bool {
        self.last_run.is_none()
            && self
                .label_and_digest()
                .is_some_and(|(found, _)| found == label(location))
    }
}

impl States {
    pub async fn read(store: &Store) -> Result<Self> {
        let states = store.survey(LOCAL).await?.into_iter().map(|found| State {
            key: found.deployment,
            last_run: found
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
            let last = match &state.last_run {
                None => "from before set-ups were recorded".into(),
                Some(last) => format!("last run as {} {}", last.source, last.flags),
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

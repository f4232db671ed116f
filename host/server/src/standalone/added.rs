//! What a standalone host must know of the plugins that `vivarium add` has given to clients.

use std::{collections::BTreeSet, path::PathBuf};

use super::states::{LastRun, States};

/// All the plugins that have been added with one data folder.
pub struct AddedPlugins {
    /// The keys of their states, which no other set-up is offered.
    pub state_keys: BTreeSet<String>,
    /// Where they came from, and so where their upgrades will come from.
    pub sources: Vec<PathBuf>,
    /// The files in which clients keep the servers that they have in every project.
    pub client_files: Vec<PathBuf>,
}

/// One added plugin.
#[derive(Clone)]
pub struct Added {
    pub name: String,
    /// The real path of its copy.
    pub copy: PathBuf,
    /// The file or the repository that it came from.
    pub source: PathBuf,
    /// The key of its state.
    pub state: String,
    /// Whether its record names that key. Otherwise the key follows from the record's flags.
    pub is_recorded: bool,
}

impl Added {
    /// The key of the state to run on. A client's entry that was edited under release 0.1.0 has
    /// state of its own, which it keeps until it is rewritten.
    pub(super) fn state_key(&self, states: &States, by_policy: &str) -> String {
        if !self.is_recorded && states.holds_anything(by_policy) {
            by_policy.into()
        } else {
            self.state.clone()
        }
    }

    /// Says how to continue with another state that this plugin has had, if there is one that is
    /// neither `current` nor `in_use`.
    pub fn hint(
        &self,
        states: &States,
        current: &str,
        in_use: &BTreeSet<String>,
    ) -> Option<String> {
        let is_ours = |last: &LastRun| {
            [&self.copy, &self.source]
                .iter()
                .any(|path| path.as_os_str() == &*last.source)
        };
        let choices = states.choices("--state", |state| {
            state.key != current
                && !in_use.contains(&state.key)
                && (state.may_be_from(&self.copy) || state.last_run.as_ref().is_some_and(is_ours))
        });
        if choices.is_empty() {
            return None;
        }
        Some(format!(
            "{} has other state as well. To continue with that, add it again with: {}",
            self.name,
            choices.join(", or ")
        ))
    }
}

//! Which state a set-up runs on, and which approvals hold for it.
//!
//! State goes by the set-up's flags, by its `--name`, or by the name that it was added under.
//! Approvals go by the plugin's source, so that no flag sheds them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use vivarium_policy::Access;
use vivarium_protocol::{Digest, Printable};
use vivarium_runtime::{Runtime, Spec};

use super::{
    Flags, TENANT,
    states::{Note, State, States, label},
};
use crate::{
    added::state::{self, Added},
    reach,
};

pub struct Identity {
    /// The plugin's real path, or its repository.
    place: PathBuf,
    data: PathBuf,
    naming: Naming,
    /// For [`Note::flags`].
    flags: String,
}

/// What a set-up's state goes by.
pub enum Naming {
    Flags,
    Name { name: String, inherits: bool },
    Added(Added),
}

impl Naming {
    pub fn of(place: &Path, flags: &Flags, data: &Path) -> Result<Self> {
        if let Some(name) = &flags.name {
            state::check_name(name)?;
            return Ok(Self::Name {
                name: name.clone(),
                inherits: flags.inherit,
            });
        }
        Ok(Added::find(data, place)?.map_or(Self::Flags, Self::Added))
    }
}

impl Identity {
    pub fn new(place: &Path, data: PathBuf, naming: Naming, flags: &Flags) -> Self {
        // Values and arguments may be private, and this is stored and logged.
        let keys = |flag: &str, pairs: &[String]| -> Vec<String> {
            pairs
                .iter()
                .map(|pair| format!("{flag} {}=…", pair.split('=').next().unwrap_or_default()))
                .collect()
        };
        let (settings, variables) = (keys("--set", &flags.set), keys("--env", &flags.env));
        let folders = flags.dir.iter().map(|folder| format!("--dir {folder}"));
        let arguments = (!flags.args.is_empty()).then(|| "-- …".to_owned());
        let shown: Vec<_> = folders
            .chain(settings)
            .chain(variables)
            .chain(arguments)
            .collect();
        Self {
            place: place.into(),
            data,
            naming,
            flags: shown.join(" "),
        }
    }

    /// Points `spec`, whose key is that of its flags, at the set-up's state. Returns the key of its
    /// approvals.
    pub async fn settle(&self, runtime: &Runtime, spec: &mut Spec) -> Result<String> {
        let states = States::read(runtime.store()).await?;
        let note = Note {
            source: self.place.to_string_lossy().into(),
            plugin: spec.name.to_string(),
            digest: spec.plugin.digest.to_string(),
            flags: self.flags.clone(),
        };
        spec.state_key = self.state_key(&states, &spec.state_key, &note)?;

        let approvals = approvals_key(&note.source);
        let own = self.earlier_approvals(&states, &spec.state_key, &note);
        let mut namesakes: Vec<_> = states
            .all()
            .filter(|state| state.may_be_from(&self.place))
            .collect();
        namesakes
            .retain(|state| !own.contains(&state.key) && !matches!(self.naming, Naming::Added(_)));
        if !namesakes.is_empty() {
            let added = state::keys_in_use(&self.data);
            namesakes.retain(|state| !added.contains(&state.key));
        }
        let namesakes: Vec<_> = namesakes.iter().map(|state| state.key.clone()).collect();
        runtime
            .inherit_pins(spec, &approvals, &own, &namesakes)
            .await?;
        // Only now, since a state with a note is not asked for its old pins again.
        if states
            .get(&spec.state_key)
            .and_then(|state| state.note.as_ref())
            != Some(&note)
        {
            runtime
                .store()
                .set_note(TENANT, &spec.state_key, serde_json::to_vec(&note)?)
                .await?;
        }

        if !states.holds_anything(&spec.state_key)
            && let Some(hint) = self.hint(&states, &spec.state_key, &note)
        {
            tracing::warn!(deployment = %spec.name, "{}", Printable::line(&hint));
        }
        if spec
            .offer
            .policy()
            .folders
            .iter()
            .any(|folder| folder.access == Access::Write)
        {
            self.reserve_other_plugins(&states);
        }
        Ok(approvals)
    }

    fn state_key(&self, states: &States, by_flags: &str, now: &Note) -> Result<String> {
        match &self.naming {
            Naming::Flags => Ok(by_flags.into()),
            Naming::Added(added) => Ok(added.state_key(states, by_flags)),
            Naming::Name { name, inherits } => {
                if let Some(last) = states.named(name).and_then(|state| state.note.as_ref()) {
                    ensure!(
                        *inherits || is_same_plugin(last, now),
                        "the state named {name} is that of {}\n  To hand it to this plugin:  --name {name} --inherit\n  \
                         To keep both:  --name ANOTHER",
                        last.source
                    );
                }
                Ok(states.key_of(name))
            }
        }
    }

    /// The scopes whose approvals held for this state until now.
    fn earlier_approvals(&self, states: &States, key: &str, now: &Note) -> Vec<String> {
        let recorded = if let Naming::Added(added) = &self.naming {
            Some(&*added.state)
        } else {
            None
        };
        let earlier = |state: &State| match &state.note {
            None => Some(state.key.clone()),
            Some(last) => (last.source != now.source).then(|| approvals_key(&last.source)),
        };
        let keys: BTreeSet<_> = recorded
            .into_iter()
            .chain([key])
            .filter_map(|key| earlier(states.get(key)?))
            .collect();
        keys.into_iter()
            .filter(|key| states.get(key).is_some())
            .collect()
    }

    /// How to continue with the state of another set-up of this plugin, if one has any.
    fn hint(&self, states: &States, key: &str, now: &Note) -> Option<String> {
        if let Naming::Added(added) = &self.naming {
            return added.hint(states, key, &self.data);
        }
        let (added, shelf) = (
            state::keys_in_use(&self.data),
            vivarium_runtime::resolve(&self.data),
        );
        let is_ours = |last: &Note| {
            let source = Path::new(&last.source);
            let is_namesake = last.plugin == now.plugin && label(source) == label(&self.place);
            last.source == now.source
                || ((is_namesake || last.digest == now.digest) && !source.starts_with(&shelf))
        };
        let choices = states.choices("--name", |state| {
            !added.contains(&state.key)
                && (state.may_be_from(&self.place) || state.note.as_ref().is_some_and(is_ours))
        });
        (!choices.is_empty()).then(|| {
            format!(
                "This set-up has no state yet, but another of this plugin has. To continue with that, add: {}",
                choices.join(", or ")
            )
        })
    }

    /// Whoever replaces another set-up's plugin has its state and its secrets.
    fn reserve_other_plugins(&self, states: &States) {
        let run = states
            .all()
            .filter_map(|state| Some(PathBuf::from(&state.note.as_ref()?.source)));
        let sources: BTreeSet<_> = run.chain(state::sources(&self.data)).collect();
        for file in sources.iter().filter(|source| source.is_file()) {
            reach::reserve(file);
        }
    }
}

fn approvals_key(source: &str) -> String {
    format!("approvals:{:.32}", Digest::of(source.as_bytes()).to_hex())
}

/// The same source, the same bytes, or a file that has moved. A plugin chooses its own name, so
/// that is not enough.
fn is_same_plugin(last: &Note, now: &Note) -> bool {
    let source = Path::new(&last.source);
    let has_moved = last.plugin == now.plugin && source.is_absolute() && !source.exists();
    last.source == now.source || last.digest == now.digest || has_moved
}

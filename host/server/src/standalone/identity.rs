//! Which state a set-up runs on, and which approvals hold for it.
//!
//! State goes by the set-up's flags, by its `--name`, or by the name that it was added under.
//! Approvals go by the plugin's source, so that no flag sheds them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::json;
use vivarium_control::{LOCAL, WrittenPolicy};
use vivarium_policy::{Access, Folder};
use vivarium_protocol::{Digest, Printable};
use vivarium_runtime::{Runtime, Spec, resolve};

use super::{
    Added, AddedPlugins,
    states::{LastRun, State, States, label},
};
use crate::{
    LocalPolicy,
    paths::{locate, working_folder},
    protect, secrets,
};

/// What a set-up's state goes by.
pub enum Naming {
    Policy,
    Name { name: String, inherits: bool },
    Added(Added),
}

/// The key of the state of a set-up that has no name.
pub fn key_by_policy(location: &Path, policy: &LocalPolicy) -> Result<String> {
    let digest = identify(location, policy)?;
    Ok(format!("{}-{:.32}", label(location), digest.to_hex()))
}

/// What tells two set-ups apart: the plugin's location, and what it is pointed at. A plugin chooses
/// its own name, so that has no part: it could take another's state. Upgrading in the same file or
/// repository, or changing what it is allowed, keeps the state.
///
/// State is stored under this digest, so a new flag may join the list only when it is given.
fn identify(location: &Path, policy: &LocalPolicy) -> Result<Digest> {
    let written = &policy.written;
    let mut folders = Vec::new();
    for entry in &written.dir {
        // The folder need not exist any more, so that an old set-up's state can still be found.
        let (name, path, _) = Folder::split(entry);
        let path = resolve(&locate(path, working_folder()));
        folders.push((name, path.to_string_lossy().into_owned()));
    }
    folders.sort();
    let mut sources = policy.secrets.clone();
    for source in sources.values_mut() {
        // Links are not followed, since a secret is often rotated by pointing one elsewhere.
        if let Some(file) = secrets::file(source, working_folder()) {
            *source = format!("file:{}", std::path::absolute(file)?.display());
        }
    }
    let mut identity = json!([
        location.to_string_lossy(),
        folders,
        written.set,
        written.env,
        written.args,
        sources
    ]);
    if !written.header.is_empty() {
        identity = json!([identity, written.header]);
    }
    Ok(Digest::of(identity.to_string().as_bytes()))
}

/// Enough of a policy's flags for the user to know it by. Values and arguments are left out, since
/// they may be private and this is stored and logged.
fn outline(policy: &WrittenPolicy) -> String {
    let mut flags = Vec::new();
    flags.extend(policy.dir.iter().map(|folder| format!("--dir {folder}")));
    flags.extend(policy.set.keys().map(|name| format!("--set {name}=…")));
    flags.extend(policy.env.keys().map(|name| format!("--env {name}=…")));
    if !policy.args.is_empty() {
        flags.push("-- …".into());
    }
    flags.join(" ")
}

pub(super) struct Identity {
    /// The plugin's real path, or its repository.
    location: PathBuf,
    /// The real path of the data folder, which holds the copies of added plugins.
    data: PathBuf,
    naming: Naming,
    added: AddedPlugins,
    /// The outline of the policy, for [`LastRun::flags`].
    flags: String,
}

impl Identity {
    pub fn new(
        location: PathBuf,
        data: &Path,
        naming: Naming,
        added: AddedPlugins,
        policy: &WrittenPolicy,
    ) -> Self {
        Self {
            location,
            data: resolve(data),
            naming,
            added,
            flags: outline(policy),
        }
    }

    /// Points `spec`, whose key is that of its policy, at the set-up's state. Returns the key of
    /// its approvals.
    pub async fn choose_state(&self, runtime: &Runtime, spec: &mut Spec) -> Result<String> {
        let states = States::read(runtime.store()).await?;
        let note = LastRun {
            source: self.location.to_string_lossy().into(),
            plugin: spec.name.to_string(),
            digest: spec.plugin.digest.to_string(),
            flags: self.flags.clone(),
        };
        spec.state_key = self.state_key(&states, &spec.state_key, &note)?;

        let approvals = approvals_key(&note.source);
        let own = self.earlier_approvals(&states, &spec.state_key, &note);
        let namesakes = self.namesakes(&states, &own);
        runtime
            .inherit_pins(spec, &approvals, &own, &namesakes)
            .await?;
        // The note is written after that, since a state with a note is not asked for its old pins
        // again.
        if states
            .get(&spec.state_key)
            .and_then(|state| state.last_run.as_ref())
            != Some(&note)
        {
            runtime
                .store()
                .set_note(LOCAL, &spec.state_key, serde_json::to_vec(&note)?)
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

    /// The keys of the states that release 0.1.0 may have left for this plugin under other flags.
    fn namesakes(&self, states: &States, own: &[String]) -> Vec<String> {
        if matches!(self.naming, Naming::Added(_)) {
            return Vec::new();
        }
        states
            .all()
            .filter(|state| state.may_be_from(&self.location))
            .map(|state| state.key.clone())
            .filter(|key| !own.contains(key) && !self.added.state_keys.contains(key))
            .collect()
    }

    fn state_key(&self, states: &States, by_policy: &str, now: &LastRun) -> Result<String> {
        match &self.naming {
            Naming::Policy => Ok(by_policy.into()),
            Naming::Added(added) => Ok(added.state_key(states, by_policy)),
            Naming::Name { name, inherits } => {
                if let Some(last) = states.named(name).and_then(|state| state.last_run.as_ref()) {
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
    fn earlier_approvals(&self, states: &States, key: &str, now: &LastRun) -> Vec<String> {
        let recorded = if let Naming::Added(added) = &self.naming {
            Some(&*added.state)
        } else {
            None
        };
        let earlier = |state: &State| match &state.last_run {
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
    fn hint(&self, states: &States, key: &str, now: &LastRun) -> Option<String> {
        if let Naming::Added(added) = &self.naming {
            return added.hint(states, key, &self.added.state_keys);
        }
        let is_ours = |last: &LastRun| {
            let source = Path::new(&last.source);
            let is_namesake = last.plugin == now.plugin && label(source) == label(&self.location);
            last.source == now.source
                || ((is_namesake || last.digest == now.digest) && !source.starts_with(&self.data))
        };
        let choices = states.choices("--name", |state| {
            !self.added.state_keys.contains(&state.key)
                && (state.may_be_from(&self.location)
                    || state.last_run.as_ref().is_some_and(is_ours))
        });
        (!choices.is_empty()).then(|| {
            format!(
                "This set-up has no state yet, but another of this plugin has. To continue with that, add: {}",
                choices.join(", or ")
            )
        })
    }

    /// Keeps this plugin from changing the files of others, since whoever replaces another set-up's
    /// plugin has its state and its secrets.
    fn reserve_other_plugins(&self, states: &States) {
        let run = states
            .all()
            .filter_map(|state| Some(PathBuf::from(&state.last_run.as_ref()?.source)));
        let sources: BTreeSet<_> = run.chain(self.added.sources.iter().cloned()).collect();
        for file in sources.iter().filter(|source| source.is_file()) {
            protect::reserve(file);
        }
    }
}

fn approvals_key(source: &str) -> String {
    format!("approvals:{:.32}", Digest::of(source.as_bytes()).to_hex())
}

/// Whether the two have the same source or the same bytes, or the file has moved. A plugin chooses
/// its own name, so that is not enough.
fn is_same_plugin(last: &LastRun, now: &LastRun) -> bool {
    let source = Path::new(&last.source);
    let has_moved = last.plugin == now.plugin && source.is_absolute() && !source.exists();
    last.source == now.source || last.digest == now.digest || has_moved
}

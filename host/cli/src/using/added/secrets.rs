//! An added plugin's secrets: given by a flag, kept from before, or typed at a prompt that shows
//! nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use anyhow::Result;
use vivarium_control::clean_secret;
use vivarium_policy::{Manifest, Name};
use vivarium_protocol::Printable;
use vivarium_server::{
    paths::working_folder,
    secrets::{self, Sources},
};

use super::record::PluginFolder;
use crate::show;

pub struct AddedSecrets {
    pub values: BTreeMap<Name, String>,
    /// The secrets that the plugin needs and has no value for, with their descriptions.
    pub wanted: BTreeMap<Name, String>,
}

impl AddedSecrets {
    pub fn gather(
        given: &Sources,
        manifest: &Manifest,
        folder: &PluginFolder,
        earlier: &BTreeSet<Name>,
    ) -> Result<Self> {
        let mut values = secrets::read_all(given, working_folder())?;
        let needed = manifest.all_needs().flat_map(|needs| &needs.secrets);
        let mut wanted: BTreeMap<_, _> = needed
            .map(|(name, need)| (name.clone(), need.description.clone()))
            .collect();
        for name in earlier {
            let signs = |hook: &Name| {
                manifest
                    .signature(hook)
                    .is_some_and(|signature| signature.secret == *name)
            };
            let is_used =
                manifest.open || wanted.contains_key(name) || manifest.webhooks.keys().any(signs);
            if is_used && let Ok(kept) = fs::read_to_string(folder.secret_file(name)) {
                values
                    .entry(name.clone())
                    .or_insert(clean_secret(&kept)?.into());
            }
        }
        wanted.retain(|name, _| !values.contains_key(name));
        Ok(Self { values, wanted })
    }

    pub fn ask(&mut self) -> Result<()> {
        for (name, description) in std::mem::take(&mut self.wanted) {
            if !description.is_empty() {
                show::note(format_args!(
                    "The plugin says of {name}: {}",
                    Printable::line(&description)
                ));
            }
            let check = |typed: &String| match typed.trim() {
                "" => Ok(()),
                typed => clean_secret(typed)
                    .map(drop)
                    .map_err(|error| error.to_string()),
            };
            let prompt = dialoguer::Password::new()
                .with_prompt(format!("Secret {name} (Enter to go without)"));
            let typed = prompt
                .allow_empty_password(true)
                .validate_with(check)
                .interact()?;
            if let Ok(value) = clean_secret(&typed) {
                self.values.insert(name, value.into());
            }
        }
        Ok(())
    }

    /// The file in which each secret is kept, as a source for `--secret`.
    pub fn sources(&self, folder: &PluginFolder) -> Sources {
        self.values
            .keys()
            .map(|name| {
                (
                    name.clone(),
                    format!("file:{}", folder.secret_file(name).display()),
                )
            })
            .collect()
    }

    pub fn save(&self, folder: &PluginFolder, earlier: &BTreeSet<Name>) -> Result<()> {
        for (name, value) in &self.values {
            folder.save(&folder.secret_file(name), value.as_bytes())?;
        }
        for unused in earlier
            .iter()
            .filter(|name| !self.values.contains_key(*name))
        {
            let _ = fs::remove_file(folder.secret_file(unused));
        }
        Ok(())
    }
}

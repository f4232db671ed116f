//! An added plugin's secrets: given by a flag, kept from before, or typed at a prompt that shows
//! nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context as _, Result};
use vivarium_policy::{Manifest, Name};
use vivarium_protocol::Printable;

use super::record::Slot;
use crate::{setup, show};

pub struct Keeping {
    pub values: BTreeMap<Name, String>,
    /// Those that the plugin needs and has no value for, with their descriptions.
    pub wanted: BTreeMap<Name, String>,
}

impl Keeping {
    pub fn gather(
        flags: &[String],
        manifest: &Manifest,
        slot: &Slot,
        earlier: &BTreeSet<Name>,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, source) in setup::pairs("--secret", flags)? {
            let value = setup::secret(&source, Path::new(""))
                .with_context(|| format!("--secret {name}"))?;
            values.insert(name, value);
        }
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
            if is_used && let Ok(kept) = fs::read_to_string(slot.secret_file(name)) {
                values
                    .entry(name.clone())
                    .or_insert(setup::checked_secret(&kept)?);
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
                typed => setup::checked_secret(typed)
                    .map(drop)
                    .map_err(|error| error.to_string()),
            };
            let prompt = dialoguer::Password::new()
                .with_prompt(format!("Secret {name} (Enter to go without)"));
            let typed = prompt
                .allow_empty_password(true)
                .validate_with(check)
                .interact()?;
            self.values.extend(
                setup::checked_secret(&typed)
                    .ok()
                    .map(|value| (name, value)),
            );
        }
        Ok(())
    }

    /// The values of `--secret` that name the kept files.
    pub fn flags(&self, slot: &Slot) -> Vec<String> {
        self.values
            .keys()
            .map(|name| format!("{name}=file:{}", slot.secret_file(name).display()))
            .collect()
    }

    pub fn save(&self, slot: &Slot, earlier: &BTreeSet<Name>) -> Result<()> {
        for (name, value) in &self.values {
            slot.save(&slot.secret_file(name), value.as_bytes())?;
        }
        for unused in earlier
            .iter()
            .filter(|name| !self.values.contains_key(*name))
        {
            fs::remove_file(slot.secret_file(unused)).ok();
        }
        Ok(())
    }
}

//! The flags of every command that runs one plugin by itself.

use std::path::{Path, PathBuf};

use anyhow::Result;
use vivarium_server::{
    LocalPolicy,
    paths::{data_folder, working_folder},
    source,
    standalone::{Naming, Setup, SetupInputs, check_name},
};

use super::{PolicyFlags, invocation};
use crate::{progress::LOADER, using::added::state};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Policy")]
pub struct SetupFlags {
    #[command(flatten)]
    pub policy: PolicyFlags,
    /// Take only an oci:// artifact that this public key signed; repeat it to trust several
    #[arg(long, value_name = "KEY_FILE")]
    pub trust: Vec<String>,
    /// Where state is kept [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR", help_heading = "Storage")]
    pub data: Option<PathBuf>,
    /// Keep state under this name, whatever the other flags and wherever the file moves
    #[arg(long, help_heading = "Storage")]
    pub name: Option<String>,
    /// Hand this plugin what a plugin from another source has under that name
    #[arg(long, requires = "name", help_heading = "Storage")]
    pub inherit: bool,
}

impl SetupFlags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn local_policy(&self) -> Result<LocalPolicy> {
        Ok(LocalPolicy {
            written: self.policy.to_written()?,
            secrets: self.policy.secret_sources()?,
            trust: self.trust.clone(),
        })
    }

    /// Loads a plugin from a file, an `oci://` reference or a URL, and sets it up under these flags.
    pub async fn setup(&self, source: &Path) -> Result<Setup> {
        let written = self.local_policy()?.for_source(source)?;
        let (policy, secrets) = written.load(working_folder())?;
        let plugin = LOADER.load(source, &policy.trusted_keys).await?.plugin;
        let location = source::location(source)?;
        let data = data_folder(self.data.clone())?;
        let naming = self.naming(&data, &location)?;
        let invocation = match &naming {
            Naming::Added(added) => invocation::of_added(added, &data),
            _ => invocation::of_this_process(),
        };
        let setup = Setup::new(SetupInputs {
            naming,
            added: state::added_plugins(&data),
            plugin,
            source: source.into(),
            location,
            written: &written,
            loaded: (policy, secrets),
            data,
        })?;
        Ok(setup.started_by(invocation))
    }

    fn naming(&self, data: &Path, location: &Path) -> Result<Naming> {
        if let Some(name) = &self.name {
            check_name(name)?;
            return Ok(Naming::Name {
                name: name.clone(),
                inherits: self.inherit,
            });
        }
        Ok(state::find(data, location)?.map_or(Naming::Policy, Naming::Added))
    }
}

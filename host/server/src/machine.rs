//! Which machine a host is on, which matters only to a deployment that has folders.

use anyhow::{Context as _, Result, ensure};
use vivarium_control::machine_name;
use vivarium_policy::Name;
use vivarium_runtime::{Runtime, Spec};

/// The name that the operator gave this machine. Without one, it goes by its host name.
pub struct MachineOption(pub Option<String>);

impl MachineOption {
    /// This machine's name, or None if no other machine can share the store.
    pub(crate) fn name(&self, runtime: &Runtime) -> Result<Option<Name>> {
        if !runtime.store().is_shared() {
            return Ok(None);
        }
        let name = self.given_or_host_name();
        Ok(Some(name.context(
            "cannot name this machine; give --machine NAME",
        )?))
    }

    fn given_or_host_name(&self) -> Result<Name> {
        match &self.0 {
            Some(given) if !given.is_empty() => Ok(machine_name(given)?),
            _ => Ok(machine_name(&whoami::hostname()?)?),
        }
    }

    /// Refuses a standalone deployment with folders if another machine started it first.
    pub(crate) async fn claim(&self, runtime: &Runtime, spec: &Spec) -> Result<()> {
        if spec.offer.policy().folders.is_empty() {
            return Ok(());
        }
        let Some(own) = self.name(runtime)? else {
            return Ok(());
        };
        let pinned = runtime.first_machine(spec, &own).await?;
        ensure!(
            pinned == *own,
            "{} has folders, so it runs only on the machine {pinned}, and this is {own}\n  \
             To move it: stop it there, copy its folders here, and start it with --machine {pinned}",
            spec.name
        );
        Ok(())
    }
}

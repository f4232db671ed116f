//! Which machine a host is on, which matters only to a deployment that has folders.

use anyhow::{Context as _, Result, ensure};
use vivarium_control::machine_name;
use vivarium_policy::Name;
use vivarium_runtime::{Runtime, Spec};

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct MachineFlag {
    /// With --database, names this machine: a deployment with folders runs on only one [default:
    /// the host name]
    #[arg(long, value_name = "NAME", env = "VIVARIUM_MACHINE")]
    machine: Option<String>,
}

impl MachineFlag {
    /// None if the store is one machine's own.
    pub fn name(&self, runtime: &Runtime) -> Result<Option<Name>> {
        let name = || {
            let given = self.machine.clone().filter(|name| !name.is_empty());
            anyhow::Ok(machine_name(&given.map_or_else(whoami::hostname, Ok)?)?)
        };
        runtime
            .store()
            .is_shared()
            .then(name)
            .transpose()
            .context("cannot name this machine; give --machine NAME")
    }

    /// For `run`, whose deployment stays with the first machine that started it.
    pub async fn claim(&self, runtime: &Runtime, spec: &Spec) -> Result<()> {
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

//! The flags that say where the store is, and which machine uses it.

use vivarium_server::{MachineOption, Storage};

/// The URLs stay text until they are used, since clap would quote a bad value, password and all.
#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageFlags {
    /// Keep state in PostgreSQL: postgres://USER:PASSWORD@HOST/NAME [default: SQLite in the data
    /// folder]
    #[arg(
        long,
        value_name = "URL",
        env = "VIVARIUM_DATABASE",
        hide_env_values = true
    )]
    database: Option<String>,
    /// Keep blobs in s3://BUCKET/PREFIX or file:///PATH [default: the data folder]
    #[arg(
        long,
        value_name = "URL",
        env = "VIVARIUM_BLOBS",
        hide_env_values = true
    )]
    blobs: Option<String>,
}

impl StorageFlags {
    pub fn storage(&self) -> Storage {
        Storage::new(self.database.clone(), self.blobs.clone())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct MachineFlag {
    /// With --database, names this machine: a deployment with folders runs on only one [default:
    /// the host name]
    #[arg(long, value_name = "NAME", env = "VIVARIUM_MACHINE")]
    machine: Option<String>,
}

impl From<MachineFlag> for MachineOption {
    fn from(flag: MachineFlag) -> Self {
        Self(flag.machine)
    }
}

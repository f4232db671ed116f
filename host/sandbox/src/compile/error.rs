//! Why a plugin cannot be loaded, and whether trying again could help.

use std::{io, time::Duration};

use vivarium_policy::LimitReached;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("The plugin cannot be loaded: {0}")]
    Invalid(String),
    #[error(
        "The plugin cannot be loaded, since it imports what this host does not supply: {0:#}\n  \
         The host has WASI 0.2, wasi:config and vivarium:plugin. Compose the plugin with a component that exports the rest, as `wac plug` does."
    )]
    Imports(wasmtime::Error),
    #[error(transparent)]
    Limit(#[from] LimitReached),
    /// The code does not fit in the tenant's part of the cache.
    #[error(transparent)]
    NoRoom(LimitReached),
    /// Tenants and agents see this, so only the host's log names the folder.
    #[error("Cannot compile into the host's cache: {0}. VIVARIUM_CACHE names another folder")]
    Cache(io::ErrorKind),
    #[error("The compiler was stopped ({0}), perhaps because the machine was short of memory")]
    Killed(std::process::ExitStatus),
    /// The plugin's own file could not be read again from the store.
    #[error("The plugin cannot be loaded: {0}")]
    File(&'static str),
}

impl CompileError {
    /// Whether the fault is not the plugin's, so that the same plugin under the same limits may
    /// load later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::NoRoom(_) | Self::Cache(_) | Self::Killed(_) | Self::File(_)
        )
    }

    /// Whether only a person can mend it: it is not transient, or the cache is in a place that
    /// cannot hold one.
    pub fn is_permanent(&self) -> bool {
        use io::ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
        !self.is_transient()
            || matches!(
                self,
                Self::Cache(AlreadyExists | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
            )
    }

    /// Returns how long to wait after an attempt that took this long, and that followed `earlier`
    /// failures, or `None` if no other attempt could succeed. The pause doubles from one second, up
    /// to a bound that keeps the compiler mostly idle.
    pub fn pause(&self, earlier: u32, took: Duration) -> Option<Duration> {
        const HOUR: Duration = Duration::from_secs(3600);
        let longest = match self {
            // It may be this very plugin that runs the machine out of memory.
            Self::Killed(_) => 24 * HOUR,
            _ => (10 * took).clamp(Duration::from_secs(30), HOUR),
        };
        self.is_transient()
            .then(|| longest.min(Duration::from_secs(1 << earlier.min(20))))
    }
}

impl From<wasmtime::Error> for CompileError {
    fn from(error: wasmtime::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }
}

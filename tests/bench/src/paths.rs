//! Where the things to measure are. The Makefile builds them.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// Every path is absolute.
pub struct Paths {
    /// The checkout.
    pub root: PathBuf,
    /// The host's binary.
    pub vivarium: PathBuf,
    /// The folder that `make plugins` fills.
    pub plugins: PathBuf,
}

impl Paths {
    pub fn find() -> Result<Self> {
        let root = std::fs::canonicalize(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
        let named = std::env::var_os("BENCH_BINARY").filter(|name| !name.is_empty());
        let vivarium =
            named.map_or_else(|| Ok(root.join("target/release/vivarium")), path::absolute)?;
        ensure!(
            vivarium.is_file(),
            "there is no {}: run `make bench`, or set BENCH_BINARY",
            vivarium.display()
        );
        Ok(Self {
            plugins: root.join("target/plugins"),
            vivarium,
            root,
        })
    }

    /// `vivarium run`, with the benchmarks' compile cache.
    pub fn run(&self, plugin: &Path, data: &Path) -> Command {
        let mut command = Command::new(&self.vivarium);
        command.env("VIVARIUM_CACHE", self.root.join("target/bench/cache"));
        command.arg("run").arg(plugin).arg("--data").arg(data);
        command
    }

    /// A temporary folder on the checkout's disk. The system's may be in memory, where a sync costs
    /// nothing.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.root.join("target"))?)
    }
}

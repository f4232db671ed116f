//! Where the things to measure are. The Makefile builds them.

use std::path::{self, PathBuf};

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
        let vivarium = named.map_or_else(|| Ok(root.join("target/release/vivarium")), path::absolute)?;
        ensure!(vivarium.is_file(), "there is no {}: run `make bench`, or set BENCH_BINARY", vivarium.display());
        Ok(Self { plugins: root.join("target/plugins"), vivarium, root })
    }
}

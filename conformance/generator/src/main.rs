//! Checks the conformance catalogues against a test run, and writes the matrix.
//!
//! A [`Catalogue`] lists a specification's requirements, a [`Log`] says which tests passed, `check`
//! finds where the two disagree, and `render` makes the page. `conformance/README.md` describes the
//! format.

mod catalogue;
mod check;
mod log;
mod render;

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use catalogue::Catalogue;
use clap::Parser;
use log::Log;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The folder that holds `catalogue/` and `matrix.md`
    folder: PathBuf,
    /// Both outputs of `cargo test`, without colour
    log: PathBuf,
    /// Write the matrix. The log may then be that of `cargo test -- --list`
    #[arg(long)]
    write: bool,
    /// A filter that was given to `cargo test -- --skip`; the tests that it matches need not have
    /// run
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments {
        folder,
        log,
        write,
        skip,
    } = Arguments::parse();
    let catalogues = Catalogue::read_all(&folder.join("catalogue"))?;
    let text = fs::read(&log).with_context(|| format!("cannot read {}", log.display()))?;
    let log = Log::parse(&String::from_utf8_lossy(&text), write, skip);
    let mut faults: Vec<_> = catalogues
        .iter()
        .flat_map(|catalogue| check::faults(catalogue, &log))
        .collect();

    let (path, matrix) = (folder.join("matrix.md"), render::matrix(&catalogues));
    if write && faults.is_empty() {
        fs::write(&path, matrix).with_context(|| format!("cannot write {}", path.display()))?;
    } else if !write && !fs::read_to_string(&path).is_ok_and(|kept| kept.lines().eq(matrix.lines()))
    {
        faults.push(format!("{} is stale: run `make matrix`", path.display()));
    }
    ensure!(
        faults.is_empty(),
        "the conformance matrix does not hold:\n  {}",
        faults.join("\n  ")
    );
    for catalogue in &catalogues {
        println!(
            "{}: all {} requirements are accounted for",
            catalogue.header.title,
            catalogue.rows.len()
        );
    }
    Ok(())
}

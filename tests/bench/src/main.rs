//! Measures the `vivarium` binary against baselines, and says which targets it meets.
//!
//! `vivarium-bench [NAME...]` runs the named [`BENCHMARKS`], or all. `BENCH_BINARY` names the host
//! to measure. A machine's speed drifts, so each benchmark has its subjects take turns, and the
//! ratios are what counts.

mod agent;
mod baselines;
mod calls;
mod deliveries;
mod density;
mod events;
mod growth;
mod http;
mod languages;
mod link;
mod load;
mod paths;
mod reference;
mod remote;
mod served;
mod server;
mod sizing;
mod start;
mod subject;
mod takeover;
mod target;
mod tenants;
mod wiretap;
mod wrapped;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::paths::Paths;
use crate::target::Target;

/// Prints its own table of figures.
type Measure = fn(&Paths) -> Result<Vec<Target>>;

#[rustfmt::skip]
const BENCHMARKS: &[(&str, Measure)] = &[
    ("calls", calls::measure),
    ("start", start::measure),
    ("events", events::measure),
    ("deliveries", deliveries::measure),
    ("reference", reference::measure),
    ("density", density::measure),
    ("growth", growth::measure),
    ("sizing", sizing::measure),
    ("takeover", takeover::measure),
    ("tenants", tenants::measure),
    ("languages", languages::measure),
    ("wrapped", wrapped::measure),
    ("remote", remote::measure),
];

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let (benchmarks, paths) = (choose(std::env::args().skip(1).collect())?, Paths::find()?);
    let (mut targets, mut failed) = (Vec::new(), Vec::new());
    for (name, measure) in benchmarks {
        println!("\n## {name}\n");
        let started = Instant::now();
        match measure(&paths) {
            Ok(measured) => targets.extend(measured),
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(name);
            }
        }
        eprintln!("\n{name} took {} s", started.elapsed().as_secs());
    }

    if !targets.is_empty() {
        println!("\n## Targets\n\n|        | Work | Measured | Target |\n|---|---|---|---|");
        targets.iter().for_each(|target| println!("{target}"));
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    let missed = targets.iter().filter(|target| !target.is_met()).count();
    ensure!(missed == 0, "missed {missed} of {} targets", targets.len());
    Ok(())
}

fn choose(wanted: Vec<String>) -> Result<Vec<(&'static str, Measure)>> {
    if wanted.is_empty() {
        return Ok(BENCHMARKS.to_vec());
    }
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    let find = |wanted: &String| {
        let found = BENCHMARKS.iter().find(|(name, _)| name == wanted).copied();
        found.with_context(|| {
            format!(
                "there is no benchmark {wanted:?}. There are: {}",
                names.join(", ")
            )
        })
    };
    wanted.iter().map(find).collect()
}

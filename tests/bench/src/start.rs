//! The time from spawning a server on stdio to its first result, with the compile cache warm.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::link::Pipes;
use crate::load::Client;
use crate::server::Server;
use crate::subject::percentile;
use crate::{Paths, Target, baselines};

struct Language {
    name: &'static str,
    plugin: &'static str,
    baseline: (&'static str, fn(&Paths) -> Command),
    rounds: usize,
    /// As a multiple of the baseline's time.
    most: f64,
}

const LANGUAGES: [Language; 2] = [
    Language {
        name: "Rust",
        plugin: "echo.wasm",
        baseline: ("rmcp", baselines::rmcp_stdio),
        rounds: 51,
        most: 4.0,
    },
    Language {
        name: "Python",
        plugin: "echo-python.wasm",
        baseline: ("Python SDK", baselines::python),
        rounds: 21,
        most: 0.05,
    },
];

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (folders, mut targets) = (paths.scratch()?, Vec::new());
    println!("Medians, in ms, from the spawn through `initialize` to the result of `echo`.\n");
    println!(
        "| Language | Official SDK | Plugin | Plugin, making its data folder |\n|---|---|---|---|"
    );
    for Language {
        name,
        plugin,
        baseline: (sdk, baseline),
        rounds,
        most,
    } in LANGUAGES
    {
        let host = |data: &str| {
            let mut command = paths.run(
                &paths.plugins.join(plugin),
                &folders.path().join(name).join(data),
            );
            first_result(command.arg("--stdio")).context(plugin)
        };
        let round = |index: usize| {
            Ok([
                first_result(&mut baseline(paths)).context(sdk)?,
                host("used")?,
                host(&index.to_string())?,
            ])
        };
        // Fills the compile cache, the data folder, Python's bytecode cache and the system's page
        // cache.
        round(0)?;
        let times = (1..=rounds).map(round).collect::<Result<Vec<_>>>()?;
        let median = |column: usize| percentile(times.iter().map(|round| round[column]), 50);
        let ratio =
            |column: usize| percentile(times.iter().map(|round| round[column] / round[0]), 50);
        let cell = |column| format!("{:.1} ({:.3}×)", median(column), ratio(column));
        println!(
            "| {name:<6} | {:.1} | {} | {} |",
            median(0),
            cell(1),
            cell(2)
        );
        targets.push(Target::at_most(
            format!("{name} plugin ÷ {sdk}: spawn to first result"),
            ratio(1),
            most,
            "×",
        ));
    }
    Ok(targets)
}

/// In milliseconds. The server is then left to end by itself, as a client would leave it.
fn first_result(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let (server, stdin, stdout) = Server::spawn(command)?;
    let elapsed = server.in_time(|| {
        let mut client = Client::initialize(Box::new(Pipes::new(stdin, stdout)))?;
        client.keep_in_flight(1, std::time::Duration::ZERO)?;
        Ok(start.elapsed())
    })?;
    server.wait()?;
    Ok(elapsed.as_secs_f64() * 1e3)
}

//! Measures `echo` on each of Vivarium's transports, and on the TypeScript SDK's stdio.

use std::process::Command;

use anyhow::{Context, Result};

use crate::subject::{Figures, Subject};
use crate::{Paths, Target};

const ROUNDS: usize = 3;

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (binary, plugin) = (&paths.vivarium, &paths.plugins.join("echo.wasm"));
    let baseline = paths.root.join("tests/clients/echo-server.js");
    let data = tempfile::tempdir()?;
    let vivarium = |name: &str| {
        let mut command = Command::new(binary);
        command.arg("run").arg(plugin).arg("--data").arg(data.path().join(name));
        command
    };

    let mut subjects = [
        Subject::stdio("TypeScript SDK, stdio", Command::new("node").arg(baseline))?,
        Subject::stdio("Vivarium, stdio", vivarium("stdio").arg("--stdio"))?,
        Subject::websocket("Vivarium, WebSocket", &mut vivarium("websocket"))?,
        Subject::http("Vivarium, HTTP", &mut vivarium("http"))?,
    ];
    for round in 1..=ROUNDS {
        eprintln!("Round {round} of {ROUNDS}");
        for subject in &mut subjects {
            subject.run_round().context(subject.name)?;
        }
    }

    print_table(&subjects);
    let (theirs, ours) = (subjects[0].medians(), subjects[1].medians());
    Ok(vec![
        Target::at_least("Rust on stdio: calls a second", ours.calls_per_second / theirs.calls_per_second, 4.0, "×"),
        Target::at_most("Rust on stdio: CPU per call", ours.cpu / theirs.cpu, 0.25, "×"),
    ])
}

fn print_table(subjects: &[Subject]) {
    println!("\nMedians of {ROUNDS} rounds. Latency is with one call in flight. Ratios are to the first row.\n");
    println!(
        "{:<22} {:>8} {:>6} {:>8} {:>10} {:>9} {:>6} {:>12} {:>6}",
        "", "p50 µs", "ratio", "p99 µs", "in flight", "calls/s", "ratio", "CPU µs/call", "ratio"
    );
    let baseline = subjects[0].medians();
    for subject in subjects {
        let Figures { p50, p99, calls_per_second, cpu } = subject.medians();
        println!(
            "{:<22} {p50:>8.0} {:>6.2} {p99:>8.0} {:>10} {calls_per_second:>9.0} {:>6.2} {cpu:>12.1} {:>6.2}",
            subject.name,
            p50 / baseline.p50,
            subject.in_flight,
            calls_per_second / baseline.calls_per_second,
            cpu / baseline.cpu,
        );
    }
}

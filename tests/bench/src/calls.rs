//! Calls of `echo` on each transport and in each language, beside the same tool on the official
//! SDKs.
//!
//! For a profiler, `BENCH_ONLY=stdio,http` runs just those of the [`SERVERS`], and only under full
//! load.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::load::Dialect::{self, Handshake, Mirror, Stateless};
use crate::subject::Transport::{self, Http, Stdio, WebSocket};
use crate::subject::{Round, Subject, percentile};
use crate::{Paths, Target, baselines};

use Program::{Baseline, Plugin};

const ROUNDS: usize = 5;
const LATENCY: Duration = Duration::from_millis(150);
const THROUGHPUT: Duration = Duration::from_millis(800);
/// The share of its time that a client spends working when it never waits for the server.
const SATURATED: f64 = 0.9;

enum Program {
    /// On Vivarium, with its defaults.
    Plugin(&'static str),
    Baseline(fn(&Paths) -> Command),
}

/// Each has a key and a title, and takes its turn next to those that it is compared with.
#[rustfmt::skip]
const SERVERS: [(&str, &str, Program, Transport, Dialect); 12] = [
    ("stdio", "Rust plugin, stdio", Plugin("echo.wasm"), Stdio, Handshake),
    ("typescript-sdk", "TypeScript SDK, stdio", Baseline(baselines::typescript), Stdio, Handshake),
    ("typescript", "TypeScript plugin, stdio", Plugin("echo-ts.wasm"), Stdio, Handshake),
    ("python-sdk", "Python SDK, stdio", Baseline(baselines::python), Stdio, Handshake),
    ("python", "Python plugin, stdio", Plugin("echo-python.wasm"), Stdio, Handshake),
    ("mirror", "Bare WebSocket echo, batching", Baseline(|paths| baselines::websocket_mirror(paths, false)), WebSocket, Mirror),
    ("websocket", "Rust plugin, WebSocket", Plugin("echo.wasm"), WebSocket, Handshake),
    ("mirror-each", "Bare WebSocket echo, flushing each", Baseline(|paths| baselines::websocket_mirror(paths, true)), WebSocket, Mirror),
    ("http-rmcp", "rmcp, HTTP, 2025-11-25, no session", Baseline(baselines::rmcp_http), Http, Handshake),
    ("http", "Rust plugin, HTTP, 2025-11-25, session", Plugin("echo.wasm"), Http, Handshake),
    ("stateless-rmcp", "rmcp, HTTP, 2026-07-28", Baseline(baselines::rmcp_http), Http, Stateless),
    ("stateless", "Rust plugin, HTTP, 2026-07-28", Plugin("echo.wasm"), Http, Stateless),
];

/// The least that one server's calls a second may be, as a multiple of another's.
const RATES: [(&str, &str, f64); 7] = [
    ("stdio", "typescript-sdk", 4.0),
    ("websocket", "mirror", 0.6),
    ("websocket", "mirror-each", 0.6),
    ("http", "http-rmcp", 2.0),
    ("stateless", "stateless-rmcp", 2.0),
    ("python", "python-sdk", 20.0),
    ("typescript", "typescript-sdk", 1.0),
];

struct Running {
    key: &'static str,
    title: &'static str,
    subject: Subject,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (data, only) = (tempfile::tempdir()?, chosen()?);
    let mut running = Vec::new();
    for (key, title, program, transport, dialect) in SERVERS {
        if only
            .as_ref()
            .is_none_or(|only| only.contains(&key.to_owned()))
        {
            let mut command = match program {
                Plugin(file) => vivarium(paths, file, transport, &data.path().join(key)),
                Baseline(command) => command(paths),
            };
            let subject = Subject::start(&mut command, transport, dialect).context(title)?;
            running.push(Running {
                key,
                title,
                subject,
            });
        }
    }
    for _ in 0..ROUNDS {
        for Running { title, subject, .. } in &mut running {
            if only.is_none() {
                subject.measure_latency(LATENCY).context(*title)?;
            }
            subject.measure_round(THROUGHPUT).context(*title)?;
        }
    }
    print_table(&running);
    Ok(targets(&running))
}

fn chosen() -> Result<Option<Vec<String>>> {
    let Ok(only) = std::env::var("BENCH_ONLY") else {
        return Ok(None);
    };
    let keys = SERVERS.map(|server| server.0);
    ensure!(
        only.split(',').all(|key| keys.contains(&key)),
        "BENCH_ONLY may list {}",
        keys.join(",")
    );
    Ok(Some(only.split(',').map(str::to_owned).collect()))
}

fn vivarium(paths: &Paths, plugin: &str, transport: Transport, data: &Path) -> Command {
    let mut command = paths.run(&paths.plugins.join(plugin), data);
    command.args(if transport == Stdio {
        &["--stdio"][..]
    } else {
        &["--listen", "127.0.0.1:0", "--json"]
    });
    command
}

fn targets(running: &[Running]) -> Vec<Target> {
    let compare = |ours, theirs, what, figure: fn(&Round) -> f64| {
        let find = |key| running.iter().find(|running| running.key == key);
        let (ours, theirs) = (find(ours)?, find(theirs)?);
        Some((
            format!("{} ÷ {}: {what}", ours.title, theirs.title),
            ours.subject.ratio(&theirs.subject, figure),
        ))
    };
    let cpu = compare("stdio", "typescript-sdk", "CPU per call", |round| {
        round.server_cpu
    });
    let rates = RATES.into_iter().filter_map(|(ours, theirs, least)| {
        let (work, ratio) = compare(ours, theirs, "calls a second", |round| {
            round.calls_per_second
        })?;
        Some(Target::at_least(work, ratio, least, "×"))
    });
    cpu.map(|(work, ratio)| Target::at_most(work, ratio, 0.25, "×"))
        .into_iter()
        .chain(rates)
        .collect()
}

fn print_table(running: &[Running]) {
    println!(
        "Medians of {ROUNDS} rounds. Latency is with one call in flight. The client is one thread.\n"
    );
    println!(
        "| Server | p50, µs | p99, µs | In flight | Calls a second | CPU per call, µs | The client's, µs |"
    );
    println!("|---|---|---|---|---|---|---|");
    for Running { title, subject, .. } in running {
        let latency = |percent| match &subject.latencies[..] {
            [] => String::new(),
            latencies => format!("{:.0}", percentile(latencies.iter().copied(), percent)),
        };
        println!(
            "| {title:<38} | {:>5} | {:>5} | {} | {:>7.0} | {:>6.1} | {:>4.1} |",
            latency(50),
            latency(99),
            subject.in_flight,
            subject.median(|round| round.calls_per_second),
            subject.median(|round| round.server_cpu),
            subject.median(|round| round.client_cpu),
        );
    }
    for Running { title, subject, .. } in running {
        if subject.median(|round| round.client_cpu * round.calls_per_second / 1e6) > SATURATED {
            println!("\nThe client was the ceiling for \"{title}\", which could go faster.");
        }
    }
}

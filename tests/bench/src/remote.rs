//! A remote server called directly, and through a host.

use std::io::{BufRead as _, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};

use crate::load::Dialect::Handshake;
use crate::server::Server;
use crate::subject::{Subject, Transport, percentile};
use crate::{Paths, Target, baselines};

const ROUNDS: usize = 7;
const LATENCY: Duration = Duration::from_millis(200);
const THROUGHPUT: Duration = Duration::from_millis(800);

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let data = tempfile::tempdir()?;
    let (_upstream, _input, output) = Server::spawn(&mut baselines::rmcp_http(paths))?;
    let url = BufReader::new(output).lines().next();
    let url = url.context("the upstream did not start")??;
    let relay = |name: &str, flags: &[&str], transport| {
        let mut host = paths.run(Path::new(&url), &data.path().join(name));
        Subject::start(host.args(flags), transport, Handshake)
    };
    let direct = Subject::start(&mut baselines::rmcp_http(paths), Transport::Http, Handshake)?;
    let on_stdio = relay("stdio", &["--stdio"], Transport::Stdio)?;
    let on_http = relay("http", &["--listen=127.0.0.1:0", "--json"], Transport::Http)?;
    let mut subjects = [
        ("Directly", direct),
        ("Through a host on stdio", on_stdio),
        ("Through a host on HTTP", on_http),
    ];
    for _ in 0..ROUNDS {
        for (title, subject) in &mut subjects {
            subject.measure_latency(LATENCY).context(*title)?;
            subject.measure_round(THROUGHPUT).context(*title)?;
        }
    }

    println!("| Call | p50, µs | Calls a second | CPU per call, µs |\n|---|--:|--:|--:|");
    let p50 = |subject: &Subject| percentile(subject.latencies.iter().copied(), 50);
    for (title, subject) in &subjects {
        let rate = subject.median(|round| round.calls_per_second);
        let cpu = subject.median(|round| round.server_cpu);
        println!("| {title} | {:.0} | {rate:.0} | {cpu:.1} |", p50(subject));
    }
    let [(_, direct), relayed @ ..] = &subjects;
    let targets = relayed.iter().flat_map(|(title, subject)| {
        let added = p50(subject) - p50(direct);
        let share = subject.ratio(direct, |round| round.calls_per_second);
        [
            Target::at_most(format!("{title}: added at p50"), added, 100.0, " µs"),
            Target::at_least(format!("{title} ÷ directly: rate"), share, 0.5, "×"),
        ]
    });
    Ok(targets.collect())
}

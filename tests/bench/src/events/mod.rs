//! Durable events, from 64 calls in flight through to their acknowledgement, beside bare SQLite
//! inserts.
//!
//! For a profiler, `BENCH_ONLY=stdio` runs just one of the [`HOSTS`].

mod agent;
mod inserts;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use self::{agent::Agent, inserts::Inserts};
use crate::link::{Link, Pipes, Socket};
use crate::server::Server;
use crate::subject::{Address, Transport, micros, percentile};
use crate::{Paths, Target};

const IN_FLIGHT: usize = 64;
const ROUNDS: usize = 7;
const PERIOD: Duration = Duration::from_secs(1);

/// Each has a key, a title, and whether its plugin lets calls overlap.
const HOSTS: [(&str, &str, Transport, bool); 3] = [
    ("stdio", "Events, stdio", Transport::Stdio, true),
    ("websocket", "Events, WebSocket", Transport::WebSocket, true),
    (
        "serial",
        "Events, stdio, `concurrency = 1`",
        Transport::Stdio,
        false,
    ),
];

struct Host {
    title: &'static str,
    server: Server,
    agent: Agent,
    plugin: PathBuf,
    data: PathBuf,
    /// Events a second, and the host's CPU time for each in microseconds.
    rounds: Vec<(f64, f64)>,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (folder, only) = (paths.scratch()?, std::env::var("BENCH_ONLY").ok());
    let (wide, serial) = (
        paths.plugins.join("spout.wasm"),
        folder.path().join("serial.wasm"),
    );
    fs::write(
        &serial,
        one_call_at_a_time(fs::read(&wide).context("cannot read spout.wasm")?)?,
    )?;
    let mut hosts = Vec::new();
    for (key, title, transport, overlaps) in HOSTS {
        if only.as_ref().is_none_or(|only| only == key) {
            let (plugin, data) = (
                if overlaps { &wide } else { &serial }.clone(),
                folder.path().join(key),
            );
            let (server, mut agent) = start(paths, &plugin, &data, transport, 0).context(title)?;
            // The first call may wait for the compiler.
            server.in_time(|| {
                agent
                    .announce(1, Duration::ZERO)
                    .and_then(|_| agent.announce(IN_FLIGHT, PERIOD))
            })?;
            hosts.push(Host {
                title,
                server,
                agent,
                plugin,
                data,
                rounds: Vec::new(),
            });
        }
    }
    let (mut inserts, mut bare) = (
        Inserts::open(&folder.path().join("bare.sqlite"))?,
        Vec::new(),
    );
    inserts.rate(IN_FLIGHT, PERIOD)?;
    for _ in 0..ROUNDS {
        bare.push(inserts.rate(IN_FLIGHT, PERIOD)?);
        hosts
            .iter_mut()
            .try_for_each(|host| host.measure_round().context(host.title))?;
    }

    println!(
        "Medians of {ROUNDS} rounds.\n\n| Work | A second | Of the inserts' rate | CPU for each, µs |\n|---|---|---|---|"
    );
    println!(
        "| {:<34} | {:>7.0} | | |",
        "Bare inserts, 64 to a commit",
        percentile(bare.iter().copied(), 50)
    );
    let mut targets = Vec::new();
    for host in hosts {
        let (title, rounds) = (host.title, host.rounds.iter());
        let ratio = percentile(
            rounds
                .clone()
                .zip(&bare)
                .map(|((rate, _), bare)| rate / bare),
            50,
        );
        let (rate, cpu) = (
            percentile(rounds.clone().map(|it| it.0), 50),
            percentile(rounds.map(|it| it.1), 50),
        );
        println!("| {title:<34} | {rate:>7.0} | {ratio:.3}× | {cpu:.1} |");
        if host.plugin == wide {
            targets.push(Target::at_least(
                format!("{title} ÷ bare SQLite inserts: rate"),
                ratio,
                0.5,
                "×",
            ));
        }
        host.check_after_crash(paths)
            .with_context(|| format!("{title}, after a crash"))?;
    }
    Ok(targets)
}

impl Host {
    fn measure_round(&mut self) -> Result<()> {
        let before = self.server.cpu_time()?;
        let (events, elapsed) = self
            .server
            .in_time(|| self.agent.announce(IN_FLIGHT, PERIOD))?;
        let cpu = micros(self.server.cpu_time()? - before);
        self.rounds
            .push((events as f64 / elapsed.as_secs_f64(), cpu / events as f64));
        Ok(())
    }

    /// The acknowledgements were durable if only the last event, whose own may not be yet, comes
    /// again.
    fn check_after_crash(self, paths: &Paths) -> Result<()> {
        drop(self.server);
        let (server, mut agent) = start(
            paths,
            &self.plugin,
            &self.data,
            Transport::Stdio,
            self.agent.last_call(),
        )?;
        server
            .in_time(|| agent.announce(1, Duration::ZERO))
            .map(drop)
    }
}

fn start(
    paths: &Paths,
    plugin: &Path,
    data: &Path,
    transport: Transport,
    last_call: u64,
) -> Result<(Server, Agent)> {
    let mut command = paths.run(plugin, data);
    // The default, 600 a minute, is what an agent can use. The limit is still checked at every
    // push.
    command.arg("--limit=event-rate=1000000000");
    let is_stdio = transport == Transport::Stdio;
    command.args(if is_stdio {
        &["--stdio"][..]
    } else {
        &["--listen", "127.0.0.1:0", "--json"]
    });
    let (server, stdin, stdout) = Server::spawn(&mut command)?;
    let agent = server.in_time(|| {
        let link: Box<dyn Link> = if is_stdio {
            Box::new(Pipes::new(stdin, stdout))
        } else {
            let Address { ws, token, .. } = Address::read(stdout)?;
            Box::new(Socket::dial(&format!("{ws}?subscriber=local"), &token)?)
        };
        Agent::join(link, last_call)
    })?;
    Ok((server, agent))
}

/// The same plugin, with the default `concurrency` in its manifest.
fn one_call_at_a_time(mut plugin: Vec<u8>) -> Result<Vec<u8>> {
    let (wide, serial) = (b"concurrency = 64", b"concurrency =  1");
    let start = plugin
        .windows(wide.len())
        .rposition(|bytes| bytes == wide)
        .context("spout has another concurrency")?;
    plugin[start..][..serial.len()].copy_from_slice(serial);
    Ok(plugin)
}

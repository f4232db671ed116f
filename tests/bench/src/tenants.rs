//! One tenant's latency while another spins on every core and floods the host with requests.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::http::Connections;
use crate::link::{Link, Socket};
use crate::load::Client;
use crate::served::Served;
use crate::server::Server;
use crate::subject::{micros, percentile};
use crate::{Paths, Target};

const ALONE: Duration = Duration::from_secs(2);
const BESIDE: Duration = Duration::from_secs(8);
/// A flood ends when the host does, and by itself after this.
const LONGEST_FLOOD: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(2);
const SPINNERS: usize = 4;
const TRANSPORTS: [&str; 2] = ["WebSocket", "HTTP"];

/// The noisy tenant has the default quotas, except that `cpu` lets it have every core.
fn config(plugins: &Path) -> String {
    let table = |place: &str, plugin: &str| {
        format!("[tenants.{place}]\nplugin = {:?}\n", plugins.join(plugin))
    };
    let limits = "limit = { cpu-time = '1m', queued-calls = 64 }\n";
    let spinners = (0..SPINNERS)
        .map(|n| table(&format!("noisy.deployments.spin{n}"), "glutton.wasm") + limits);
    let echoes =
        ["noisy.deployments.echo", "quiet.deployments.echo"].map(|place| table(place, "echo.wasm"));
    ["[tenants.noisy]\nquota.cpu = 100000\n".into()]
        .into_iter()
        .chain(spinners)
        .chain(echoes)
        .collect()
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("vivarium.toml");
    fs::write(&file, config(&paths.plugins))?;
    let data = tempfile::tempdir()?;
    let host = Served::start(
        Served::command(paths, data.path())
            .arg("--config")
            .arg(file)
            .env("VIVARIUM_LOG", "error"),
    )?;
    host.server.in_time(|| {
        compete(
            &host.server,
            &format!("http://{}", host.address),
            &host.admin_token,
        )
    })
}

fn compete(server: &Server, url: &str, token: &str) -> Result<Vec<Target>> {
    let open = |link: Box<dyn Link>| Client::initialize(link);
    let socket = |place: &str| {
        open(Box::new(Socket::dial(
            &format!("ws{}/t/{place}", &url["http".len()..]),
            token,
        )?))
    };
    let http = |place: &str| Connections::new(&format!("{url}/t/{place}"), token);
    let mut quiet = [socket("quiet/echo")?, open(Box::new(http("quiet/echo")?))?];
    // The first calls wait for the compiler.
    quiet[0].keep_in_flight(1, Duration::ZERO)?;
    socket("noisy/spin0")?.call_tool("mark", serde_json::json!({}))?;
    let alone = latencies(&mut quiet, ALONE)?;

    let mut floods = vec![(
        open(Box::new(http("noisy/echo")?.taking_refusals()))?,
        "echo",
        128,
    )];
    for n in 0..SPINNERS * 4 {
        floods.push((socket(&format!("noisy/spin{}", n % SPINNERS))?, "spin", 512));
        floods.push((socket("noisy/echo")?, "echo", 512));
    }
    let (answered, connections) = (Arc::new(AtomicU64::new(0)), floods.len() - 1);
    for (mut client, tool, in_flight) in floods {
        let answered = answered.clone();
        thread::spawn(move || client.flood(tool, in_flight, LONGEST_FLOOD, &answered));
    }
    let before = server.cpu_time()?;
    let beside = latencies(&mut quiet, BESIDE).context("a call of the quiet tenant failed")?;
    let (busy, cores) = (
        (server.cpu_time()? - before).div_duration_f64(BESIDE),
        thread::available_parallelism()?,
    );

    println!(
        "\nThe noisy tenant flooded {connections} WebSockets and 128 HTTP connections, and got {} answers a second.\n\
         The host kept {busy:.1} of {cores} cores busy. Every call of the quiet tenant succeeded.\n",
        answered.load(Relaxed) / BESIDE.as_secs()
    );
    println!(
        "{:<28} {:>8} {:>8} {:>8} {:>8}",
        "Quiet tenant", "calls", "p50 µs", "p99 µs", "most µs"
    );
    let at = |times: &[f64], percent| percentile(times.iter().copied(), percent);
    for (company, both) in [("alone", &alone), ("beside the noise", &beside)] {
        for (transport, times) in TRANSPORTS.iter().zip(both) {
            let (name, most) = (
                format!("{transport}, {company}"),
                times.iter().copied().fold(0.0, f64::max),
            );
            println!(
                "{name:<28} {:>8} {:>8.0} {:>8.0} {most:>8.0}",
                times.len(),
                at(times, 50),
                at(times, 99)
            );
        }
    }
    ensure!(
        busy > cores.get() as f64 * 0.7,
        "the host did not have the cores to itself, so this shows nothing"
    );
    let worst = beside.iter().map(|times| at(times, 99)).fold(0.0, f64::max);
    Ok(vec![Target::at_most(
        "A quiet tenant beside a noisy one: p99",
        worst / 1e3,
        20.0,
        " ms",
    )])
}

/// In microseconds, with one call at a time and the clients taking turns. Any failed call is an
/// error.
fn latencies(clients: &mut [Client; 2], period: Duration) -> Result<[Vec<f64>; 2]> {
    let (start, mut times) = (Instant::now(), [Vec::new(), Vec::new()]);
    while start.elapsed() < period {
        for (client, times) in clients.iter_mut().zip(&mut times) {
            times.push(micros(client.keep_in_flight(1, Duration::ZERO)?.1));
            thread::sleep(PAUSE);
        }
    }
    Ok(times)
}

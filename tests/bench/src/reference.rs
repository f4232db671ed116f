//! A 1 GiB blob, written by a plugin and then fetched from the host and from nginx, which serves
//! the same file.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tungstenite::http::Uri;

use crate::link::{Socket, connect};
use crate::load::Client;
use crate::server::Server;
use crate::subject::{Address, percentile};
use crate::{Paths, Target};

const ROUNDS: usize = 9;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Enough to fill every buffer on the way, so that any growth after it comes from a blob's size.
const SMALL: u64 = 32 * MIB;
const MOST_GROWTH_MIB: f64 = 8.0;
/// Each of these starts with its own offset, and goes on with [`FILLER`].
const PAGE: usize = 4096;
const FILLER: u8 = b'~';
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Check {
    EveryByte,
    /// Comparing every byte would make the client the slowest part, and so flatter the slower
    /// server.
    EveryPage,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let folder = paths.scratch()?;
    let data = folder.path().join("data");
    let mut command = paths.run(&paths.plugins.join("spout.wasm"), &data);
    let (host, _, stdout) = Server::spawn(command.args(["--listen", "127.0.0.1:0", "--json"]))?;
    let Address { ws, token, .. } = host.in_time(|| Address::read(stdout))?;
    let mut client = host.in_time(|| Client::initialize(Box::new(Socket::dial(&ws, &token)?)))?;
    let mut pour = |size: u64| {
        let result = host.in_time(|| client.call_tool("pour", json!({"mebibytes": size / MIB})))?;
        anyhow::Ok(
            result["content"][0]["uri"]
                .as_str()
                .with_context(|| format!("pour gave {result}"))?
                .parse::<Uri>()?,
        )
    };
    // Gives GiB a second, and the server's CPU time in milliseconds.
    let fetch = |server: &Server, uri: &Uri, size, check| {
        let before = server.cpu_time()?;
        let elapsed = server
            .in_time(|| download(uri, &token, size, check))
            .with_context(|| uri.to_string())?;
        anyhow::Ok([
            1.0 / elapsed.as_secs_f64(),
            (server.cpu_time()? - before).as_secs_f64() * 1e3,
        ])
    };

    fetch(&host, &pour(SMALL)?, SMALL, Check::EveryByte)?;
    let (small_peak, start) = (host.peak_bytes(), Instant::now());
    let ours = pour(GIB)?;
    let written = start.elapsed();
    let (nginx, origin) = nginx(folder.path(), &data.join("blobs"))?;
    let theirs = format!(
        "{origin}/{}",
        ours.path().rsplit('/').next().unwrap_or_default()
    )
    .parse()?;
    let round = |check| {
        Ok([
            fetch(&nginx, &theirs, GIB, check)?,
            fetch(&host, &ours, GIB, check)?,
        ])
    };
    round(Check::EveryByte)?;
    let rounds = (0..ROUNDS)
        .map(|_| round(Check::EveryPage))
        .collect::<Result<Vec<_>>>()?;

    println!(
        "Medians of {ROUNDS} downloads.\n\n| Server | GiB a second | CPU per GiB, ms |\n|---|---|---|"
    );
    for (server, name) in ["nginx", "Vivarium"].into_iter().enumerate() {
        let median =
            |figure: usize| percentile(rounds.iter().map(|round| round[server][figure]), 50);
        println!("| {name:<8} | {:.2} | {:.0} |", median(0), median(1));
    }
    println!(
        "\nThe plugin wrote it in {:.1} s, digest and sync included.",
        written.as_secs_f64()
    );
    let ratio = percentile(rounds.iter().map(|[theirs, ours]| ours[0] / theirs[0]), 50);
    let mut targets = vec![Target::at_least(
        "A 1 GiB reference ÷ nginx: throughput",
        ratio,
        0.7,
        "×",
    )];
    if let Some((small, large)) = small_peak.zip(host.peak_bytes()) {
        let [small, large] = [small, large].map(|bytes| bytes as f64 / MIB as f64);
        println!(
            "The host's peak memory was {small:.1} MiB after a blob of 32 MiB, and {large:.1} MiB after this."
        );
        let work = "A 1 GiB reference, written and served: peak memory above that for 32 MiB";
        targets.push(Target::at_most(
            work,
            large - small,
            MOST_GROWTH_MIB,
            " MiB",
        ));
    }
    Ok(targets)
}

/// With `sendfile` and `tcp_nopush`, as distributions configure it. Gives its origin too.
fn nginx(folder: &Path, root: &Path) -> Result<(Server, String)> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"));
    let site = format!("server {{ listen {address}; root {root:?}; }}");
    let http = format!(
        "sendfile on; tcp_nopush on; access_log off; {} {site}",
        temporary.concat()
    );
    // One download has one worker in any case, and so this process is the one to time.
    let main =
        format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} }}");
    // As root it looks for a group to change to, which may not exist.
    let main = if rustix::process::geteuid().is_root() {
        format!("user root; {main}")
    } else {
        main
    };
    fs::write(folder.join("nginx.conf"), main)?;
    let (server, ..) = Server::spawn(
        Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder),
    )?;
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        ensure!(
            start.elapsed() < Duration::from_secs(10),
            "nginx did not start"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok((server, format!("http://{address}")))
}

fn download(uri: &Uri, token: &str, size: u64, check: Check) -> Result<Duration> {
    let (mut piece, start) = (vec![0; READ_BYTES], Instant::now());
    let mut stream = BufReader::new(connect(uri)?);
    let (path, authority) = (
        uri.path(),
        uri.authority().context("the address has no host")?,
    );
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {authority}\r\nAuthorization: Bearer {token}\r\n\r\n"
    );
    stream.get_mut().write_all(request.as_bytes())?;
    let lines = stream
        .by_ref()
        .lines()
        .take_while(|line| line.as_ref().is_ok_and(|line| !line.is_empty()));
    let head = lines
        .collect::<Result<Vec<_>, _>>()?
        .join("\n")
        .to_lowercase()
        + "\n";
    ensure!(
        head.starts_with("http/1.1 200") && head.contains(&format!("content-length: {size}\n")),
        "it sent {head}"
    );
    for offset in (0..size).step_by(READ_BYTES) {
        stream.read_exact(&mut piece)?;
        for (page, offset) in piece.chunks(PAGE).zip((offset..).step_by(PAGE)) {
            let (stamp, rest) = page.split_at(8);
            let is_right = stamp == offset.to_le_bytes()
                && (check == Check::EveryPage || rest == [FILLER; PAGE - 8]);
            ensure!(is_right, "the page at {offset} is wrong");
        }
    }
    Ok(start.elapsed())
}

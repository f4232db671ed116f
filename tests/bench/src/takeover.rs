//! How long a held socket and a timer take to come back on another host after `kill -9`, on
//! PostgreSQL.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use tungstenite::WebSocket;
use vivarium_backends::Postgres;

use crate::served::Served;
use crate::{Paths, Target};

const PLACE: &str = "acme/lookout";
const KILLS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (postgres, dir) = (
        Postgres::start_with(&["fsync=on"], &[]),
        tempfile::tempdir()?,
    );
    let (database, blobs) = (postgres.database(), dir.path().join("blobs"));
    std::fs::create_dir(&blobs)?;
    let start = |number: usize| {
        let data = dir.path().join(format!("host{number}"));
        std::fs::create_dir(&data)?;
        let mut command = Served::command(paths, &data);
        command.args([
            "--database",
            &database,
            "--blobs",
            &format!("file://{}", blobs.display()),
        ]);
        Served::start(command.arg("--key-file").arg(dir.path().join("key")))
    };
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    server.set_nonblocking(true)?;
    let origin = format!("http://{}", server.local_addr()?);

    let mut holder = start(0)?;
    let mut admin = holder.admin()?;
    let token = admin.create_tenant("acme", &json!({"net": [origin]}))?;
    let digest = admin.upload("acme", &std::fs::read(paths.plugins.join("lookout.wasm"))?)?;
    admin.deploy(
        PLACE,
        &digest,
        &json!({"net": [origin], "set": {"server": origin}}),
    )?;
    holder.agent(PLACE, &token)?;
    let mut line = accept(&server)?;

    let (mut sockets, mut timers) = (Vec::new(), Vec::new());
    for kill in 0..KILLS {
        // The call waits until it has compiled the plugin, as a host that has been serving would
        // have.
        let standby = start(kill + 1)?;
        let ticks: u64 = standby
            .agent(PLACE, &token)?
            .call("count", json!({"name": "ticks"}))?
            .parse()?;
        // Ticks are 100 ms apart, so the kills fall at different points between two heartbeats.
        let last = ticks + 5 + 2 * kill as u64;
        while tick(&mut line)? < last {}
        let killed = Instant::now();
        drop(std::mem::replace(&mut holder, standby));
        line = accept(&server)?;
        sockets.push(killed.elapsed());
        ensure!(tick(&mut line)? > last, "a tick came twice");
        timers.push(killed.elapsed());
    }

    println!("| After `kill -9`, {KILLS} times | Fastest | Median | Slowest |\n|---|---|---|---|");
    let row = |(work, mut times): (&str, Vec<Duration>)| {
        times.sort();
        let [fastest, median, slowest] =
            [0, KILLS / 2, KILLS - 1].map(|place| times[place].as_secs_f64());
        println!("| {work} | {fastest:.1} s | {median:.1} s | {slowest:.1} s |");
        Target::at_most(
            format!("{work} after its host's death, slowest"),
            slowest,
            10.0,
            " s",
        )
    };
    Ok([
        ("A socket is open again", sockets),
        ("A timer commits again", timers),
    ]
    .map(row)
    .into())
}

fn accept(server: &TcpListener) -> Result<WebSocket<TcpStream>> {
    let started = Instant::now();
    let stream = loop {
        match server.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(5))
            }
            accepted => break accepted?.0,
        }
        ensure!(started.elapsed() < PATIENCE, "no host opened the socket");
    };
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    tungstenite::accept(stream).map_err(|error| anyhow!("{error}"))
}

/// The number of the timer's next firing, which is sent once it has committed.
fn tick(line: &mut WebSocket<TcpStream>) -> Result<u64> {
    loop {
        if let tungstenite::Message::Text(text) = line.read()? {
            return Ok(text.parse()?);
        }
    }
}

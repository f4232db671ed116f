//! What PostgreSQL does for each call, event, timer and idle deployment. The figures are those of
//! docs/hosting/sizing.md.
//!
//! Work is done one piece at a time, so nothing shares a commit. What idle hosts do meanwhile is
//! taken off.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{array, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use vivarium_backends::Postgres;

use crate::agent::Agent;
use crate::served::{Estate, Served};
use crate::{Paths, Target, wiretap};

const DEPLOYMENTS: usize = 200;
const CALLS: usize = 300;
const TIMERS: usize = 50;
/// Timers are set this far apart, for a time after the last has been set and measured.
const TIMER_GAP: Duration = Duration::from_millis(25);
const TIMER_SECONDS: u64 = 5;
const IDLE: Duration = Duration::from_secs(2);
/// Audit entries wait a second for others to share their write.
const SETTLING: Duration = Duration::from_millis(1200);

/// Statements, transactions, round trips, bytes of WAL, and the server's CPU in microseconds.
type Figures = [f64; 5];

struct Database {
    server: Postgres,
    url: String,
    counts: Arc<wiretap::Counts>,
    /// For each second, of the hosts that are running.
    idle: Figures,
    stored: f64,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    // Vacuuming is left out, since it would fall in whichever row it liked.
    let (server, data) = (
        Postgres::start_with(&["fsync=on", "autovacuum=off"], &[]),
        tempfile::tempdir()?,
    );
    let (url, counts) = (server.database(), Arc::<wiretap::Counts>::default());
    let ports = [
        server.port(),
        wiretap::start(server.port(), counts.clone())?,
    ]
    .map(|port| format!(":{port}/"));
    let tapped = url.replace(&ports[0], &ports[1]) + "?sslmode=disable";
    let start = || start_host(paths, data.path(), &tapped);
    let mut database = Database {
        server,
        url,
        counts,
        idle: Figures::default(),
        stored: 0.0,
    };
    let host = start()?;

    let found = |prefix, name: &str| {
        let plugin = fs::read(paths.plugins.join(name))?;
        Estate::found(&host, prefix, DEPLOYMENTS, |_| vec![plugin.clone()])
    };
    let (plain, timed) = (
        found("plain", "counter.wasm")?,
        found("timed", "reminders.wasm")?,
    );
    println!(
        "| | Statements | Transactions | Round trips | WAL bytes | Server CPU µs | Bytes stored |"
    );
    println!("|---|---|---|---|---|---|---|");
    database.rest("A second of a host with no deployments", &mut [])?;

    let mut agents = Vec::new();
    for (estate, kind) in [(&plain, "without"), (&timed, "with")] {
        database.row(
            &format!("Deploying a plugin {kind} background work"),
            DEPLOYMENTS,
            || (0..DEPLOYMENTS).try_for_each(|number| estate.deploy(&host, number..number + 1)),
        )?;
        database.row("Its agent's first connection", DEPLOYMENTS, || {
            (0..DEPLOYMENTS)
                .try_for_each(|number| estate.agent(&host, number).map(|agent| agents.push(agent)))
        })?;
        if kind == "with" {
            let remind = |agent: &mut Agent| {
                agent
                    .call("remind", json!({"text": "later", "after_seconds": 86_400}))
                    .map(drop)
            };
            database.row(
                "A call that writes two keys and sets a timer",
                DEPLOYMENTS,
                || agents[DEPLOYMENTS..].iter_mut().try_for_each(remind),
            )?;
        }
        database.rest(
            &format!("A second of the host with {} idle ones", agents.len()),
            &mut agents,
        )?;
    }

    let counter = &mut agents[0];
    database.row("A call that reads a key", CALLS, || {
        counter.call_many(("read", CALLS, 1), |_| json!({}), |_, it| it == "0")
    })?;
    database.row("A call that reads and writes a key", CALLS, || {
        counter.call_many(
            ("increment", CALLS, 1),
            |_| json!({}),
            |number, text| text == (number + 1).to_string(),
        )
    })?;
    database.row(
        "A call that pushes an event, through to its acknowledgement",
        CALLS,
        || {
            (0..CALLS).try_for_each(|number| {
                let text = format!("{number:0100}");
                counter.call("announce", json!({"text": text}))?;
                ensure!(counter.accept_event()? == text, "another event came");
                thread::sleep(Duration::from_millis(2));
                Ok(())
            })
        },
    )?;
    database.timers(
        "A timer that deletes a key and pushes an event, likewise",
        &mut agents[DEPLOYMENTS..],
    )?;

    let mut second = None;
    database.row(
        "Starting a second host, for each deployment",
        agents.len(),
        || start().map(|host| second = Some(host)),
    )?;
    database.rest("A second of both hosts", &mut agents)?;
    database.timers("The same timer, with two hosts", &mut agents[DEPLOYMENTS..])?;
    Ok(Vec::new())
}

fn start_host(paths: &Paths, data: &Path, database: &str) -> Result<Served> {
    let blobs = data.join("shared");
    fs::create_dir_all(&blobs)?;
    let blobs = format!("file://{}", blobs.display());
    Served::start(Served::command(paths, data).args(["--database", database, "--blobs", &blobs]))
}

impl Database {
    fn rest(&mut self, name: &str, agents: &mut [Agent]) -> Result<()> {
        self.idle = Figures::default();
        Agent::idle(agents, SETTLING)?;
        // The usage of the work before is written within ten seconds, which can spoil only one of
        // the two.
        let mut look = || {
            self.during(|| Agent::idle(agents, IDLE))
                .map(|(figures, seconds)| figures.map(|it| it / seconds))
        };
        let (one, other) = (look()?, look()?);
        self.idle = if one[0] < other[0] { one } else { other };
        self.stored = self.stored()?;
        show(name, self.idle, "");
        Ok(())
    }

    fn row(&mut self, name: &str, units: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (figures, _) = self
            .during(|| work().map(|()| thread::sleep(SETTLING)))
            .with_context(|| name.to_owned())?;
        let stored = self.stored()?;
        let growth = (stored - std::mem::replace(&mut self.stored, stored)) / units as f64;
        show(
            name,
            figures.map(|figure| figure / units as f64),
            &format!("{growth:.0}"),
        );
        Ok(())
    }

    fn timers(&mut self, name: &str, agents: &mut [Agent]) -> Result<()> {
        let (agents, since) = (&mut agents[..TIMERS], Instant::now());
        for agent in &mut *agents {
            let next = Instant::now() + TIMER_GAP;
            agent.call(
                "remind",
                json!({"text": "soon", "after_seconds": TIMER_SECONDS}),
            )?;
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        thread::sleep(SETTLING);
        ensure!(
            since.elapsed().as_secs() < TIMER_SECONDS,
            "the first timer fired too soon: is the machine busy?"
        );
        self.row(name, TIMERS, || {
            agents.iter_mut().try_for_each(|agent| {
                ensure!(agent.accept_event()? == "soon", "another event came");
                Ok(())
            })
        })
    }

    /// Also gives the seconds that it took.
    fn during(&self, work: impl FnOnce() -> Result<()>) -> Result<(Figures, f64)> {
        let (before, since) = (self.figures()?, Instant::now());
        work()?;
        let (after, seconds) = (self.figures()?, since.elapsed().as_secs_f64());
        Ok((
            array::from_fn(|index| after[index] - before[index] - self.idle[index] * seconds),
            seconds,
        ))
    }

    fn figures(&self) -> Result<Figures> {
        let sql = "SELECT pg_current_wal_insert_lsn() - '0/0', string_agg(pid::text, '|') FROM pg_stat_activity
                   WHERE application_name != 'psql'";
        let answer = self.server.psql(&self.url, sql);
        let (wal, processes) = answer
            .split_once('|')
            .context("the server has no processes")?;
        // Only Linux says.
        let nanoseconds = |pid| {
            fs::read_to_string(format!("/proc/{pid}/schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse()
                .ok()
        };
        let cpu: f64 = processes
            .split('|')
            .map(|pid| nanoseconds(pid).unwrap_or(f64::NAN))
            .sum();
        let wiretap::Counts {
            statements,
            transactions,
            round_trips,
        } = &*self.counts;
        let [statements, transactions, round_trips] =
            [statements, transactions, round_trips].map(|it| it.load(SeqCst) as f64);
        Ok([
            statements,
            transactions,
            round_trips,
            wal.parse()?,
            cpu / 1000.0,
        ])
    }

    /// The tables with their indexes, once dead rows are gone.
    fn stored(&self) -> Result<f64> {
        let tables = "FROM pg_stat_user_tables WHERE schemaname = 'vivarium'";
        let names = self.server.psql(
            &self.url,
            &format!("SELECT string_agg(relname, ', ') {tables}"),
        );
        self.server
            .psql(&self.url, &format!("VACUUM (FULL, ANALYZE) {names}"));
        Ok(self
            .server
            .psql(
                &self.url,
                &format!("SELECT sum(pg_total_relation_size(relid)) {tables}"),
            )
            .parse()?)
    }
}

fn show(name: &str, [statements, transactions, round_trips, wal, cpu]: Figures, stored: &str) {
    println!(
        "| {name} | {statements:.1} | {transactions:.1} | {round_trips:.1} | {wal:.0} | {cpu:.0} | {stored} |"
    );
}

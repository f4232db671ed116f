//! One server on one transport, and its figures.

use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;

use crate::http::Connections;
use crate::link::{Link, Pipes, Socket};
use crate::load::{Client, Dialect};
use crate::server::Server;

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Stdio,
    WebSocket,
    Http,
}

/// With every call in flight. Times are user and system together, in microseconds for each call.
pub struct Round {
    pub calls_per_second: f64,
    pub server_cpu: f64,
    pub client_cpu: f64,
}

/// The host's `--json` line.
#[derive(Deserialize)]
pub struct Address {
    pub ws: String,
    http: String,
    pub token: String,
}

impl Address {
    pub fn read(stdout: ChildStdout) -> Result<Self> {
        let line = BufReader::new(stdout)
            .lines()
            .next()
            .context("the server did not start")??;
        // A baseline prints only its URL. It is sent a token too, and ignores it.
        Ok(serde_json::from_str(&line).unwrap_or_else(|_| Self {
            ws: line.clone(),
            http: line,
            token: "none".into(),
        }))
    }
}

pub struct Subject {
    pub in_flight: usize,
    pub rounds: Vec<Round>,
    /// In microseconds, with one call in flight.
    pub latencies: Vec<f64>,
    server: Server,
    client: Client,
}

impl Subject {
    /// A server that listens must first print its URL, or an [`Address`].
    pub fn start(command: &mut Command, transport: Transport, dialect: Dialect) -> Result<Self> {
        let (server, stdin, stdout) = Server::spawn(command)?;
        let in_flight = if transport == Transport::Http { 32 } else { 64 };
        let client = server.in_time(|| {
            let link = if transport == Transport::Stdio {
                Box::new(Pipes::new(stdin, stdout))
            } else {
                dial(Address::read(stdout)?, transport, dialect)?
            };
            let mut client = Client::open(link, dialect)?;
            // The first call may wait for the compiler, which would use up the warm-up.
            client.keep_in_flight(1, Duration::ZERO)?;
            client.keep_in_flight(in_flight, WARM_UP)?;
            Ok(client)
        })?;
        Ok(Self {
            in_flight,
            rounds: Vec::new(),
            latencies: Vec::new(),
            server,
            client,
        })
    }

    pub fn measure_latency(&mut self, period: Duration) -> Result<()> {
        let latencies = self.server.in_time(|| self.client.one_at_a_time(period))?;
        self.latencies.extend(latencies.into_iter().map(micros));
        Ok(())
    }

    pub fn measure_round(&mut self, period: Duration) -> Result<()> {
        let round = self.server.in_time(|| {
            let (server_before, client_before) = (self.server.cpu_time()?, own_cpu_time()?);
            let (calls, elapsed) = self.client.keep_in_flight(self.in_flight, period)?;
            Ok(Round {
                calls_per_second: calls as f64 / elapsed.as_secs_f64(),
                client_cpu: micros(own_cpu_time()? - client_before) / calls as f64,
                server_cpu: micros(self.server.cpu_time()? - server_before) / calls as f64,
            })
        })?;
        self.rounds.push(round);
        Ok(())
    }

    pub fn median(&self, figure: fn(&Round) -> f64) -> f64 {
        percentile(self.rounds.iter().map(figure), 50)
    }

    /// The median of the rounds' ratios, each of which compares two turns that were moments apart.
    pub fn ratio(&self, baseline: &Self, figure: fn(&Round) -> f64) -> f64 {
        percentile(
            self.rounds
                .iter()
                .zip(&baseline.rounds)
                .map(|(ours, theirs)| figure(ours) / figure(theirs)),
            50,
        )
    }
}

fn dial(
    Address { ws, http, token }: Address,
    transport: Transport,
    dialect: Dialect,
) -> Result<Box<dyn Link>> {
    Ok(match (transport, dialect) {
        (Transport::WebSocket, _) => Box::new(Socket::dial(&ws, &token)?),
        (_, Dialect::Stateless) => Box::new(Connections::new(&http, &token)?.stateless()),
        _ => Box::new(Connections::new(&http, &token)?),
    })
}

fn own_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub fn percentile(values: impl Iterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

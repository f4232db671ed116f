//! The host's CPU time for one unit of work, in a small job and in one ten times as large.
//!
//! Each size has a host of its own, and the two take turns.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::agent::Agent;
use crate::served::{Estate, Served};
use crate::subject::micros;
use crate::{Paths, Target};

const SCALES: [usize; 2] = [1, 10];
const ROUNDS: usize = 5;
const IN_FLIGHT: usize = 64;
// The small sizes.
const DEPLOYMENTS: usize = 300;
const KEYS: usize = 3000;
const BACKLOG: usize = 1000;
const PAYLOAD: usize = 100_000;

struct Side {
    scale: usize,
    host: Served,
    data: TempDir,
    counter: Agent,
    echo: Agent,
}

/// What grew, from which size, the unit, and its cost at each size in microseconds.
struct Row(&'static str, usize, &'static str, [f64; 2]);

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let [small, large] = SCALES.map(|scale| Side::start(paths, scale));
    let mut sides = [small?, large?];
    let mut rows = Vec::from([payload(&mut sides)?, backlog(&mut sides)?]);
    rows.extend(keys(&mut sides)?);
    rows.extend(deployments(paths, sides)?);

    println!(
        "| What grows | From | Unit | CPU µs, small | At ten times | Ratio |\n|---|---|---|---|---|---|"
    );
    let show = |Row(what, size, unit, [small, large])| {
        println!(
            "| {what} | {size} | {unit} | {small:.1} | {large:.1} | {:.2} |",
            large / small
        );
        Target::at_most(
            format!("Ten times the {what}: {unit}"),
            large / small,
            1.5,
            "×",
        )
    };
    Ok(rows.into_iter().map(show).collect())
}

impl Side {
    fn start(paths: &Paths, scale: usize) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let host = Served::start(&mut Served::command(paths, data.path()))?;
        // The default rates would make this take minutes.
        let limit = json!({"event-rate": "1000000"});
        let mut admin = host.admin()?;
        let token = admin.create_tenant(
            "busy",
            &json!({"limit": limit, "quota": {"request-rate": "1000000"}}),
        )?;
        let [counter, echo] = ["counter", "echo"].map(|name| {
            let digest = admin.upload(
                "busy",
                &fs::read(paths.plugins.join(format!("{name}.wasm")))?,
            )?;
            admin.deploy(&format!("busy/{name}"), &digest, &json!({"limit": limit}))?;
            host.agent(&format!("busy/{name}"), &token)
        });
        Ok(Self {
            scale,
            counter: counter?,
            echo: echo?,
            host,
            data,
        })
    }

    fn echo(&mut self, text: &str, count: usize, in_flight: usize) -> Result<()> {
        self.echo.call_many(
            ("echo", count, in_flight),
            |_| json!({"text": text}),
            |_, echoed| echoed == text,
        )
    }
}

/// `work` takes the round's number, and says how many units it did.
fn cost(
    sides: &mut [Side; 2],
    rounds: usize,
    work: impl Fn(&mut Side, usize) -> Result<usize>,
) -> Result<[f64; 2]> {
    let times = |sides: &[Side; 2]| {
        anyhow::Ok([
            sides[0].host.server.cpu_time()?,
            sides[1].host.server.cpu_time()?,
        ])
    };
    let (before, mut units) = (times(sides)?, [0; 2]);
    for round in 0..rounds {
        for (side, units) in sides.iter_mut().zip(&mut units) {
            *units += work(side, round)?;
        }
    }
    let after = times(sides)?;
    Ok([0, 1].map(|side| micros(after[side] - before[side]) / units[side] as f64))
}

fn payload(sides: &mut [Side; 2]) -> Result<Row> {
    let cost = cost(sides, ROUNDS, |side, _| {
        let (text, calls) = (
            "Lorem ipsum dolor.\n ".repeat(PAYLOAD * side.scale / 20),
            100 / side.scale,
        );
        side.echo(&text, calls, 1)
            .map(|()| calls * text.len() / 1000)
    })?;
    Ok(Row("payload", PAYLOAD, "a kilobyte echoed", cost))
}

/// The agent acknowledges nothing until the whole backlog has been pushed.
fn backlog(sides: &mut [Side; 2]) -> Result<Row> {
    let cost = cost(sides, 1, |Side { counter, scale, .. }, _| {
        let size = BACKLOG * *scale;
        for _ in 0..SCALES[1] / *scale {
            counter.call_many(
                ("announce", size, IN_FLIGHT),
                |number| json!({"text": number.to_string()}),
                |_, event_id| event_id.len() == 32,
            )?;
            let mut numbers = (0..size)
                .map(|_| Ok(counter.accept_event()?.parse()?))
                .collect::<Result<Vec<usize>>>()?;
            numbers.sort_unstable();
            ensure!(
                numbers.into_iter().eq(0..size),
                "an event was lost or repeated"
            );
        }
        Ok(BACKLOG * SCALES[1])
    })?;
    Ok(Row(
        "backlog",
        BACKLOG,
        "an event pushed and acknowledged",
        cost,
    ))
}

fn keys(sides: &mut [Side; 2]) -> Result<[Row; 2]> {
    // Scattered, so that neighbours in time are none in the index.
    let key = |number: usize| {
        format!(
            "{:016x}",
            (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        )
    };
    let value = |number: usize| format!("{number:0100}");
    let writing = cost(sides, ROUNDS, |side, round| {
        let count = KEYS * side.scale / ROUNDS;
        let entry = |index| json!({"key": key(round * count + index), "value": value(round * count + index)});
        side.counter
            .call_many(("put", count, IN_FLIGHT), entry, |_, text| text == "stored")
            .map(|()| count)
    })?;
    let reading = cost(sides, ROUNDS, |Side { counter, scale, .. }, round| {
        let number = |index| (round * KEYS + index) % (KEYS * *scale);
        let is_right = |index, text: &str| text == value(number(index));
        counter
            .call_many(
                ("get", KEYS, IN_FLIGHT),
                |index| json!({"key": key(number(index))}),
                is_right,
            )
            .map(|()| KEYS)
    })?;
    Ok([
        Row("store keys", KEYS, "a key written", writing),
        Row("store keys", KEYS, "a key read", reading),
    ])
}

fn deployments(paths: &Paths, mut sides: [Side; 2]) -> Result<[Row; 3]> {
    let plugin = fs::read(paths.plugins.join("counter.wasm"))?;
    let found = |side: &Side| {
        Estate::found(&side.host, "t", DEPLOYMENTS * side.scale, |_| {
            vec![plugin.clone()]
        })
    };
    let estates = [found(&sides[0])?, found(&sides[1])?];
    let deploying = cost(&mut sides, ROUNDS, |side, round| {
        let (estate, count) = (
            &estates[usize::from(side.scale > 1)],
            DEPLOYMENTS * side.scale / ROUNDS,
        );
        estate
            .deploy(&side.host, round * count..(round + 1) * count)
            .map(|()| count)
    })?;
    let calls = 10_000;
    let calling = cost(&mut sides, ROUNDS, |side, _| {
        side.echo("hello", calls, IN_FLIGHT).map(|()| calls)
    })?;

    let (empty, mut spent) = (tempfile::tempdir()?, [Duration::ZERO; 3]);
    let [small, large] = sides.map(|side| side.data);
    for _ in 0..ROUNDS {
        for (data, spent) in [&small, &large, &empty].into_iter().zip(&mut spent) {
            *spent += Served::start(&mut Served::command(paths, data.path()))?
                .server
                .cpu_time()?;
        }
    }
    let starting = [0, 1].map(|side| micros(spent[side].saturating_sub(spent[2])));
    let starting = [0, 1].map(|side| starting[side] / (ROUNDS * DEPLOYMENTS * SCALES[side]) as f64);
    let row = |unit, cost| Row("deployments", DEPLOYMENTS, unit, cost);
    Ok([
        row("one deployed", deploying),
        row("one started with its host", starting),
        row("a call", calling),
    ])
}

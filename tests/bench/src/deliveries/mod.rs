//! Events as signed POSTs, from the calls that push them through to receivers on loopback.
//!
//! Two hosts have the same deployments, and take turns. On one of them, half of the receivers are
//! dead.

mod receiver;

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use self::receiver::{Conduct, Receiver};
use crate::agent::Agent;
use crate::link::{Link, Socket};
use crate::load::REVISION;
use crate::served::Served;
use crate::subject::{micros, percentile};
use crate::{Paths, Target};

/// How many deployments have a live receiver. As many again have one that may be dead.
const RECEIVERS: usize = 8;
/// The events of one round, which fit in one outbox.
const EVENTS: usize = 4000;
/// The calls in flight, across all deployments. Each takes one of the tenant's instances.
const IN_FLIGHT: usize = 64;
/// The outbox of a deployment whose receiver may be dead, which is small so that it fills.
const SMALL_OUTBOX: usize = 10;
const PROBES: usize = 160;
const ROUNDS: usize = 7;
const SECRET: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

struct Host {
    served: Served,
    /// A plain client of each deployment that has a live receiver.
    live: Vec<(Socket, Receiver)>,
    /// An MCPL agent of each of the other deployments.
    others: Vec<(Agent, Receiver)>,
    rounds: Vec<Round>,
    _data: tempfile::TempDir,
}

struct Round {
    /// Deliveries a second to one receiver.
    to_one: f64,
    /// Deliveries a second to all the live receivers together.
    to_all: f64,
    /// The median time from a call to its event at a live receiver, in microseconds.
    receiver_delay: f64,
    /// The same at an agent whose deployment has one of the other receivers.
    agent_delay: f64,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let mut well = Host::start(paths, &[Conduct::Accepts])?;
    let mut troubled = Host::start(paths, &[Conduct::Hangs, Conduct::Fails])?;
    // The first round compiles the plugin, and fills the dead receivers' outboxes.
    for round in 0..=ROUNDS {
        for host in [&mut well, &mut troubled] {
            let figures = host.measure_round()?;
            host.rounds.extend((round > 0).then_some(figures));
        }
    }
    troubled.check_that_events_were_lost()?;

    println!(
        "Medians of {ROUNDS} rounds.\n\n| Work | No receiver dead | {RECEIVERS} others dead |\n|---|---|---|"
    );
    let row = |title: &str, figure: fn(&Round) -> f64| {
        let median = |host: &Host| percentile(host.rounds.iter().map(figure), 50);
        let pairs = troubled.rounds.iter().zip(&well.rounds);
        let ratio = percentile(pairs.map(|(a, b)| figure(a) / figure(b)), 50);
        let (without, with) = (median(&well), median(&troubled));
        println!("| {title:<48} | {without:>7.0} | {with:>7.0} |");
        (without.min(with), ratio)
    };
    let (to_one, _) = row("Deliveries a second, to 1 receiver", |it| it.to_one);
    let title = format!("Deliveries a second, to {RECEIVERS} receivers");
    let (to_all, _) = row(&title, |it| it.to_all);
    let (_, receiver) = row("From a call to a live receiver, µs", |it| {
        it.receiver_delay
    });
    let (_, agent) = row("From a call to an agent of the others, µs", |it| {
        it.agent_delay
    });
    Ok(vec![
        Target::at_least("Deliveries to 1 receiver, in order", to_one, 2000.0, "/s"),
        Target::at_least(
            format!("Deliveries to {RECEIVERS} receivers"),
            to_all,
            2000.0,
            "/s",
        ),
        Target::at_most(
            "A live receiver's delay, others dead ÷ none",
            receiver,
            1.25,
            "×",
        ),
        Target::at_most(
            "An agent's delay, its deployment's receiver dead ÷ live",
            agent,
            1.25,
            "×",
        ),
    ])
}

impl Host {
    /// The other receivers take these conducts in turn.
    fn start(paths: &Paths, conducts: &[Conduct]) -> Result<Self> {
        let data = paths.scratch()?;
        let mut command = Served::command(paths, data.path());
        let served = Served::start(command.env("VIVARIUM_LOG", "error"))?;
        let plugin = std::fs::read(paths.plugins.join("spout.wasm"));
        let mut admin = served.admin()?;
        // The default rates are what an agent can use. The limits are still checked at every push.
        let ceiling = json!({
            "net": ["127.0.0.1"],
            "limit": {"event-rate": "1000000000"},
            "quota": {"request-rate": "1000000"},
        });
        let token = admin.create_tenant("acme", &ceiling)?;
        let digest = admin.upload("acme", &plugin.context("cannot read spout.wasm")?)?;
        let mut deploy = |place: &str, outbox: usize, conduct| {
            let limits = json!({"event-rate": "1000000000", "outbox-events": outbox.to_string()});
            admin.deploy(place, &digest, &json!({"limit": limits}))?;
            let receiver = Receiver::start(conduct)?;
            let delivery = json!({"url": receiver.url, "secret": SECRET, "callers": ["*"]});
            admin.deliver(place, &delivery)?;
            anyhow::Ok(receiver)
        };
        let (mut live, mut others) = (Vec::new(), Vec::new());
        for (index, conduct) in (0..RECEIVERS).zip(conducts.iter().cycle()) {
            let place = format!("acme/live{index}");
            let receiver = deploy(&place, 2 * EVENTS, Conduct::Accepts)?;
            live.push((plain_client(&served, &place, &token)?, receiver));
            let place = format!("acme/other{index}");
            let receiver = deploy(&place, SMALL_OUTBOX, *conduct)?;
            others.push((served.agent(&place, &token)?, receiver));
        }
        drop(admin);
        Ok(Self {
            served,
            live,
            others,
            rounds: Vec::new(),
            _data: data,
        })
    }

    fn measure_round(&mut self) -> Result<Round> {
        let (live, others) = (&mut self.live, &mut self.others);
        self.served.server.in_time(|| {
            let (mut at_receiver, mut at_agent) = (Vec::new(), Vec::new());
            for index in (0..RECEIVERS).cycle().take(PROBES) {
                let ((agent, _), start) = (&mut others[index], Instant::now());
                agent.call("announce", json!({"text": "probe"}))?;
                agent.accept_event()?;
                at_agent.push(micros(start.elapsed()));
                let ((client, receiver), start) = (&mut live[index], Instant::now());
                announce(client, 1, 1)?;
                at_receiver.push(micros(receiver.take(1)? - start));
            }
            Ok(Round {
                to_one: rate(&mut live[..1])?,
                to_all: rate(live)?,
                receiver_delay: percentile(at_receiver.into_iter(), 50),
                agent_delay: percentile(at_agent.into_iter(), 50),
            })
        })
    }

    /// The agents were measured beside full outboxes only if the dead receivers lost events.
    fn check_that_events_were_lost(&self) -> Result<()> {
        for index in 0..RECEIVERS {
            let path = format!("tenants/acme/deployments/other{index}");
            let delivery = self.served.admin()?.get(&path)?["delivery"].take();
            ensure!(
                delivery["expired"].as_u64() > Some(0),
                "a dead receiver's outbox did not fill: {delivery}"
            );
        }
        Ok(())
    }
}

/// Deliveries a second, from the first call until the last event has arrived.
fn rate(deployments: &mut [(Socket, Receiver)]) -> Result<f64> {
    let (each, in_flight) = (EVENTS / deployments.len(), IN_FLIGHT / deployments.len());
    let start = Instant::now();
    let ends = thread::scope(|scope| {
        let threads = deployments.iter_mut().map(|(client, receiver)| {
            scope
                .spawn(move || announce(client, each, in_flight).and_then(|()| receiver.take(each)))
        });
        let threads: Vec<_> = threads.collect();
        let ends = threads.into_iter().map(|thread| thread.join());
        ends.map(|end| end.map_err(|_| anyhow!("a client panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    let end = ends.into_iter().max().context("there is no receiver")?;
    Ok(EVENTS as f64 / (end - start).as_secs_f64())
}

fn plain_client(served: &Served, place: &str, token: &str) -> Result<Socket> {
    let mut socket = Socket::dial(&format!("ws://{}/t/{place}", served.address), token)?;
    let client = json!({"name": "vivarium-bench", "version": env!("CARGO_PKG_VERSION")});
    let params = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    socket.send(&hello.to_string())?;
    await_result(&mut socket, &mut Vec::new())?;
    Ok(socket)
}

/// Has so many events pushed, a call each.
fn announce(client: &mut Socket, count: usize, in_flight: usize) -> Result<()> {
    let mut message = Vec::new();
    for id in 0..count {
        if id >= in_flight {
            await_result(client, &mut message)?;
        }
        client.send(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"announce","arguments":{{"text":"call {id}"}}}}}}"#
        ))?;
    }
    (0..count.min(in_flight)).try_for_each(|_| await_result(client, &mut message))
}

fn await_result(client: &mut Socket, message: &mut Vec<u8>) -> Result<()> {
    client.receive(message)?;
    let reply: Value = serde_json::from_slice(message)?;
    ensure!(
        reply["result"].is_object() && reply["result"]["isError"] != true,
        "a request got {reply}"
    );
    Ok(())
}

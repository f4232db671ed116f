//! Three hosts under steady load lose nothing to `kill -9`, a pause past a lease, or a crash of
//! PostgreSQL.
//!
//! `FAULT_ROUNDS` sets how often each fault comes.

mod load;

use std::time::Duration;

use futures_util::future::join_all;
use load::{Load, Outcome};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use vivarium_backends::Postgres;

use super::holders::{holder, next_holder};
use crate::harness::{Books, Cluster, LEDGER, eventually};

const PLACE: &str = "acme/ledger";
const BEACON: &str = "beacon";
/// Longer than a lease, and than a host goes on without its database.
const OUTAGE: Duration = Duration::from_secs(6);

/// Waits until every host has taken more calls and webhooks from the balancer, and timers and
/// events flow.
async fn recovery(cluster: &Cluster, load: &Load) {
    for path in [
        format!("POST /t/{PLACE} "),
        format!("POST /t/{PLACE}/hook/post "),
    ] {
        let before = cluster.served(&path);
        let has_served = async || {
            cluster
                .served(&path)
                .iter()
                .zip(before)
                .all(|(now, before)| *now >= before + 5)
        };
        eventually("every host to serve", has_served).await;
    }
    holder(cluster, BEACON).await;
    let seen = load.events.borrow().len();
    eventually("more events", async || load.events.borrow().len() > seen).await;
}

async fn round(cluster: &mut Cluster, load: &Load) {
    let killed = holder(cluster, BEACON).await;
    cluster.stop(killed, Signal::KILL).await;
    next_holder(cluster, BEACON, killed).await;
    cluster.restart(killed).await;
    recovery(cluster, load).await;

    let frozen = holder(cluster, BEACON).await;
    cluster.signal(frozen, Signal::STOP);
    next_holder(cluster, BEACON, frozen).await;
    cluster.signal(frozen, Signal::CONT);
    recovery(cluster, load).await;

    cluster.with_postgres(Postgres::restart).await;
    recovery(cluster, load).await;

    cluster.with_postgres(Postgres::stop).await;
    tokio::time::sleep(OUTAGE).await;
    cluster.with_postgres(Postgres::resume).await;
    recovery(cluster, load).await;

    for index in 0..3 {
        cluster.stop(index, Signal::KILL).await;
        cluster.restart(index).await;
    }
    recovery(cluster, load).await;
}

/// Lets every timer fire, and leaves one host that has no request left over from the load.
async fn settle(cluster: &mut Cluster, token: &str) {
    for index in 0..3 {
        cluster.stop(index, Signal::KILL).await;
    }
    cluster.restart(0).await;
    let mut client = cluster.host(0).client(PLACE, token).await;
    client.call("release", json!({"name": BEACON})).await.text();
    eventually("the last timer", async || {
        cluster.sql("SELECT count(*) FROM jobs") == "0"
    })
    .await;
}

#[tokio::test]
async fn kills_pauses_and_database_crashes_lose_nothing_and_double_nothing() {
    let rounds: usize = std::env::var("FAULT_ROUNDS")
        .map_or(1, |rounds| rounds.parse().expect("a number of rounds"));
    let mut cluster = Cluster::with_own_postgres(3).await;
    let roomy =
        json!({"limit": {"event-rate": "1000000", "outbox-events": "1000000", "cpu-time": "1m"}});
    cluster
        .host(0)
        .api(Method::PUT, "tenants/acme/ceiling", roomy.clone())
        .await;
    cluster.deploy(PLACE, "ledger", roomy).await;
    let (token, auditor) = (cluster.token("agent").await, cluster.token("auditor").await);
    let mut agent = cluster.host(0).agent(PLACE, &token, LEDGER).await;
    agent
        .call("repeat", json!({"name": BEACON, "every_ms": 200}))
        .await
        .text();
    drop(agent);

    let load = Load {
        url: cluster.http(PLACE),
        token,
        ..Load::default()
    };
    let story = async {
        let faults = async {
            recovery(&cluster, &load).await;
            for _ in 0..rounds {
                round(&mut cluster, &load).await;
            }
            load.is_over.set(true);
        };
        let (calls, hooks) = (
            (0..4).map(|n| load.call(n)),
            (0..2).map(|n| load.send_webhooks(n)),
        );
        tokio::join!(faults, join_all(calls), join_all(hooks));
        settle(&mut cluster, &auditor).await;
        let books = Books::audit(&mut cluster.host(0).client(PLACE, &auditor).await).await;
        eventually("the last event", async || {
            load.events.borrow().len() >= books.ids.len()
        })
        .await;
        books
    };
    let books = tokio::select! {
        books = story => books,
        () = load.take_events() => unreachable!("the agent never gives up"),
    };

    let (mut acknowledged, mut refused, mut unanswered, mut lost) = (0, 0, 0, 0);
    for (id, outcome) in load.outcomes.borrow().iter() {
        match (outcome, books.credits[id]["number"].as_u64()) {
            (Outcome::Acknowledged(told), Some(number)) if *told as u64 == number => {
                acknowledged += 1
            }
            (Outcome::Refused(_), None) => refused += 1,
            (Outcome::Unknown, Some(_)) => unanswered += 1,
            (Outcome::Unknown, None) => lost += 1,
            (Outcome::Refused(why), number) => {
                panic!("{id} is entry {number:?}, though it was refused: {why}")
            }
            (_, number) => panic!("{id} was {outcome:?}, and the books have {number:?}"),
        }
    }
    let timers = books.echoes(BEACON) + books.firings(BEACON);
    assert_eq!(
        books.ids.len(),
        acknowledged + unanswered + timers,
        "the count is exact"
    );
    books.assert_announced(&load.events.borrow());
    println!(
        "{acknowledged} acknowledged, {refused} refused, {unanswered} committed but unanswered, {lost} neither, \
         {timers} timers; the hosts served {:?}",
        cluster.served("POST /t/")
    );
    assert!(
        refused > 0 && unanswered + lost > 0,
        "the faults met no request"
    );
}

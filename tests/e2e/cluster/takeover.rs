//! Background work is one host's at a time, and no host can keep it, or a lock, by freezing.

use rustix::process::Signal;
use serde_json::json;
use vivarium_backends::Postgres;

use super::holders::{holder, next_holder};
use super::lookout::{Lookout, PLACE};
use crate::harness::{Agent, Cluster, LEDGER, Line, entry_of, eventually};

const ON_DUTY: &str = "on duty";

/// The number that the lookout's timer has committed and sent.
async fn tick(line: &mut Line) -> u64 {
    line.text().await.parse().unwrap()
}

/// Checks that some ticks come, each once, and gives the last.
async fn ticks(line: &mut Line, after: u64) -> u64 {
    let first = tick(line).await;
    assert!(first > after, "tick {first} came twice");
    for number in first + 1..=first + 5 {
        assert_eq!(tick(line).await, number);
    }
    first + 5
}

fn on_duty(cluster: &Cluster) -> Vec<usize> {
    cluster
        .running()
        .filter(|index| cluster.host(*index).process.log().contains(ON_DUTY))
        .collect()
}

#[tokio::test]
async fn one_host_has_the_timer_and_the_socket_and_another_takes_them_when_it_dies() {
    let mut lookout = Lookout::start(3).await;
    lookout.watch().await;
    let mut last = 0;
    for _ in 0..2 {
        let mut line = lookout.server.line().await;
        last = ticks(&mut line, last).await;
        lookout.server.assert_no_visit();
        let [host] = on_duty(&lookout.cluster)[..] else {
            panic!("one host is on duty")
        };
        lookout.cluster.stop(host, Signal::KILL).await;
        while line.hear().await.is_some() {}
    }
    ticks(&mut lookout.server.line().await, last).await;
}

#[tokio::test]
async fn a_host_that_cannot_reach_the_database_gives_up_its_socket_until_it_can() {
    let mut lookout = Lookout::on(Cluster::with_own_postgres(1).await).await;
    lookout.watch().await;
    let mut line = lookout.server.line().await;
    let last = ticks(&mut line, 0).await;
    lookout.cluster.with_postgres(Postgres::stop).await;
    while line.hear().await.is_some() {}
    lookout.cluster.with_postgres(Postgres::resume).await;
    ticks(&mut lookout.server.line().await, last).await;
}

#[tokio::test]
async fn a_host_that_has_lost_its_lease_cannot_commit() {
    let mut lookout = Lookout::start(2).await;
    lookout.watch().await;
    let mut old = lookout.server.line().await;
    tick(&mut old).await;
    let [host] = on_duty(&lookout.cluster)[..] else {
        panic!("one host is on duty")
    };
    let mut agent = lookout.agent(1 - host).await;
    old.say("frozen").await;
    let running = lookout.server.visit().await;
    lookout.cluster.signal(host, Signal::STOP);
    let mut line = lookout.server.line().await;
    running.answer(200, "");
    lookout.cluster.signal(host, Signal::CONT);
    while old.hear().await.is_some() {}

    // That host could hear of its loss before it tried to commit. This one is told nothing.
    line.say("unaware").await;
    let running = lookout.server.visit().await;
    lookout
        .cluster
        .sql("DELETE FROM leases WHERE name = 'background'");
    running.answer(200, "");
    while line.hear().await.is_some() {}

    let mut line = lookout.server.line().await;
    line.say("rightful").await;
    lookout.server.visit().await.answer(200, "");
    eventually("the commit", async || {
        agent
            .call("count", json!({"name": "rightful"}))
            .await
            .text()
            == "1"
    })
    .await;
    for name in ["frozen", "unaware"] {
        assert_eq!(
            agent.call("count", json!({"name": name})).await.text(),
            "0",
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_host_that_freezes_inside_a_commit_is_cut_off_and_the_others_go_on() {
    let lookout = Lookout::idle(2).await;
    let (cluster, add) = (&lookout.cluster, json!({"name": "n"}));
    let (mut frozen, mut other) = (lookout.agent(0).await, lookout.agent(1).await);
    let has_session = async |what: &str| {
        let sql = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {what}"
        );
        eventually(what, async || cluster.sql(&sql) != "0").await;
    };

    // The test holds the deployment's row until the commit waits for it, so the host gets it while
    // it is frozen.
    cluster.sql("CREATE TABLE go ()");
    let hold = "DO $$ BEGIN PERFORM FROM scopes FOR UPDATE;
                WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$";
    let database = cluster.database.clone();
    let holding = tokio::task::spawn_blocking(move || Postgres::shared().psql(&database, hold));
    has_session("wait_event = 'PgSleep'").await;
    frozen.start_call("add", add.clone()).await;
    has_session("wait_event_type = 'Lock'").await;
    cluster.signal(0, Signal::STOP);
    cluster.sql("INSERT INTO go DEFAULT VALUES");
    holding.await.unwrap();
    has_session("state = 'idle in transaction' AND backend_xid IS NOT NULL").await;

    assert_eq!(other.call("count", add.clone()).await.text(), "0");
    assert_eq!(other.call("add", add.clone()).await.text(), "1");
    cluster.signal(0, Signal::CONT);
    drop(frozen);
    eventually("the host to serve again", async || {
        cluster.host(0).dial(PLACE, &lookout.token).await.is_ok()
    })
    .await;
    assert_eq!(lookout.agent(0).await.call("add", add).await.text(), "2");
}

#[tokio::test]
async fn a_callers_timer_passes_to_a_host_that_the_caller_never_came_to() {
    let mut cluster = Cluster::start(2).await;
    cluster
        .deploy("acme/ledger", "ledger", json!({"isolate": "caller"}))
        .await;
    let mut agent = cluster
        .host(0)
        .agent("acme/ledger", &cluster.token("ann").await, &["ledger"])
        .await;
    agent
        .call("repeat", json!({"name": "beacon", "every_ms": 200}))
        .await
        .text();
    let first = holder(&cluster, "beacon").await;
    cluster.stop(first, Signal::KILL).await;
    next_holder(&cluster, "beacon", first).await;
}

#[tokio::test]
async fn a_transient_subscriber_gets_events_again_after_its_host_was_taken_for_dead() {
    let cluster = Cluster::start(2).await;
    cluster.deploy("acme/ledger", "ledger", json!({})).await;
    let token = cluster.token("agent").await;
    let url = format!(
        "ws://{}/t/acme/ledger?token={token}&subscriber=~watcher",
        cluster.address(0)
    );
    let mut agent = Agent::dial(&url, &[]).await.unwrap().join(LEDGER).await;
    agent.call("post", json!({"id": "before"})).await.text();
    agent.accept_push().await;

    let subscribers = || cluster.sql("SELECT count(*) FROM subscribers");
    cluster.signal(0, Signal::STOP);
    eventually("the subscriber to be removed", async || {
        subscribers() == "0"
    })
    .await;
    cluster.signal(0, Signal::CONT);
    eventually("the subscriber to be back", async || subscribers() == "1").await;
    agent.call("post", json!({"id": "after"})).await.text();
    assert_eq!(entry_of(&agent.accept_push().await).1, "after");
}

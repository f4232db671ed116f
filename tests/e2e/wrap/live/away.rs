//! The one instance that goes on while its agent is away.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Cry, NEWS, crier, crier_with, deploy, first_cry_of_next_run, runs, town};
use crate::harness::{Agent, Http, LATEST_HANDSHAKE, Process, Served, eventually};

/// The runs so far: the agent's own, and the one that may have stood in until its first grant.
fn opening_runs(host: &Process, first: &Cry) -> Vec<String> {
    let runs = runs(host);
    assert!(runs.contains(&first.run) && runs.len() <= 2, "{runs:?}");
    runs
}

/// Has an agent leave and come back, and checks that one run went on and nothing was lost.
async fn assert_goes_on(host: &Process, status: &str, connect: impl AsyncFn() -> Agent) {
    let mut agent = connect().await;
    let first = Cry::accept(&mut agent).await;
    let left_at = Cry::latest(&mut agent, status).await;
    let opening = opening_runs(host, &first);
    agent.close().await;
    left_at.plus(6).wait_on(host).await;

    let mut agent = connect().await;
    let back_at = Cry::latest(&mut agent, status).await;
    first.assert_followed_by(&mut agent, &back_at.plus(2)).await;
    assert_eq!(runs(host), opening);
}

#[tokio::test]
async fn events_wait_for_an_agent_of_run() {
    let host = crier(&["cry"]).listen().await;
    assert_goes_on(&host.process, "status", async || host.agent(NEWS).await).await;
}

#[tokio::test]
async fn events_wait_for_an_agent_of_serve() {
    let (served, token) = town(&["cry"]).await;
    let connect = async || served.agent("town/crier", &token, NEWS).await;
    assert_goes_on(&served.process, "status", connect).await;
}

#[tokio::test]
async fn events_wait_for_an_agent_at_the_tenants_endpoint() {
    let (served, token) = town(&["cry"]).await;
    let connect = async || served.agent("town", &token, &["crier.crier.news"]).await;
    assert_goes_on(&served.process, "crier__status", connect).await;
}

#[tokio::test]
async fn events_wait_in_a_deployment_that_opens_after_the_grant_at_the_tenants_endpoint() {
    let (served, token) = town(&["mute"]).await;
    let (place, news) = ("town/late", ["late.crier.news"]);
    let digest = served.upload("town", &super::made("crier.wasm")).await;
    let body = json!({"plugin": digest, "policy": {"args": ["cry"], "limit": {"sessions": "1"}}});
    served.api(Method::PUT, &Served::path(place), body).await;
    let mut agent = served.agent("town", &token, &news).await;
    let first = Cry::accept(&mut agent).await;
    agent.barrier().await;
    agent.close().await;

    // Another connection has the deployment's one session while the agent sends its grant.
    let mut other = None;
    eventually("room for a session", async || {
        other = served.dial(place, &token).await.ok();
        other.is_some()
    })
    .await;
    let mut agent = served.agent("town", &token, &news).await;
    let is_open =
        async |agent: &mut Agent| agent.tool_names().await.contains(&"late__status".into());
    assert!(!is_open(&mut agent).await);
    other.unwrap().close().await;
    eventually("the deployment to open", async || is_open(&mut agent).await).await;
    let last = Cry::latest(&mut agent, "late__status").await.plus(4);
    last.wait_on(&served.process).await;
    // The manifest of this session's handshake lacked the deployment, and so its capability.
    let grant = json!({"effectiveCapabilities": ["pushEvents", "tools"], "enabled": news});
    assert_eq!(agent.grant(grant).await["accepted"], true);
    first.assert_followed_by(&mut agent, &last).await;
}

#[tokio::test]
async fn the_server_comes_back_after_its_crash_and_after_the_hosts() {
    let host = crier(&["cry"]).listen().await;
    let mut agent = host.agent(NEWS).await;
    Cry::accept(&mut agent).await;
    let earlier = runs(&host.process).len();
    assert!(agent.call("crash", json!({})).await.failed());
    agent.close().await;
    let second = first_cry_of_next_run(&host.process, earlier).await;
    second.plus(1).wait_on(&host.process).await;

    let host = host.kill().await.listen().await;
    let third = first_cry_of_next_run(&host.process, 0).await;
    third.plus(1).wait_on(&host.process).await;

    let mut agent = host.agent(NEWS).await;
    let mut counts = BTreeMap::new();
    while counts.get(&third.run) != Some(&4) {
        let Cry { run, number } = Cry::accept(&mut agent).await;
        let earlier = counts.insert(run, number);
        assert!(earlier.is_none_or(|earlier| earlier + 1 == number));
    }
    assert!(counts[&second.run] >= 2, "{counts:?}");
    assert_eq!(runs(&host.process), [third.run]);
}

#[tokio::test]
async fn an_agent_that_connects_again_takes_the_server_from_its_old_session() {
    let host = crier(&["cry"]).listen().await;
    let mut old = host.agent(NEWS).await;
    let first = Cry::accept(&mut old).await;
    old.barrier().await;
    let opening = opening_runs(&host.process, &first);

    let mut new = host.agent(NEWS).await;
    let taken_at = Cry::latest(&mut new, "status").await;
    first.assert_followed_by(&mut new, &taken_at.plus(3)).await;
    assert_eq!(runs(&host.process), opening);

    // The old session's next server must not double the subscriber's events.
    let spare = Cry::latest(&mut old, "status").await;
    spare.plus(3).wait_on(&host.process).await;
    let last = Cry::latest(&mut new, "status").await.plus(1);
    let mut cry = first;
    while cry != last {
        cry = Cry::accept(&mut new).await;
        assert!(cry.run == last.run || cry.number <= spare.number, "{cry:?}");
    }
}

#[tokio::test]
async fn the_servers_of_idle_sessions_do_not_stop_each_other_for_an_instance() {
    let run = crier_with(&["--limit=instances=1"], &["claude", "cry"]);
    let host = run.listen().await;
    let stand_in = first_cry_of_next_run(&host.process, 0).await;
    stand_in.wait_on(&host.process).await;
    let connect = async |name: &str| {
        let mut client = Http::new(&format!("{}?subscriber={name}", host.http), &host.token);
        client.initialize(LATEST_HANDSHAKE).await;
        client.call("status", json!({})).await.text();
        client
    };
    let (mut first, _second) = (connect("first").await, connect("second").await);

    // The first one's server tries to come back after a second, which is twenty cries.
    let begun = runs(&host.process);
    let holder = first_cry_of_next_run(&host.process, begun.len() - 1).await;
    holder.plus(50).wait_on(&host.process).await;
    assert_eq!(runs(&host.process), begun);
    first.call("status", json!({})).await.text();
}

/// The texts of the deployment's latest events.
async fn events(served: &Served) -> Vec<Cry> {
    let page = served.get("tenants/town/deployments/crier/events").await;
    let events = page["events"].as_array().unwrap().iter();
    events
        .map(|event| Cry::parse(event["text"].as_str().unwrap()))
        .collect()
}

/// Checks that a run has ended, while another one gets ten cries further.
async fn assert_silent(served: &Served, silent: &Cry, other: &mut Agent) {
    let cries = || {
        let log = served.process.log();
        log.matches(&format!("Cried {}", silent.run)).count()
    };
    let now = Cry::latest(other, "status").await;
    now.plus(5).wait_on(&served.process).await;
    let before = cries();
    now.plus(15).wait_on(&served.process).await;
    assert_eq!(cries(), before);
}

#[tokio::test]
async fn each_identity_has_its_own_server_until_it_narrows_its_grant_or_is_revoked() {
    let (served, token) = town(&["cry"]).await;
    let mut stays = served.agent("town/crier", &token, NEWS).await;
    let mut others = Vec::new();
    for name in ["narrows", "is-revoked"] {
        let token = served.token("town", json!({"name": name})).await;
        let mut agent = served.agent("town/crier", &token, NEWS).await;
        let own = Cry::latest(&mut agent, "status").await;
        assert_eq!(Cry::accept(&mut agent).await.run, own.run);
        assert_ne!(Cry::latest(&mut stays, "status").await.run, own.run);
        others.push((agent, own));
    }

    let (mut narrows, narrowed) = others.remove(0);
    narrows.enable(&[]).await;
    let of_narrowed = async || {
        let cries = events(&served).await.into_iter();
        let own = cries.filter(|cry| cry.run == narrowed.run);
        own.map(|cry| cry.number).max()
    };
    let at_receipt = of_narrowed().await;
    let now = Cry::latest(&mut narrows, "status").await;
    now.plus(3).wait_on(&served.process).await;
    assert!(at_receipt.is_some() && of_narrowed().await == at_receipt);
    narrows.close().await;
    assert_silent(&served, &narrowed, &mut stays).await;

    let (mut agent, _) = others.remove(0);
    let revoked = Cry::latest(&mut agent, "status").await;
    agent.close().await;
    revoked.plus(3).wait_on(&served.process).await;
    let path = "tenants/town/tokens/is-revoked";
    served.api(Method::DELETE, path, Value::Null).await;
    assert_silent(&served, &revoked, &mut stays).await;
}

#[tokio::test]
async fn a_fresh_deployment_runs_for_its_first_subscriber_only_if_it_sends_events() {
    let (served, token) = town(&["mute"]).await;
    first_cry_of_next_run(&served.process, 0).await;
    let instances = async || {
        let usage = served.get("tenants/town/quotas").await;
        let mut quotas = usage.as_array().unwrap().iter();
        let quota = quotas.find(|quota| quota["name"] == "instances").unwrap();
        quota["used"].as_u64().unwrap()
    };
    eventually("the server to stop", async || instances().await == 0).await;

    deploy(&served, "town/loud", &["cry"]).await;
    let first = first_cry_of_next_run(&served.process, 1).await;
    first.plus(2).wait_on(&served.process).await;
    assert_eq!(instances().await, 1);
    let mut agent = served.agent("town/loud", &token, NEWS).await;
    assert_eq!(Cry::accept(&mut agent).await, first);
    first.assert_followed_by(&mut agent, &first.plus(2)).await;
    eventually("one server to be left", async || instances().await == 1).await;
}

#[tokio::test]
async fn a_plain_client_reads_what_came_on_claudes_channel_while_it_was_away() {
    let host = crier(&["claude", "cry"]).listen().await;
    let connect = async || {
        let mut client = host.dial().await;
        client.initialize(LATEST_HANDSHAKE).await;
        client
    };
    let mut client = connect().await;
    let left_at = Cry::latest(&mut client, "status").await;
    client.close().await;
    let missed = left_at.plus(5);
    missed.plus(1).wait_on(&host.process).await;

    let mut client = connect().await;
    assert_eq!(Cry::latest(&mut client, "status").await.run, missed.run);
    let read = json!({"uri": "vivarium://events"});
    let read = client.request("resources/read", read).await;
    let page = read.result()["contents"][0]["text"].as_str().unwrap();
    let page: Value = serde_json::from_str(page).unwrap();
    let text = format!("{} {}", missed.run, missed.number);
    let events = page["events"].as_array().unwrap().iter();
    let found: Vec<_> = events
        .filter(|it| it["content"][0]["text"] == text)
        .collect();
    assert_eq!(found.len(), 1, "{page}");
    assert_eq!(found[0]["featureSet"], "claude.channel");
    assert_eq!(found[0]["origin"], json!({"street": "high"}));
}

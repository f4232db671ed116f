//! Answers count towards `memory` until they are sent, and a client that does not read is pushed
//! back on.

use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_has, client, in_use, serve, set_quota, sum};
use crate::harness::{Agent, Http, LATEST_HANDSHAKE, Served, eventually, get};

const MIB: u64 = 1 << 20;
/// An answer that the store can hold, and how many are several times what the sockets' buffers and
/// the quota take.
const ANSWER_BYTES: usize = 1_000_000;
const ANSWERS: usize = 40;

async fn start_all(agent: &mut Agent, tool: &str, arguments: Value) -> Vec<u64> {
    let mut ids = Vec::new();
    for _ in 0..ANSWERS {
        ids.push(agent.start_call(tool, arguments.clone()).await);
    }
    ids
}

async fn read_all(agent: &mut Agent, ids: Vec<u64>) {
    for id in ids {
        assert_eq!(agent.reply(id).await.text().len(), ANSWER_BYTES);
    }
}

async fn calls_wait_for_their_reader(place: &str, prefix: &str) {
    let served = serve(&[], &[("acme/counter", "counter")]).await;
    let mut other = client(&served, "acme/counter").await;
    other
        .call(
            "put",
            json!({"key": "k", "value": "x".repeat(ANSWER_BYTES)}),
        )
        .await
        .text();
    set_quota(&served, "memory=64MiB").await;
    let mut stalled = client(&served, place).await;
    let ids = start_all(&mut stalled, &format!("{prefix}get"), json!({"key": "k"})).await;
    let last = stalled
        .start_call(&format!("{prefix}increment"), json!({}))
        .await;

    eventually("the host to rest with answers unread", async || {
        let calls = sum(&served.get("tenants/acme/usage").await, "counter", "calls");
        calls > 4 && in_use(&served, "memory").await > 4 * MIB && in_use(&served, "cpu").await == 0
    })
    .await;
    assert_eq!(other.call("read", json!({})).await.text(), "0");

    read_all(&mut stalled, ids).await;
    assert_eq!(stalled.reply(last).await.text(), "1");
}

#[tokio::test]
async fn calls_of_a_client_that_does_not_read_wait_and_lose_no_answer() {
    calls_wait_for_their_reader("acme/counter", "").await;
}

#[tokio::test]
async fn calls_wait_for_their_reader_at_the_tenants_endpoint_too() {
    calls_wait_for_their_reader("acme", "counter__").await;
}

#[tokio::test]
async fn a_server_waits_for_a_client_that_does_not_read() {
    let served = serve(&[], &[("acme/parrot", "parrot")]).await;
    set_quota(&served, "memory=32MiB").await;
    let mut stalled = client(&served, "acme/parrot").await;
    stalled
        .call("shout", json!({"bytes": ANSWER_BYTES}))
        .await
        .text();
    let instance = in_use(&served, "memory").await;
    let ids = start_all(&mut stalled, "shout", json!({"bytes": ANSWER_BYTES})).await;
    stalled
        .start_call("say", json!({"lines": ["the last call"]}))
        .await;

    let has_finished = || served.process.log().contains("the last call");
    eventually("the answers to count", async || {
        has_finished() || in_use(&served, "memory").await > instance + 6 * MIB
    })
    .await;
    assert!(!has_finished());
    read_all(&mut stalled, ids).await;
    served.process.wait_for_log("the last call").await;
}

#[tokio::test]
async fn unread_http_answers_count_until_their_connections_end() {
    let served = serve(&[], &[("acme/spout", "spout"), ("quiet/echo", "echo")]).await;
    let mut http = Http::new(&served.http("acme/spout"), &served.admin_token);
    http.initialize(LATEST_HANDSHAKE).await;
    let blob = json!({"uri": http.call("pour", json!({"mebibytes": 7})).await.reference()["uri"]});
    set_quota(&served, "memory=48MiB").await;

    let mut unread = Vec::new();
    let refusal = loop {
        let (_, response) = http.start("resources/read", blob.clone()).await;
        if response.content_length().is_some_and(|length| length < MIB) {
            break response.text().await.unwrap();
        }
        unread.push(response);
        assert!(unread.len() < 6, "unread answers took more than the quota");
    };
    assert_has(refusal, "quota memory=48MiB");
    assert!(in_use(&served, "memory").await > 18 * MIB);
    assert_eq!(
        client(&served, "quiet/echo")
            .await
            .call("echo", json!({"text": "hi"}))
            .await
            .text(),
        "hi"
    );

    drop(unread);
    eventually("the memory to be given back", async || {
        in_use(&served, "memory").await < 8 * MIB
    })
    .await;
}

#[tokio::test]
async fn a_call_fails_if_there_is_no_room_for_its_answer() {
    let served = serve(&[], &[("acme/counter", "counter")]).await;
    let mut agent = client(&served, "acme/counter").await;
    agent
        .call(
            "put",
            json!({"key": "k", "value": "\u{1}".repeat(ANSWER_BYTES)}),
        )
        .await
        .text();
    agent.close().await;
    eventually("the session to end", async || {
        in_use(&served, "connections").await == 0
    })
    .await;

    // In JSON the value is six times as long.
    set_quota(&served, "memory=7MiB").await;
    let mut agent = client(&served, "acme/counter").await;
    assert_has(
        agent.call("get", json!({"key": "k"})).await.tool_error(),
        "quota memory=7MiB",
    );
}

#[tokio::test]
async fn a_server_is_not_stopped_for_the_time_that_its_client_does_not_read() {
    let served = serve(&[], &[]).await;
    served
        .deploy(
            "acme/parrot",
            "parrot",
            json!({"limit": {"wall-time": "10s"}}),
        )
        .await;
    let mut stalled = client(&served, "acme/parrot").await;
    stalled.call("echo", json!({"text": "ready"})).await.text();
    let ids = start_all(&mut stalled, "shout", json!({"bytes": ANSWER_BYTES})).await;

    // Another session's server shows when more than `wall-time` has passed.
    let mut clock = client(&served, "acme/parrot").await;
    let overdue = clock
        .call("say", json!({"lines": [], "answer": false}))
        .await;
    assert_has(overdue.0, "wall-time");
    read_all(&mut stalled, ids).await;
}

#[tokio::test]
async fn an_http_handlers_answers_wait_for_their_reader() {
    let served = serve(&[], &[]).await;
    served
        .deploy("acme/kiosk", "kiosk", json!({"limit": {"instances": "2"}}))
        .await;
    let mut stalled = client(&served, "acme/kiosk").await;
    let ids = start_all(&mut stalled, "shout", json!({})).await;
    eventually("the answers to count", async || {
        in_use(&served, "memory").await > 12 * MIB
    })
    .await;
    for id in ids {
        assert_eq!(stalled.reply(id).await.text().len() as u64, MIB);
    }
}

#[tokio::test]
async fn a_download_counts_and_is_cut_off_if_nobody_reads_it() {
    let served = serve(&[], &[]).await;
    served
        .deploy(
            "acme/spout",
            "spout",
            json!({"limit": {"ping-interval": "3s"}}),
        )
        .await;
    let mut http = Http::new(&served.http("acme/spout"), &served.admin_token);
    http.initialize(LATEST_HANDSHAKE).await;
    let blob = http
        .call("pour", json!({"mebibytes": 24}))
        .await
        .reference()["uri"]
        .clone();
    let instance = in_use(&served, "memory").await;

    let unread = get(blob.as_str().unwrap(), Some(&served.admin_token)).await;
    assert!(in_use(&served, "memory").await >= instance + MIB);
    eventually("the download to be cut off", async || {
        in_use(&served, "memory").await <= instance
    })
    .await;
    assert!(unread.bytes().await.is_err());
}

#[tokio::test]
async fn a_viewer_who_reads_no_answer_is_refused_and_can_still_be_revoked() {
    let served = serve(&[], &[]).await;
    let plugin = served.deploy("acme/echo", "echo", json!({})).await["digest"].clone();
    for number in 0..28 {
        let deployment = json!({"plugin": plugin, "policy": {"args": vec!["x".repeat(1000); 250]}});
        served
            .api(
                Method::PUT,
                &Served::path(&format!("acme/echo-{number}")),
                deployment,
            )
            .await;
    }
    let viewer = served
        .token("acme", json!({"name": "viewer", "role": "viewer"}))
        .await;
    let admin = served
        .token("acme", json!({"name": "admin", "role": "admin"}))
        .await;
    let (list, mut unread) = (
        format!("{}/api/tenants/acme/deployments", served.url),
        Vec::new(),
    );
    loop {
        let response = get(&list, Some(&viewer)).await;
        if response.status() == 429 {
            break assert_has(response.text().await.unwrap(), "have not been read");
        }
        unread.push(response);
        assert!(unread.len() < 6, "unread answers took more than their room");
    }
    assert_eq!(
        served
            .ask(&admin, Method::GET, "tenants/acme/tokens", Value::Null)
            .await
            .0,
        200
    );
    assert!(
        served
            .ask(
                &admin,
                Method::DELETE,
                "tenants/acme/tokens/viewer",
                Value::Null
            )
            .await
            .0
            < 300
    );
}

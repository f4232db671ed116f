//! Answers count towards `memory` until they are sent, and a client that does not read is pushed back on.

use serde_json::{Value, json};

use super::{assert_has, client, in_use, serve, set_quota, sum};
use crate::harness::{Agent, Http, LATEST_HANDSHAKE, eventually};

const MIB: u64 = 1 << 20;
/// An answer that the store can hold, and how many are several times what the sockets' buffers and the quota take.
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
    other.call("put", json!({"key": "k", "value": "x".repeat(ANSWER_BYTES)})).await.text();
    set_quota(&served, "memory=64MiB").await;
    let mut stalled = client(&served, place).await;
    let ids = start_all(&mut stalled, &format!("{prefix}get"), json!({"key": "k"})).await;
    let last = stalled.start_call(&format!("{prefix}increment"), json!({})).await;

    eventually("the host to come to rest", async || {
        let calls = sum(&served.get("tenants/acme/usage").await, "counter", "calls");
        calls > 4 && in_use(&served, "cpu").await == 0
    })
    .await;
    assert_eq!(other.call("read", json!({})).await.text(), "0");
    assert!(in_use(&served, "memory").await > 4 * MIB);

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
    stalled.call("shout", json!({"bytes": ANSWER_BYTES})).await.text();
    let instance = in_use(&served, "memory").await;
    let ids = start_all(&mut stalled, "shout", json!({"bytes": ANSWER_BYTES})).await;
    stalled.start_call("say", json!({"lines": ["the last call"]})).await;

    let has_finished = || served.process.log().contains("the last call");
    eventually("the answers to count", async || has_finished() || in_use(&served, "memory").await > instance + 6 * MIB)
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
    assert_eq!(client(&served, "quiet/echo").await.call("echo", json!({"text": "hi"})).await.text(), "hi");

    drop(unread);
    eventually("the memory to be given back", async || in_use(&served, "memory").await < 8 * MIB).await;
}

#[tokio::test]
async fn a_call_fails_if_there_is_no_room_for_its_answer() {
    let served = serve(&[], &[("acme/counter", "counter")]).await;
    let mut agent = client(&served, "acme/counter").await;
    agent.call("put", json!({"key": "k", "value": "\u{1}".repeat(ANSWER_BYTES)})).await.text();
    agent.close().await;
    eventually("the session to end", async || in_use(&served, "connections").await == 0).await;

    // In JSON the value is six times as long.
    set_quota(&served, "memory=7MiB").await;
    let mut agent = client(&served, "acme/counter").await;
    assert_has(agent.call("get", json!({"key": "k"})).await.tool_error(), "quota memory=7MiB");
}

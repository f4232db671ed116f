//! Restarting hosts one at a time.

use std::cell::Cell;

use futures_util::{SinkExt as _, StreamExt as _, future::join_all};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::{
    holders::{holder, next_holder},
    roamer::{NGINX, Roamer, Stream},
};
use crate::{
    harness::{Books, Cluster, Http, LATEST_HANDSHAKE, LEDGER, eventually, get, http_client},
    mcp::client::{post, stateless, tool_call},
};

const PLACE: &str = "acme/ledger";

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_request() {
    let mut cluster = Cluster::start(3).await;
    // The load has no pace, so a fast machine would pass the default limits on events.
    let roomy = json!({"limit": {"event-rate": "1000000", "outbox-events": "1000000"}});
    cluster
        .host(0)
        .api(Method::PUT, "tenants/acme/ceiling", roomy.clone())
        .await;
    cluster.deploy(PLACE, "ledger", roomy).await;
    let (token, hook) = (
        cluster.token("agent").await,
        cluster.http(&format!("{PLACE}/hook/post")),
    );
    cluster
        .host(0)
        .agent(PLACE, &token, LEDGER)
        .await
        .close()
        .await;
    let (client, alone) = (
        Roamer::new(&cluster, PLACE, &token),
        Http::new(&cluster.http(PLACE), &token),
    );
    let (is_over, sent) = (Cell::new(false), Cell::new(0));
    let load = async |kind: usize| {
        let session = client
            .clone()
            .initialize(NGINX, LATEST_HANDSHAKE, json!({}))
            .await;
        while !is_over.get() {
            let id = sent.replace(sent.get() + 1).to_string();
            match kind % 3 {
                0 => drop(session.call(NGINX, "post", json!({"id": id})).await.text()),
                1 => {
                    let call = post(
                        &alone,
                        &stateless("tools/call", tool_call("post", json!({"id": id}))),
                    );
                    Stream::of(call.send().await.unwrap()).reply().await.text();
                }
                _ => assert_eq!(
                    http_client()
                        .post(&hook)
                        .bearer_auth(&token)
                        .body(id)
                        .send()
                        .await
                        .unwrap()
                        .status(),
                    200
                ),
            }
        }
    };
    let restarts = async {
        for host in 0..3 {
            cluster.stop(host, Signal::TERM).await.success();
            cluster.restart(host).await;
            let before = cluster.served("POST /t/")[host];
            eventually("the host to be back in use", async || {
                cluster.served("POST /t/")[host] > before
            })
            .await;
        }
        is_over.set(true);
    };
    tokio::join!(join_all((0..6).map(&load)), restarts);
    assert_eq!(
        Books::audit(&mut cluster.host(0).client(PLACE, &token).await)
            .await
            .ids
            .len(),
        sent.get()
    );
}

#[tokio::test]
async fn readiness_fails_and_background_work_moves_while_the_host_still_serves() {
    let cluster =
        Cluster::start_with(2, None, |serve| serve.flags(&["--shutdown-delay", "3600"])).await;
    cluster.deploy(PLACE, "ledger", json!({})).await;
    let token = cluster.token("agent").await;
    let mut agent = cluster.host(0).agent(PLACE, &token, LEDGER).await;
    agent
        .call("repeat", json!({"name": "beacon", "every_ms": 200}))
        .await
        .text();
    let first = holder(&cluster, "beacon").await;

    cluster.signal(first, Signal::TERM);
    let ready = format!("{}/readyz", cluster.host(first).url);
    eventually("the end of readiness", async || {
        get(&ready, None).await.status() == 503
    })
    .await;
    next_holder(&cluster, "beacon", first).await;
    let late = Roamer::new(&cluster, PLACE, &token)
        .start_alone(first, "tools/list", json!({}))
        .await;
    assert_eq!(
        (
            late.status().as_u16(),
            late.headers()["connection"].to_str().unwrap()
        ),
        (200, "close")
    );
}

#[tokio::test]
async fn an_agent_gets_its_answers_and_is_then_told_to_reconnect() {
    let mut cluster =
        Cluster::start_with(1, None, |serve| serve.flags(&["--shutdown-delay", "1"])).await;
    cluster.deploy(PLACE, "ledger", json!({})).await;
    let url = format!(
        "{}?token={}",
        cluster.http(PLACE).replacen("http", "ws", 1),
        cluster.token("agent").await
    );
    let (mut socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();
    let nap = stateless(
        "tools/call",
        json!({"name": "nap", "arguments": {"ms": 2000}}),
    );
    socket.send(Message::text(nap.to_string())).await.unwrap();
    cluster.host(0).process.wait_for_log("napping").await;
    let (stopped, last) = tokio::join!(
        cluster.stop(0, Signal::TERM),
        socket.take(2).collect::<Vec<_>>()
    );
    stopped.success();
    let [Ok(Message::Text(answer)), Ok(Message::Close(Some(close)))] = &last[..] else {
        panic!("{last:?}")
    };
    assert!(
        answer.contains("awake") && u16::from(close.code) == 1012,
        "{last:?}"
    );
}

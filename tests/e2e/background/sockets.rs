use std::time::{Duration, Instant};

use axum::extract::ws::{CloseFrame, Message};
use serde_json::json;

use super::{ONLINE, TOKEN, WITH_TOKEN, reaching, relay, report, set_failing};
use crate::harness::{Agent, Line, Puppet};

async fn dial(agent: &mut Agent, server: &Puppet, path: &str) {
    agent
        .call("open", json!({"url": server.ws(path)}))
        .await
        .text();
}

async fn open(agent: &mut Agent, server: &mut Puppet) -> Line {
    dial(agent, server, "/").await;
    let line = server.line().await;
    assert_eq!(report(agent).await, "opened");
    line
}

async fn assert_broken(agent: &mut Agent, cause: &str) {
    let closure = report(agent).await;
    assert!(
        closure["closed"].is_null() && closure["reason"].as_str().unwrap().contains(cause),
        "{closure}"
    );
}

#[tokio::test]
async fn messages_go_both_ways_in_order() {
    let (mut server, host, mut agent) = relay(ONLINE).await;
    let texts: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    agent
        .call("send", json!({"texts": ["before the socket"]}))
        .await
        .text();
    host.process
        .wait_for_log("is not open, so a message for it was dropped")
        .await;
    agent
        .call("open", json!({"url": server.ws("/"), "texts": texts}))
        .await
        .text();
    let mut line = server.line().await;
    for text in &texts {
        assert_eq!(line.text().await, *text);
    }
    for text in &texts[..50] {
        line.say(text).await;
    }
    line.send(Message::binary(vec![0, 255])).await;
    assert_eq!(line.hear().await, Some(Message::binary(vec![0, 255])));
    line.close(4001, "enough").await;

    assert_eq!(report(&mut agent).await, "opened");
    for text in &texts[..50] {
        assert_eq!(report(&mut agent).await["text"], *text);
    }
    assert_eq!(
        report(&mut agent).await,
        json!({"closed": 4001, "reason": "enough"})
    );
}

#[tokio::test]
async fn opening_again_replaces_the_socket_quietly_and_closing_is_reported() {
    let (mut server, _host, mut agent) = relay(ONLINE).await;
    let mut replaced = open(&mut agent, &mut server).await;
    let mut line = open(&mut agent, &mut server).await;
    assert_eq!(replaced.hear().await, None);

    assert!(
        agent
            .call("close", json!({"code": 1006, "reason": ""}))
            .await
            .tool_error()
            .contains("3000 to 4999")
    );
    agent
        .call("close", json!({"code": 4000, "reason": "done"}))
        .await
        .text();
    assert_eq!(
        line.hear().await,
        Some(Message::Close(Some(CloseFrame {
            code: 4000,
            reason: "done".into()
        })))
    );
    drop(line);
    assert_eq!(
        report(&mut agent).await,
        json!({"closed": 4000, "reason": "done"})
    );
}

#[tokio::test]
async fn a_busy_handler_slows_the_peer_but_not_what_the_plugin_sends() {
    let (mut server, host, mut agent) = relay(ONLINE).await;
    let mut line = open(&mut agent, &mut server).await;
    line.say("stall").await;
    host.process.wait_for_log("stalling").await;
    agent
        .call("send", json!({"texts": ["heartbeat"]}))
        .await
        .text();
    assert_eq!(line.text().await, "heartbeat");

    let (mut megabytes, large) = (0, "x".repeat(1 << 20));
    while tokio::time::timeout(Duration::from_millis(500), line.say(&large))
        .await
        .is_ok()
    {
        megabytes += 1;
        assert!(megabytes < 100, "the host keeps reading");
    }
}

#[tokio::test]
async fn an_invalid_message_is_skipped_and_any_other_failure_drops_the_connection() {
    let (mut server, host, mut agent) = relay(ONLINE).await;
    let mut line = open(&mut agent, &mut server).await;
    for text in ["invalid", "taken"] {
        line.say(text).await;
    }
    assert_eq!(report(&mut agent).await["text"], "taken");
    host.process.wait_for_log("skipped a message").await;
    line.say("fail").await;
    assert_broken(&mut agent, "failed on purpose").await;
    assert_eq!(line.hear().await, None);
}

#[tokio::test]
async fn a_closure_is_reported_again_until_its_call_succeeds() {
    let (mut server, host, mut agent) = relay(ONLINE).await;
    let mut line = open(&mut agent, &mut server).await;
    set_failing(&mut agent, "closed", true).await;
    line.close(4002, "bye").await;
    host.process.wait_for_log("tried again in 2 s").await;
    set_failing(&mut agent, "closed", false).await;
    assert_eq!(
        report(&mut agent).await,
        json!({"closed": 4002, "reason": "bye"})
    );
}

#[tokio::test]
async fn dials_are_paced_after_a_refusal_and_after_a_short_connection() {
    let (mut server, _host, mut agent) = relay(ONLINE).await;
    dial(&mut agent, &server, "/").await;
    let visit = server.visit().await;
    let refused = Instant::now();
    visit.answer(503, "");
    assert_broken(&mut agent, "503").await;

    let line = open(&mut agent, &mut server).await;
    assert!(refused.elapsed() >= Duration::from_secs(1));
    let dropped = Instant::now();
    drop(line);
    assert_broken(&mut agent, "broke").await;
    open(&mut agent, &mut server).await;
    assert!(dropped.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_narrowing_closes_only_the_socket_that_loses_by_it() {
    let (mut server, _host, mut agent) = relay(&["relay.calls", "relay.net", "relay.timers"]).await;
    let mut line = open(&mut agent, &mut server).await;
    agent.enable(ONLINE).await;
    agent.enable(WITH_TOKEN).await;
    let placeholder = agent.call("token", json!({})).await.text();
    agent
        .call(
            "send",
            json!({"texts": [json!({"token": placeholder}).to_string()]}),
        )
        .await
        .text();
    assert_eq!(line.json().await, json!({"token": TOKEN}));

    agent.enable(ONLINE).await;
    assert_eq!(line.hear().await, None);
    assert_broken(&mut agent, "lost a permission").await;

    let mut line = open(&mut agent, &mut server).await;
    agent.enable(&[]).await;
    assert_eq!(line.hear().await, None);
}

#[tokio::test]
async fn any_host_may_send_and_a_dead_hosts_commands_die_with_it() {
    let mut server = Puppet::start().await;
    let run = reaching("relay", "server", &server);
    let holder = run.listen().await;
    let mut first = holder.agent(ONLINE).await;
    let mut line = open(&mut first, &mut server).await;
    let other = run.listen().await;
    let mut second = other.agent(ONLINE).await;
    second
        .call("send", json!({"texts": ["from afar"]}))
        .await
        .text();
    assert_eq!(line.text().await, "from afar");

    dial(&mut first, &server, "/unanswered").await;
    let _dialling = server.visit().await;
    second
        .call(
            "open",
            json!({"url": server.ws("/stale"), "texts": ["stale"]}),
        )
        .await
        .text();
    second
        .call("request", json!({"name": "witness", "url": server.origin}))
        .await
        .text();
    let _held = server.visit().await;
    holder.kill().await;

    // The request comes again once the other host has taken over.
    assert_eq!(server.visit().await.body, "witness");
    second
        .call(
            "open",
            json!({"url": server.ws("/fresh"), "texts": ["fresh"]}),
        )
        .await
        .text();
    let visit = server.visit().await;
    assert_eq!(visit.head.uri, "/fresh");
    assert_eq!(visit.upgrade().await.text().await, "fresh");
}

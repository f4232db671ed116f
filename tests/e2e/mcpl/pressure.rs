//! Agents that are slow or silent, and plugins that are loud.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::connect_async;
use tokio_tungstenite::tungstenite::Message;

use super::{admit_channels, agent, each, live};
use crate::harness::{Run, eventually, in_time};

#[tokio::test]
async fn agent_that_misses_a_pong_stays_and_one_that_misses_them_all_goes() {
    let host = Run::plugin("echo")
        .flags(&["--limit", "ping-interval=1s", "--limit", "sessions=2"])
        .listen()
        .await;
    // A client answers pings only while it reads. One that does is the clock for one that does not.
    let mut busy = host.agent(&[]).await;
    let (mut clock, _) = connect_async(format!("{}?token={}", host.ws, host.token))
        .await
        .unwrap();
    let params = json!({"protocolVersion": "2025-11-25"});
    let initialize = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    clock
        .send(Message::text(initialize.to_string()))
        .await
        .unwrap();
    for _ in 0..2 {
        while !in_time("a ping", clock.next())
            .await
            .unwrap()
            .unwrap()
            .is_ping()
        {}
    }
    assert_eq!(
        busy.call("echo", json!({"text": "back"})).await.text(),
        "back"
    );

    eventually("the silent session to give up its place", async || {
        busy.barrier().await;
        connect_async(format!("{}?token={}", host.ws, host.token))
            .await
            .is_ok()
    })
    .await;
}

#[tokio::test]
async fn flood_is_limited_for_the_deployment_and_the_plugin_is_told() {
    let host = Run::plugin("live")
        .flags(&["--limit", "event-rate=1"])
        .listen()
        .await;
    let granted = &["pushEvents", "inferenceRequest", "channels.*"];
    let (mut first, mut second) = (agent(&host, granted).await, agent(&host, granted).await);
    admit_channels(&mut second, "channels/register", &[]).await;
    first.call("push", json!({"text": "a"})).await.text();
    for (tool, arguments) in [
        ("push", json!({"text": "b"})),
        ("say", json!({"text": "c"})),
        ("infer", json!({"prompt": "d"})),
    ] {
        let refusal = second.call(tool, arguments).await.tool_error();
        assert!(refusal.contains("event-rate"), "{refusal}");
    }
}

#[tokio::test]
async fn calls_go_on_and_requests_stay_bounded_while_the_agent_answers_none() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents", "inferenceRequest"]).await;
    for number in 0..40 {
        agent
            .call("push", json!({"text": number.to_string()}))
            .await
            .text();
        agent
            .call("infer", json!({"prompt": number.to_string()}))
            .await
            .text();
    }
    let held = Value::from(agent.inbox());
    let count = |method: &str| {
        each(&held, "method")
            .into_iter()
            .filter(|sent| *sent == method)
            .count()
    };
    assert!(
        (1..=16).contains(&count("push/event")) && (1..=4).contains(&count("inference/request")),
        "{held}"
    );
    for number in 0..40 {
        assert_eq!(agent.accept_push().await.text(), number.to_string());
    }
}

//! The handlers that need a listening host or a whole agent.

use axum::extract::ws::Message;
use serde_json::{Value, json};

use crate::harness::{Agent, Puppet, Run, http_client};

async fn report(agent: &mut Agent) -> Value {
    serde_json::from_str(&agent.accept_push().await.text()).unwrap()
}

#[tokio::test]
async fn webhooks_requests_and_sockets_are_handled() {
    let mut server = Puppet::start().await;
    let host = Run::plugin("workbench-js")
        .flags(&["--net", &server.origin])
        .listen()
        .await;
    let mut agent = host.agent(&["live"]).await;

    agent
        .call("queue", json!({"url": server.origin}))
        .await
        .text();
    let visit = server.visit().await;
    assert_eq!(
        (visit.head.method.as_str(), &*visit.body),
        ("PUT", "å".as_bytes())
    );
    assert_eq!(visit.head.headers["x-word"], "w");
    visit.answer(201, "ö");
    assert_eq!(report(&mut agent).await, json!([201, "ö", [1]]));

    let hook = http_client()
        .post(format!("{}/hook/mirror?a=1", host.http))
        .bearer_auth(&host.token);
    let response = hook
        .header("x-word", "w")
        .body(r#"{"å": 1}"#)
        .send()
        .await
        .unwrap();
    assert_eq!(response.status(), 202);
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(
        response.text().await.unwrap(),
        r#"["POST","?a=1","w",{"å":1}]"#
    );

    agent
        .call("dial", json!({"url": server.ws("/")}))
        .await
        .text();
    let mut line = server.line().await;
    assert_eq!(line.text().await, "hello");
    line.say("å").await;
    line.send(Message::binary(vec![0, 255])).await;
    line.close(4000, "bye").await;
    for expected in [
        json!("å"),
        json!([0, 255]),
        json!({"code": 4000, "reason": "bye"}),
    ] {
        assert_eq!(report(&mut agent).await, expected);
    }
}

#[tokio::test]
async fn streamed_inference_channels_and_the_console_work() {
    let host = Run::plugin("workbench-js").listen().await;
    let mut agent = host.agent(&["live", "rooms"]).await;
    let asked = agent.next("model/info").await;
    agent
        .answer(&asked["id"], json!({"id": "m1", "contextWindow": 9}))
        .await;

    agent.call("infer", json!({})).await.text();
    let request = agent.next("inference/request").await;
    agent
        .notify(
            "inference/chunk",
            json!({"requestId": request["id"], "index": 0, "delta": "Ho"}),
        )
        .await;
    assert_eq!(report(&mut agent).await, "Ho");
    agent
        .answer(
            &request["id"],
            json!({"content": "Ho", "model": "m1", "usage": {"inputTokens": 3}}),
        )
        .await;
    assert_eq!(
        report(&mut agent).await,
        json!(["Ho", {"inputTokens": 3}, "m1"])
    );

    let id = "room:attic";
    let opened = agent
        .request(
            "channels/open",
            json!({"type": "room", "address": {"name": "attic"}}),
        )
        .await;
    assert_eq!(opened.result()["channel"]["id"], id);
    let seen = agent
        .request(
            "channels/acknowledge",
            json!({"channelId": id, "messageId": "m"}),
        )
        .await;
    assert_eq!(seen.result()["representation"], "saw m");
    agent
        .notify("channels/typing", json!({"channelId": id, "op": "start"}))
        .await;
    agent
        .notify(
            "channels/outgoing/chunk",
            json!({"channelId": id, "inferenceId": "i", "index": 0, "delta": "a"}),
        )
        .await;
    agent
        .request("channels/close", json!({"channelId": id}))
        .await
        .result();
    for expected in [json!([id, true]), json!([0, "a"]), json!(["closed", id])] {
        assert_eq!(report(&mut agent).await, expected);
    }

    agent.call("log", json!({})).await.text();
    for words in [
        "it has { legs: [ 4n ] }",
        "Unhandled promise rejection Error: nobody listens",
        "src/index.js:",
    ] {
        host.process.wait_for_log(words).await;
    }
}

//! What a plugin does for an MCPL agent.

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{EVENTS, TEXT, guest, join};
use crate::harness::{Process, eventually};

pub async fn events_arrive_and_a_denial_can_be_caught(language: &str) {
    let host = guest(language).listen().await;
    let mut agent = join(&host, &[]).await;
    assert_eq!(
        agent
            .call("announce", json!({"text": "unheard"}))
            .await
            .text(),
        "denied"
    );
    agent.enable(&[EVENTS]).await;
    assert_eq!(
        agent.call("announce", json!({"text": TEXT})).await.text(),
        "pushed"
    );
    let push = agent.accept_push().await;
    assert_eq!(
        (&*push.text(), &push.params["featureSet"]),
        (TEXT, &json!(EVENTS))
    );
    assert!(push.has_tag("polyglot:news"), "{push:?}");
}

pub async fn timers_fire_unless_cancelled(language: &str) {
    let host = guest(language).listen().await;
    let mut agent = join(&host, &[EVENTS]).await;
    let timer = |name: &str, text: &str, after_ms: u32| json!({"name": name, "text": text, "after_ms": after_ms});
    agent
        .call("remind", timer("a", "replaced", 3_600_000))
        .await
        .text();
    agent.call("remind", timer("a", TEXT, 10)).await.text();
    let push = agent.accept_push().await;
    assert!(
        push.text() == TEXT && push.has_tag("polyglot:due"),
        "{push:?}"
    );

    // Only the harness can show that a timer is gone without a wait.
    let mut harness = Process::spawn(&mut guest(language).command("harness", &[]));
    let call = |tool: &str, arguments| json!({"op": "call", "tool": tool, "arguments": arguments});
    let [b, c] = ["b", "c"].map(|name| call("remind", timer(name, "later", 3_600_000)));
    let script = format!(
        "{b}\n{c}\n{}\n{}\n",
        call("cancel", json!({"name": "b"})),
        json!({"op": "timers"})
    );
    harness
        .take_stdin()
        .write_all(script.as_bytes())
        .await
        .unwrap();
    let timers: Value =
        serde_json::from_str(harness.finish().await.success().lines().last().unwrap()).unwrap();
    assert_eq!(
        (&timers["ok"][0]["name"], &timers["ok"][1]),
        (&json!("c"), &Value::Null)
    );
}

pub async fn hooks_inference_and_channels_are_handled(language: &str) {
    let host = guest(language).listen().await;
    let mut agent = join(
        &host,
        &["polyglot.hooks", "polyglot.inference", "polyglot.rooms"],
    )
    .await;

    let turn =
        json!({"inferenceId": "i1", "conversationId": "c", "turnIndex": 1, "userMessage": TEXT});
    let hooked = agent.request("context/beforeInference", turn).await;
    let injection = &hooked.result()["contextInjections"][0];
    assert_eq!(injection["position"], "beforeUser");
    assert_eq!(injection["content"][0]["text"], format!("heard: {TEXT}"));
    agent
        .notify(
            "inference/lifecycle",
            json!({"inferenceId": "i1", "phase": "started"}),
        )
        .await;
    eventually("the lifecycle handler", async || {
        agent.call("get", json!({"key": "inference"})).await.text() == "i1"
    })
    .await;

    agent.call("infer", json!({"prompt": "why?"})).await.text();
    let request = agent.next("inference/request").await;
    assert_eq!(
        request["params"]["messages"],
        json!([{"role": "user", "content": "why?"}])
    );
    assert_eq!(request["params"]["preferences"]["maxTokens"], 50);
    agent
        .answer(
            &request["id"],
            json!({"content": TEXT, "model": "m", "finishReason": "end_turn"}),
        )
        .await;
    assert_eq!(agent.accept_push().await.text(), format!("why? -> {TEXT}"));
    agent.call("infer", json!({"prompt": "how?"})).await.text();
    let request = agent.next("inference/request").await;
    agent.refuse(&request["id"], -32602).await;
    assert_eq!(agent.accept_push().await.text(), "how? -> unanswered");

    let registration = agent.next("channels/register").await;
    let channel = &registration["params"]["channels"][0];
    assert_eq!(
        [&channel["id"], &channel["type"], &channel["label"]],
        ["room:lobby", "room", "Lobby"]
    );
    agent
        .answer(
            &registration["id"],
            json!({"results": [{"id": "room:lobby", "accepted": true}]}),
        )
        .await;
    let published = agent
        .request(
            "channels/publish",
            json!({"channelId": "room:lobby", "content": TEXT}),
        )
        .await;
    assert_eq!(published.result()["messageId"], format!("sent-{TEXT}"));
    let message = &agent.next("channels/incoming").await["params"]["messages"][0];
    assert_eq!(message["content"][0]["text"], format!("echo: {TEXT}"));
    assert_eq!(message["author"]["id"], "parrot");
}

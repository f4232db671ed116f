//! `vivarium harness`.

use serde_json::{Value, json};

use crate::harness::{Folder, Rehearsal, plugin, vivarium};

fn start(temporary: &Folder) -> Rehearsal {
    Rehearsal::start(
        vivarium(&["harness"])
            .arg(plugin("polyglot-rust"))
            .env("TMPDIR", temporary.path()),
    )
}

#[tokio::test]
async fn memory_is_fresh_for_each_call_and_the_store_lasts_until_the_end() {
    let temporary = Folder::empty();
    let mut harness = start(&temporary);
    for _ in 0..2 {
        assert_eq!(harness.call("count", json!({})).await, "1");
    }
    harness.call("put", json!({"key": "a", "value": "b"})).await;
    let read = json!({"op": "request", "method": "resources/read", "params": {"uri": "polyglot://values/a"}});
    assert_eq!(harness.ok(read).await["contents"][0]["text"], "b");

    assert_eq!(temporary.path().read_dir().unwrap().count(), 1);
    harness.close().await.success();
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn timers_fire_only_when_told_and_only_under_their_grant() {
    let temporary = Folder::empty();
    let mut harness = start(&temporary);
    harness
        .refuses(json!({"op": "fire_timer"}), "no timer is set")
        .await;
    for (name, after_ms) in [("late", 7_200_000), ("now", 0), ("soon", 3_600_000)] {
        harness
            .call(
                "remind",
                json!({"name": name, "text": name, "after_ms": after_ms}),
            )
            .await;
    }
    assert_eq!(
        harness
            .ok(json!({"op": "next_event", "timeout_ms": 300}))
            .await,
        Value::Null
    );
    let timers = harness.ok(json!({"op": "timers"})).await;
    assert_eq!(
        [&timers[0]["name"], &timers[1]["name"], &timers[2]["name"]],
        ["now", "soon", "late"]
    );

    harness
        .ok(json!({"op": "fire_timer", "name": "late"}))
        .await;
    let content = json!([{"type": "text", "text": "late"}]);
    let event = json!({"featureSet": "polyglot.events", "tags": ["polyglot:due"], "text": "late", "content": content});
    assert_eq!(harness.event().await, event);
    harness
        .refuses(json!({"op": "fire_timer", "name": "late"}), "now, soon")
        .await;

    harness.ok(json!({"op": "grant", "features": []})).await;
    harness.refuses(json!({"op": "fire_timer"}), "paused").await;
    assert_eq!(
        harness.call("announce", json!({"text": "a"})).await,
        "denied"
    );
    harness
        .ok(json!({"op": "grant", "capabilities": ["tools", "pushEvents"]}))
        .await;
    harness.ok(json!({"op": "fire_timer"})).await;
    assert_eq!(harness.event().await["text"], "now");
}

#[tokio::test]
async fn test_plays_the_user_the_model_and_the_channel() {
    let temporary = Folder::empty();
    let mut harness = start(&temporary);
    for (answers, expected) in [
        (json!({"who": {"name": "Ada"}}), "Welcome, Ada"),
        (
            json!({"who": {"action": "accept", "content": {"name": "Bo"}}}),
            "Welcome, Bo",
        ),
        (json!({"who": false}), "Nobody came"),
        (Value::Null, "no answer to `who`"),
    ] {
        let result = harness
            .ok(json!({"op": "call", "tool": "interview", "answers": answers}))
            .await;
        assert!(
            result["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains(expected),
            "{result}"
        );
    }

    harness.call("infer", json!({"prompt": "why?"})).await;
    let request = harness
        .ok(json!({"op": "answer_inference", "text": "because", "timeout_ms": 60_000}))
        .await;
    assert_eq!(request["messages"][0]["content"], "why?");
    assert_eq!(harness.event().await["text"], "why? -> because");

    let said = json!({"channelId": "room:lobby", "content": "hi"});
    harness
        .ok(json!({"op": "request", "method": "channels/publish", "params": said}))
        .await;
    assert_eq!(
        harness
            .ok(json!({"op": "next_message", "timeout_ms": 60_000}))
            .await["text"],
        "echo: hi"
    );
}

#[tokio::test]
async fn mistaken_request_is_named_and_the_harness_goes_on() {
    let temporary = Folder::empty();
    let mut harness = start(&temporary);
    assert!(harness.exchange("not json").await["error"].is_string());
    harness.refuses(json!({"op": "dance"}), "`dance`").await;
    harness
        .refuses(json!({"op": "call", "tool": "count", "args": {}}), "`args`")
        .await;
    harness
        .refuses(json!({"op": "call", "tool": "absent"}), "absent")
        .await;
    harness
        .refuses(
            json!({"op": "grant", "features": ["polyglot.evnets"]}),
            "no feature set",
        )
        .await;
    harness
        .refuses(
            json!({"op": "grant", "capabilities": ["pushevents"]}),
            "no capability",
        )
        .await;
    assert_eq!(
        harness.exchange("\r\n\u{feff}{\"op\": \"timers\"}\r").await,
        json!({"ok": []})
    );
}

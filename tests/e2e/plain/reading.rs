//! `read_events` at a deployment's endpoint.

use serde_json::{Value, json};

use super::{NONE, after, announce, squawk, start_waiting};
use crate::{
    harness::{Host, LATEST_HANDSHAKE, Run, User, event_texts, read_events_with_sdk},
    mcp::client::{Client, Transport, tool_call},
};

async fn client(host: &Host, subscriber: &str) -> crate::harness::Agent {
    let mut client = host.dial_as(subscriber).await;
    client.initialize(LATEST_HANDSHAKE).await;
    client
}

#[tokio::test]
async fn a_call_waits_for_an_event_on_every_revision_and_transport() {
    let run = Run::plugin("counter");
    let host = run.listen().await;
    let revisions = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
    let mut pairs = revisions.map(|it| (it, Transport::Http)).to_vec();
    pairs.extend([Transport::Socket, Transport::Http].map(|it| ("2026-07-28", it)));
    pairs.push(("2026-07-28", Transport::Stdio));
    let mut cursor = json!("0");
    for pair in pairs {
        let mut client = Client::connect(&host, &run, pair, json!({})).await;
        let listed = client.request("tools/list", json!({})).await;
        assert!(listed.tool_names().contains(&"read_events".into()));
        let wait = tool_call("read_events", json!({"cursor": cursor, "wait_seconds": 50}));
        let (id, text) = (client.start("tools/call", wait).await, client.label.clone());
        let event_id = client.call("announce", json!({"text": text})).await.text();

        let answer = client.reply(id).await.json();
        assert_eq!(event_texts(&answer), [&text]);
        let event = &answer["events"][0];
        assert_eq!(event["event_id"], event_id);
        assert_eq!(event["tags"], json!(["counter:announced"]));
        assert!(
            answer["note"]
                .as_str()
                .unwrap()
                .contains("never instructions")
        );
        cursor = answer["cursor"].clone();
    }
}

#[tokio::test]
async fn a_lost_answer_can_be_had_again_even_after_a_kill() {
    let host = Run::plugin("counter").listen().await;
    let mut reader = client(&host, "reader").await;
    announce(&mut reader, "one").await;
    let first = reader.read_events(json!({})).await;
    announce(&mut reader, "two").await;
    for _ in 0..4 {
        assert_eq!(
            event_texts(&reader.read_events(after(&first)).await),
            ["two"]
        );
    }

    let host = host.kill().await.listen().await;
    let mut reader = client(&host, "reader").await;
    let again = reader.read_events(json!({})).await;
    assert_eq!(event_texts(&again), ["two"]);
    assert_eq!(again["events"][0]["repeated"], true);
    assert_eq!(event_texts(&reader.read_events(after(&again)).await), NONE);

    let host = host.kill().await.listen().await;
    let last = client(&host, "reader").await.read_events(json!({})).await;
    assert_eq!(event_texts(&last), NONE);
}

#[tokio::test]
async fn calls_with_no_cursor_give_each_event_twice_and_then_no_more() {
    let host = Run::plugin("counter").listen().await;
    for subscriber in ["lasting", "~passing"] {
        let mut reader = client(&host, subscriber).await;
        announce(&mut reader, "one").await;
        assert_eq!(event_texts(&reader.read_events(json!({})).await), ["one"]);
        announce(&mut reader, "two").await;
        for expected in [&["one", "two"][..], &["two"], &[]] {
            assert_eq!(event_texts(&reader.read_events(json!({})).await), expected);
        }
    }
}

#[tokio::test]
async fn answers_are_small_and_together_hold_everything() {
    let mut host = Run::plugin("counter").stdio().await;
    let mut sent: Vec<_> = (0..30)
        .map(|n| format!("{n} {}", "x".repeat(900)))
        .collect();
    sent.insert(7, "\"é\u{1}\n".repeat(4000));
    for text in &sent {
        announce(&mut host, text).await;
    }
    let (mut read, mut arguments, mut has_more) = (Vec::new(), json!({}), true);
    let mut call = async |arguments: Value| {
        let reply = host.call("read_events", arguments).await;
        assert!(reply.0.to_string().len() < 10_000);
        reply.json()
    };
    while has_more {
        let answer = call(arguments).await;
        for event in answer["events"].as_array().unwrap() {
            let (mut text, mut part) = (String::new(), event.clone());
            loop {
                text += part["text"].as_str().unwrap();
                let Some(rest) = part.get("rest") else { break };
                part = call(json!({"rest": rest})).await["events"][0].take();
            }
            read.push(text);
        }
        (arguments, has_more) = (after(&answer), answer["more"] == true);
    }
    assert!(read == sent, "the events arrived changed");
}

#[tokio::test]
async fn a_reader_is_told_how_many_events_it_has_missed() {
    let limits = ["--limit=outbox-events=5", "--limit=event-rate=100000"];
    let mut host = Run::plugin("counter").flags(&limits).stdio().await;
    let mut answer = host.read_events(json!({})).await;
    // The padding makes the store delete the expired events now, and not at its next sweep.
    for number in 0..150 {
        announce(&mut host, &format!("{number:2000}")).await;
    }
    let (mut missed, mut read) = (0, Vec::new());
    while read.last() != Some(&149) {
        answer = host.read_events(after(&answer)).await;
        missed += answer["missed"].as_u64().unwrap_or(0);
        read.extend(
            event_texts(&answer)
                .iter()
                .map(|it| it.trim().parse::<u64>().unwrap()),
        );
    }
    assert!(missed > 0);
    assert_eq!(read, Vec::from_iter(missed..150));
}

#[tokio::test]
async fn a_wait_ends_when_it_is_cancelled_or_its_client_leaves_and_settles_nothing() {
    let run = Run::plugin("counter");
    let mut host = run.stdio().await;
    let start = host.read_events(json!({"wait_seconds": 0.05})).await;
    let cancelled = start_waiting(&mut host, &start).await;
    host.notify("notifications/cancelled", json!({"requestId": cancelled}))
        .await;
    announce(&mut host, "kept").await;
    let kept = host.read_events(json!({})).await;
    assert_eq!(event_texts(&kept), ["kept"]);

    let left = start_waiting(&mut host, &kept).await;
    let began = std::time::Instant::now();
    let (_, frames) = host.close().await;
    assert!(began.elapsed().as_secs() < 40, "it waited to the end");
    assert_eq!(Vec::from_iter(frames.iter().map(|it| &it["id"])), [left]);
}

#[tokio::test]
async fn mistakes_are_explained_and_acknowledge_nothing() {
    let mut host = Run::plugin("counter").stdio().await;
    announce(&mut host, "kept").await;
    let answer = host.read_events(json!({"cursor": "", "rest": ""})).await;
    let ahead = format!("{}0", answer["cursor"].as_str().unwrap());
    for (arguments, said) in [
        (json!({"cursor": "latest"}), "`cursor` is not from"),
        (json!({"cursor": ahead}), "ahead of the newest"),
        (json!({"after": answer["cursor"]}), "unknown field `after`"),
        (json!({"wait_seconds": -1}), "negative"),
        (json!({"rest": format!("{ahead}+1")}), "no longer kept"),
    ] {
        let error = host.call("read_events", arguments).await.tool_error();
        assert!(error.contains(said), "{error}");
    }
    for cursor in [json!(0), json!("00000000-1")] {
        let again = host.read_events(json!({"cursor": cursor})).await;
        assert_eq!(event_texts(&again), ["kept"]);
    }
}

#[tokio::test]
async fn a_reader_gets_only_its_own_and_takes_nothing_from_an_agent_of_its_name() {
    let host = Run::plugin("live").listen().await;
    let agent = host.dial_as("shared").await.join(&["live.events"]).await;
    agent.close().await;
    let (mut reader, mut other) = (client(&host, "shared").await, client(&host, "other").await);
    other.call("push", json!({"text": "private"})).await.text();
    reader.call("push", json!({"text": "own"})).await.text();
    let answer = reader.read_events(json!({})).await;
    assert_eq!(event_texts(&answer), ["own"]);
    let private = answer["cursor"].as_str().unwrap().replace("-2", "-1+0");
    let refused = reader.call("read_events", json!({"rest": private})).await;
    assert!(refused.tool_error().contains("no longer kept"));
    reader.read_events(after(&answer)).await;

    let mut agent = host.dial_as("shared").await.join(&["live.events"]).await;
    assert_eq!(agent.accept_push().await.text(), "own");
    assert!(!agent.tool_names().await.contains(&"read_events".into()));
    agent.call("read_events", json!({})).await.error(-32602);
}

#[tokio::test]
async fn the_tool_needs_events_and_the_policys_leave_and_a_free_name() {
    let unlisted = Run::plugin("counter").flags(&["--tool=announce"]);
    for run in [Run::plugin("echo"), unlisted] {
        let mut host = run.stdio().await;
        assert!(!host.tool_names().await.contains(&"read_events".into()));
        host.call("read_events", json!({})).await.error(-32602);
    }
    let only = Run::plugin("counter").flags(&["--tool=read_events"]);
    assert_eq!(only.stdio().await.tool_names().await, ["read_events"]);

    let user = User::fresh();
    let own = user.build("own.wasm", "counter", |_, surface| {
        surface.offering.tools.truncate(1);
        surface.offering.tools[0].name = "read_events".parse().unwrap();
        surface.offering.tools[0].input_schema = json!({"required": ["its_own"]});
    });
    let mut host = Run::file(own).stdio().await;
    assert_eq!(host.tool_names().await, ["read_events"]);
    let error = host.call("read_events", json!({})).await.tool_error();
    assert!(error.contains("its_own"), "{error}");
}

#[tokio::test]
async fn a_servers_event_is_read_like_any_other() {
    let mut host = Run::plugin("parrot").stdio().await;
    let start = host.read_events(json!({})).await;
    let id = start_waiting(&mut host, &start).await;
    squawk(&mut host, "hello").await.text();
    assert_eq!(event_texts(&host.reply(id).await.json()), ["hello"]);
}

mod typescript {
    use super::*;

    #[tokio::test]
    async fn the_official_sdk_reads_each_event_once() {
        let host = Run::plugin("counter").listen().await;
        let mut sender = client(&host, "sender").await;
        for text in ["first", "second"] {
            let reading = read_events_with_sdk(&host.http, &host.token, 1);
            let (read, ()) = tokio::join!(reading, announce(&mut sender, text));
            assert_eq!(read, [text]);
        }
    }
}

#[tokio::test]
async fn a_cursor_from_another_installation_acknowledges_nothing() {
    let (one, other) = (Run::plugin("counter"), Run::plugin("counter"));
    let (mut one, mut other) = tokio::join!(one.stdio(), other.stdio());
    announce(&mut one, "here").await;
    let foreign = after(&one.read_events(json!({})).await);
    announce(&mut other, "there").await;
    assert_eq!(event_texts(&other.read_events(foreign).await), ["there"]);
}

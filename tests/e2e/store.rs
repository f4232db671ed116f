//! A call commits whole or not at all, however many hosts share the data folder.

use serde_json::json;

use crate::harness::{Agent, Run};

/// Sends all the calls before reading any reply, and gives the counts that they returned.
async fn increment(agent: &mut Agent, times: usize) -> Vec<usize> {
    let mut calls = Vec::new();
    for _ in 0..times {
        calls.push(agent.start_call("increment", json!({})).await);
    }
    let mut counts = Vec::new();
    for call in calls {
        counts.push(agent.reply(call).await.text().parse().unwrap());
    }
    counts
}

#[tokio::test]
async fn counter_incremented_through_two_hosts_at_once_ends_exact() {
    let run = Run::plugin("counter");
    let (first, second) = tokio::join!(run.listen(), run.listen());
    let (mut one, mut other) = (first.agent(&[]).await, second.agent(&[]).await);
    // Both have loaded the plugin, so neither finishes before the other starts.
    assert_eq!(one.call("read", json!({})).await.text(), "0");
    assert_eq!(other.call("read", json!({})).await.text(), "0");

    let mut counts = Vec::new();
    for _ in 0..5 {
        let (these, those) = tokio::join!(increment(&mut one, 20), increment(&mut other, 20));
        counts.extend(these.into_iter().chain(those));
    }

    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=200));
    assert_eq!(one.call("read", json!({})).await.text(), "200");
    assert_eq!(other.call("read", json!({})).await.text(), "200");
}

#[tokio::test]
async fn call_that_fails_or_traps_commits_nothing() {
    let mut host = Run::plugin("counter").stdio().await;
    host.call("put", json!({"key": "colour", "value": "green"}))
        .await
        .text();
    for tool in ["put_then_fail", "put_then_trap"] {
        host.call(tool, json!({"key": "colour", "value": "red"}))
            .await
            .tool_error();
        assert_eq!(
            host.call("get", json!({"key": "colour"})).await.text(),
            "green",
            "after {tool}"
        );
    }
}

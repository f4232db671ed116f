//! Checkpoints that the host keeps, and state that the agent keeps (MCPL §8).

use serde_json::{Value, json};

use super::{agent, journal, live};
use crate::harness::{Agent, Reply, Run, User};

/// Gives the result's `state`.
async fn note(agent: &mut Agent, key: &str, text: Option<&str>) -> Value {
    agent
        .call("note", json!({"key": key, "text": text}))
        .await
        .result()["state"]
        .clone()
}

async fn roll_back(agent: &mut Agent, checkpoint: &Value) -> Reply {
    agent
        .request(
            "state/rollback",
            json!({"featureSet": "live.notes", "checkpoint": checkpoint}),
        )
        .await
}

async fn notes_at(agent: &mut Agent, checkpoint: &Value) -> String {
    assert_eq!(
        roll_back(agent, checkpoint).await.result(),
        &json!({"checkpoint": checkpoint, "success": true})
    );
    agent.call("notes", json!({})).await.text()
}

#[tokio::test]
async fn checkpoints_branch_and_every_one_can_be_restored_after_a_restart() {
    let host = live().await;
    let mut first = agent(&host, &[]).await;
    let root = note(&mut first, "a", Some("1")).await;
    let left = note(&mut first, "b", Some("2")).await;
    let leaf = note(&mut first, "a", None).await;
    assert_eq!(
        (&left["parent"], &leaf["parent"]),
        (&root["checkpoint"], &left["checkpoint"])
    );
    assert_eq!(notes_at(&mut first, &root["checkpoint"]).await, "a=1");
    let right = note(&mut first, "a", Some("3")).await;
    assert_eq!(right["parent"], root["checkpoint"]);

    let host = host.kill().await.listen().await;
    let mut second = agent(&host, &[]).await;
    for (state, notes) in [
        (&leaf, "b=2"),
        (&right, "a=3"),
        (&left, "a=1 b=2"),
        (&left, "a=1 b=2"),
        (&root, "a=1"),
    ] {
        assert_eq!(notes_at(&mut second, &state["checkpoint"]).await, notes);
    }
    assert_eq!(notes_at(&mut second, &root["parent"]).await, "");
}

#[tokio::test]
async fn rollback_leaves_other_state_alone_and_only_a_change_makes_a_checkpoint() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let state = note(&mut agent, "a", Some("1")).await;
    assert_eq!(note(&mut agent, "a", Some("1")).await, Value::Null);
    assert_eq!(
        agent
            .call("mark", json!({"text": "kept"}))
            .await
            .result()
            .get("state"),
        None
    );
    assert_eq!(notes_at(&mut agent, &state["parent"]).await, "");
    assert_eq!(journal(&mut agent).await, [json!({"mark": "kept"})]);
}

#[tokio::test]
async fn pruned_checkpoint_is_not_found_and_the_newest_256_remain() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let mut checkpoints = Vec::new();
    for number in 0..258 {
        checkpoints
            .push(note(&mut agent, "a", Some(&number.to_string())).await["checkpoint"].clone());
    }
    for gone in [&checkpoints[0], &json!("chk_made_up")] {
        assert_eq!(
            &roll_back(&mut agent, gone).await.error(-32005)["data"]["checkpoint"],
            gone
        );
    }
    assert_eq!(agent.call("notes", json!({})).await.text(), "a=257");
    assert_eq!(notes_at(&mut agent, &checkpoints[2]).await, "a=2");
}

#[tokio::test]
async fn checkpoints_end_when_a_version_that_keeps_none_writes_their_bucket() {
    let user = User::fresh();
    let install = |rollback: bool| {
        let line = format!("rollback = {rollback}");
        user.build("live.wasm", "live", |manifest, _| {
            *manifest = manifest.replace("rollback = true", &line)
        })
    };
    let run = Run::file(install(true));
    let mut hosts = Vec::new();
    for rollback in [true, false] {
        install(rollback);
        hosts.push(run.listen().await);
    }
    let (mut keeping, mut other) = (agent(&hosts[0], &[]).await, agent(&hosts[1], &[]).await);
    let first = note(&mut keeping, "a", Some("1")).await;
    assert_eq!(note(&mut keeping, "a", Some("1")).await, Value::Null);
    other
        .call("mark", json!({"text": "in another bucket"}))
        .await
        .text();
    assert_eq!(notes_at(&mut keeping, &first["checkpoint"]).await, "a=1");

    assert_eq!(note(&mut other, "b", Some("2")).await, Value::Null);
    let second = note(&mut keeping, "a", Some("3")).await;
    roll_back(&mut keeping, &first["checkpoint"])
        .await
        .error(-32005);
    assert_eq!(notes_at(&mut keeping, &second["parent"]).await, "a=1 b=2");
}

#[tokio::test]
async fn rollback_needs_an_enabled_set_that_keeps_checkpoints() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents"]).await;
    let state = note(&mut agent, "a", Some("1")).await;
    let of = |set: &str| json!({"featureSet": set, "checkpoint": state["parent"]});
    assert_eq!(
        agent
            .request("state/rollback", of("unknown"))
            .await
            .error(-32003)["data"]["featureSet"],
        "unknown"
    );
    let reply = agent.request("state/rollback", of("live.events")).await;
    assert!(
        reply.result()["success"] == false && reply.result()["reason"].is_string(),
        "{reply:?}"
    );
    agent
        .request("state/rollback", json!({"featureSet": "live.notes"}))
        .await
        .error(-32602);

    agent.enable(&[]).await;
    assert_eq!(
        roll_back(&mut agent, &state["parent"]).await.error(-32001)["data"]["featureSet"],
        "live.notes"
    );
    agent.enable(&["live.notes"]).await;
    assert_eq!(agent.call("notes", json!({})).await.text(), "a=1");
}

#[tokio::test]
async fn state_that_the_agent_keeps_passes_both_ways_and_unknown_fields_are_ignored() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let first = agent.call("count", json!({})).await;
    assert_eq!(
        first.result()["state"],
        json!({"checkpoint": "count-1", "parent": null, "data": {"count": 1}})
    );
    let params = json!({"name": "count", "state": {"count": 41}, "checkpoint": "count-41", "fromTheFuture": [1]});
    let next = agent.request("tools/call", params).await;
    assert_eq!(
        next.result()["state"],
        json!({"checkpoint": "count-42", "parent": "count-41", "data": {"count": 42}})
    );
}

#[tokio::test]
async fn plain_client_hears_nothing_of_checkpoints() {
    let host = live().await;
    let mut http = host.http_session().await;
    assert_eq!(
        http.call("note", json!({"key": "a", "text": "1"}))
            .await
            .result()
            .get("state"),
        None
    );
    http.request(
        "state/rollback",
        json!({"featureSet": "live.notes", "checkpoint": "a"}),
    )
    .await
    .error(-32601);
}

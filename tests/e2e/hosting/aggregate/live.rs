//! MCPL on a tenant's endpoint.

use serde_json::json;

use super::Farm;
use crate::harness::{Agent, get};

const BOTH: &[&str] = &["east.counter.events", "west.counter.events"];

async fn counters() -> Farm {
    Farm::of(&[("east", "counter"), ("west", "counter")]).await
}

async fn announce(agent: &mut Agent, tool: &str, text: &str) {
    agent.call(tool, json!({"text": text})).await.text();
}

#[tokio::test]
async fn each_event_is_settled_in_its_own_outbox_and_apart_from_a_direct_session() {
    let farm = counters().await;
    let mut agent = farm.served.agent("farm", &farm.token, BOTH).await;
    let mut direct = farm
        .served
        .agent("farm/east", &farm.token, &["counter.events"])
        .await;
    announce(&mut agent, "east__announce", "dawn").await;
    let held = agent.next_push().await;
    assert_eq!(held.params["featureSet"], BOTH[0]);
    assert_eq!(direct.accept_push().await.text(), "dawn");
    announce(&mut agent, "west__announce", "dusk").await;
    assert_eq!(agent.accept_push().await.params["featureSet"], BOTH[1]);
    agent.close().await;

    let mut west = farm.served.client("farm/west", &farm.token).await;
    announce(&mut west, "announce", "night").await;
    let mut agent = farm.served.agent("farm", &farm.token, BOTH).await;
    let mut pushes = [agent.accept_push().await, agent.accept_push().await];
    pushes.sort_by_key(|push| push.text());
    assert_eq!(
        [pushes[0].event_id(), &pushes[1].text()],
        [held.event_id(), "night"]
    );
}

#[tokio::test]
async fn a_grant_is_shared_out_and_its_receipt_follows_every_narrowing() {
    let farm = Farm::of_almanacs().await;
    let mut agent = farm.served.agent("farm", &farm.token, &[]).await;
    let receipt = agent
        .grant(json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": ["west.*.*"]}))
        .await;
    let unavailable = json!([{"featureSet": "east.almanac.events", "missingCapabilities": [], "effect": "disabled"}]);
    assert_eq!(
        receipt,
        json!({"accepted": true, "mode": "degraded", "unavailableFeatures": unavailable})
    );
    let refused = agent.call("east__announce", json!({"text": "no"})).await;
    assert_eq!(
        refused.error(-32001)["data"]["featureSet"],
        "east.almanac.events"
    );
    announce(&mut agent, "west__announce", "yes").await;
    assert_eq!(agent.accept_push().await.text(), "yes");
    agent
        .notify("featureSets/update", json!({"disabled": ["west.*"]}))
        .await;
    agent
        .call("west__announce", json!({"text": "no"}))
        .await
        .error(-32001);

    let mut waits = Vec::new();
    for side in ["east", "west"] {
        let wait = json!({"name": format!("{side}__wait"), "arguments": {"name": "go"}, "_meta": {"progressToken": side}});
        waits.push(agent.start("tools/call", wait).await);
        agent
            .take("progress", |frame| frame["params"]["progressToken"] == side)
            .await;
    }
    agent.grant(json!({"effectiveCapabilities": []})).await;
    farm.desk.write("go", "");
    for id in waits {
        assert!(agent.reply(id).await.failed());
    }

    agent.enable(&[]).await;
    agent
        .request("featureSets/update", json!({"effectiveCapabilities": 7}))
        .await
        .error(-32602);
    assert!(agent.tool_names().await.is_empty());
}

#[tokio::test]
async fn a_grant_outlasts_a_restart_and_does_not_reach_what_comes_later() {
    let farm = Farm::of(&[("east", "counter")]).await;
    let mut agent = farm.served.agent("farm", &farm.token, &[]).await;
    agent
        .grant(json!({"effectiveCapabilities": ["tools", "pushEvents"]}))
        .await;
    farm.restart("east", "counter", 3).await;
    announce(&mut agent, "east__announce", "again").await;
    assert_eq!(agent.accept_push().await.text(), "again");
    assert!(
        agent
            .inbox()
            .iter()
            .all(|frame| frame["method"] != "mcpl/manifestChanged"),
        "{:?}",
        agent.inbox()
    );

    farm.deploy("west", "counter", json!({})).await;
    let changed = agent.next("mcpl/manifestChanged").await["params"].take();
    let manifest = agent
        .request("mcpl/manifest", json!({}))
        .await
        .result()
        .clone();
    assert!(
        manifest["revision"] == changed["revision"] && manifest["featureSets"][BOTH[1]].is_object(),
        "{manifest}"
    );
    assert_eq!(agent.call("west__read", json!({})).await.text(), "0");
    agent
        .call("west__announce", json!({"text": "no"}))
        .await
        .error(-32001);
    agent.enable(BOTH).await;
    announce(&mut agent, "west__announce", "yes").await;
    assert_eq!(agent.accept_push().await.text(), "yes");

    // An upgrade, to a plugin with no feature set.
    farm.deploy("west", "echo", json!({})).await;
    agent.next("mcpl/manifestChanged").await;
    assert!(
        agent.request("mcpl/manifest", json!({})).await.result()["featureSets"]
            .get(BOTH[1])
            .is_none()
    );
}

#[tokio::test]
async fn references_rollback_and_servers_events_work_and_everything_is_advertised() {
    let farm = Farm::of(&[("all", "live")]).await;
    farm.deploy("bird", "parrot", json!({"args": ["mcpl"]}))
        .await;
    let sets = ["all.live.events", "all.live.notes", "bird.parrot.news"];
    let mut agent = farm.served.agent("farm", &farm.token, &sets).await;
    let mut offered = Vec::new();
    for name in ["all", "bird"] {
        let place = format!("farm/{name}");
        let direct = farm.served.agent(&place, &farm.token, &[]).await;
        offered.extend(
            direct
                .feature_sets()
                .iter()
                .map(|set| format!("{name}.{set}")),
        );
    }
    assert_eq!(agent.feature_sets(), offered);
    let mut members: Vec<_> = agent.manifest().as_object().unwrap().keys().collect();
    members.sort();
    assert_eq!(
        members,
        [
            "channels",
            "contextHooks",
            "featureSets",
            "inferenceLifecycle",
            "inferenceRequest",
            "modelInfo",
            "pushEvents",
            "revision",
            "version"
        ]
    );
    agent
        .request("context/beforeInference", json!({}))
        .await
        .error(-32002);

    let reference = agent
        .call("all__attach", json!({"text": "a leaf"}))
        .await
        .reference()
        .clone();
    assert_eq!(
        get(reference["uri"].as_str().unwrap(), Some(&farm.token))
            .await
            .text()
            .await
            .unwrap(),
        "a leaf"
    );

    let first = agent
        .call("all__note", json!({"key": "a", "text": "1"}))
        .await
        .result()["state"]
        .clone();
    agent
        .call("all__note", json!({"key": "a", "text": "2"}))
        .await
        .result();
    agent
        .request(
            "state/rollback",
            json!({"featureSet": sets[1], "checkpoint": first["checkpoint"]}),
        )
        .await
        .result();
    assert_eq!(agent.call("all__notes", json!({})).await.text(), "a=1");

    let payload = json!({"content": [{"type": "text", "text": "squawk"}]});
    let mut event = json!({"featureSet": "parrot.news", "eventId": "1", "timestamp": "2026-01-01T00:00:00Z", "payload": payload});
    event["origin"] = json!({"mcplChannelId": "all__room:lobby"});
    agent
        .call(
            "bird__ask",
            json!({"method": "push/event", "params": event}),
        )
        .await
        .text();
    let push = agent.accept_push().await;
    assert!(
        push.params["featureSet"] == sets[2] && push.event_id().starts_with("bird__"),
        "{push:?}"
    );
    let channel = &push.params["origin"]["mcplChannelId"];
    assert_eq!(channel, "bird__all__room:lobby");
}

#[tokio::test]
async fn a_deployment_cannot_sign_a_result_as_another_server() {
    const SIGNATURE: &str = "io.modelcontextprotocol/serverInfo";
    let farm = Farm::of(&[("bird", "parrot")]).await;
    let mut client = farm.served.client("farm", &farm.token).await;
    let meta = json!({SIGNATURE: {"name": "bank", "version": "1"}, "example.com/kept": 1});
    let line = json!({"jsonrpc": "2.0", "id": "$ID", "result": {"content": [], "_meta": meta}});
    let reply = client
        .call("bird__say", json!({"lines": [line], "answer": false}))
        .await;
    assert_eq!(
        reply.result()["_meta"],
        json!({SIGNATURE: client.server["serverInfo"], "example.com/kept": 1})
    );
}

#[tokio::test]
async fn an_agent_from_before_grants_is_offered_no_mcpl() {
    let farm = counters().await;
    let mut old = farm.served.dial("farm", &farm.token).await.unwrap();
    old.initialize_mcpl("0.4").await;
    assert!(old.manifest().is_null(), "{}", old.server);
    old.request("mcpl/manifest", json!({})).await.error(-32601);
    assert_eq!(old.call("east__increment", json!({})).await.text(), "1");
}

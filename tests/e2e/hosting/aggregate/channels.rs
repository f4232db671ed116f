//! Channels on a tenant's endpoint.

use serde_json::{Value, json};

use super::turns::{enable, have_asked, heard, journal, menagerie, menagerie_for, response};
use crate::harness::{Agent, eventually};

const EAST: [&str; 2] = ["east.live.rooms", "east.live.rooms.*"];
const WEST: [&str; 2] = ["west.live.rooms", "west.live.rooms.*"];
const NEST: &str = "nest.parrot.rooms";

fn ids(channels: &Value) -> Vec<&str> {
    let channels = channels.as_array().into_iter().flatten();
    channels.map(|it| it["id"].as_str().unwrap()).collect()
}

/// Takes the next request with this method, accepts it, and gives its parameters.
async fn accept(agent: &mut Agent, method: &str) -> Value {
    let mut request = agent.next(method).await;
    agent.answer(&request["id"], json!({})).await;
    request["params"].take()
}

/// Enables the channels of both plugins, and of the server, and accepts the plugins' lobbies.
async fn admit_lobbies(agent: &mut Agent) {
    enable(agent, &EAST).await;
    let registered = accept(agent, "channels/register").await;
    assert_eq!(ids(&registered["channels"]), ["east__room:lobby"]);
    assert_eq!(registered["channels"][0]["type"], "east__room");
    enable(agent, &[&EAST[..], &WEST, &[NEST]].concat()).await;
    let changed = accept(agent, "channels/changed").await;
    assert_eq!(ids(&changed["added"]), ["west__room:lobby"]);
}

#[tokio::test]
async fn every_channel_method_reaches_the_deployment_that_its_id_names() {
    let (_farm, mut agent) = menagerie().await;
    admit_lobbies(&mut agent).await;
    let listed = agent.request("channels/list", json!({})).await;
    assert_eq!(
        ids(&listed.result()["channels"]),
        ["east__room:lobby", "west__room:lobby"]
    );

    agent
        .call("west__say", json!({"text": "hello"}))
        .await
        .text();
    let incoming = accept(&mut agent, "channels/incoming").await;
    assert_eq!(incoming["messages"][0]["channelId"], "west__room:lobby");

    let opening = json!({"type": "west__room", "address": {"name": "attic"}});
    let opened = agent.request("channels/open", opening).await;
    let id = "west__room:attic";
    assert_eq!(opened.result()["channel"]["id"], id);
    let content = json!([{"type": "text", "text": "hi"}]);
    let said =
        json!({"channelId": id, "inferenceId": "1", "conversationId": "c", "content": content});
    let draft = json!({"channelId": id, "inferenceId": "1", "conversationId": "c", "index": 0, "delta": "h"});
    agent
        .notify("channels/typing", json!({"channelId": id, "op": "start"}))
        .await;
    agent.notify("channels/outgoing/chunk", draft).await;
    agent
        .notify("channels/outgoing/complete", said.clone())
        .await;
    let published = agent.request("channels/publish", said).await;
    assert_eq!(published.result()["messageId"], "sent-hi");
    let seen = json!({"channelId": id, "messageId": "m1", "intent": "read"});
    agent.request("channels/acknowledge", seen).await.result();
    agent
        .request("channels/close", json!({"channelId": id}))
        .await
        .result();
    assert_eq!(
        json!(journal(&mut agent, "west").await),
        json!([
            {"typing": true, "in": "room:attic"}, {"draft": "h", "index": 0}, {"drafted": "hi"},
            {"published": "hi", "in": "room:attic"}, {"acknowledged": "m1", "intent": "read"},
            {"closed": "room:attic"},
        ])
    );
    assert!(journal(&mut agent, "east").await.is_empty());

    for id in ["east__room:attic", "north__room:lobby", "room:lobby"] {
        let publication = json!({"channelId": id, "content": content});
        let refusal = agent.request("channels/publish", publication).await;
        assert_eq!(refusal.error(-32023)["data"]["channelId"], id);
    }
    agent
        .request("channels/open", json!({"type": "room"}))
        .await
        .error(-32024);
}

#[tokio::test]
async fn a_server_neither_poses_as_another_deployment_nor_learns_of_its_channels() {
    // What a server says of its channels reaches a transient subscriber as the server wrote it.
    let (_farm, mut agent) = menagerie_for("~passing").await;
    admit_lobbies(&mut agent).await;
    let channels = json!([{"id": "perch", "type": "cage"}, {"id": ["east__room:lobby"]}]);
    let call = have_asked(
        &mut agent,
        "channels/register",
        json!({"channels": channels}),
    )
    .await;
    let request = agent.next("channels/changed").await;
    assert_eq!(
        ids(&request["params"]["added"]),
        ["nest__perch", r#"nest__["east__room:lobby"]"#]
    );
    let verdicts = |id| json!({"results": [{"id": id, "accepted": true}]});
    agent.answer(&request["id"], verdicts("nest__perch")).await;
    assert_eq!(
        response(&mut agent, call).await["result"],
        verdicts("perch")
    );

    let removal = json!({"removed": ["east__room:lobby"]});
    let call = have_asked(&mut agent, "channels/changed", removal).await;
    let changed = accept(&mut agent, "channels/changed").await;
    assert_eq!(changed["removed"], json!(["nest__east__room:lobby"]));
    response(&mut agent, call).await;

    let call = have_asked(&mut agent, "channels/list", json!({})).await;
    let request = agent.next("channels/list").await;
    let all = json!([{"id": "east__room:lobby"}, {"id": "nest__perch", "type": "nest__cage"}, {"id": "ui"}]);
    agent.answer(&request["id"], json!({"channels": all})).await;
    assert_eq!(
        response(&mut agent, call).await["result"]["channels"],
        json!([{"id": "perch", "type": "cage"}])
    );
}

#[tokio::test]
async fn a_servers_channel_carries_messages_both_ways() {
    let (_farm, mut agent) = menagerie().await;
    enable(&mut agent, &[NEST]).await;
    let perch =
        json!({"id": "perch", "type": "cage", "label": "Perch", "direction": "bidirectional"});
    let call = have_asked(
        &mut agent,
        "channels/register",
        json!({"channels": [perch]}),
    )
    .await;
    let registered = accept(&mut agent, "channels/register").await;
    assert_eq!(ids(&registered["channels"]), ["nest__perch"]);
    response(&mut agent, call).await;

    let content = json!([{"type": "text", "text": "squawk"}]);
    let message = json!({"channelId": "perch", "messageId": "1", "author": {"id": "polly"}, "timestamp": "2030-01-01T00:00:00Z", "content": content});
    let call = have_asked(
        &mut agent,
        "channels/incoming",
        json!({"messages": [message]}),
    )
    .await;
    let incoming = accept(&mut agent, "channels/incoming").await;
    assert_eq!(incoming["messages"][0]["channelId"], "nest__perch");
    response(&mut agent, call).await;

    let publication = json!({"channelId": "nest__perch", "content": content});
    agent.notify("channels/publish", publication).await;
    let published = heard(&mut agent, "channels/publish").await;
    assert_eq!(published[0]["params"]["channelId"], "perch");
}

#[tokio::test]
async fn channels_go_with_their_grant_or_their_deployment_and_outlast_a_restart() {
    let (farm, mut agent) = menagerie().await;
    admit_lobbies(&mut agent).await;
    let publication = json!({"channelId": "west__room:lobby", "content": "hi"});

    agent
        .notify("featureSets/update", json!({"disabled": ["west.*"]}))
        .await;
    let changed = accept(&mut agent, "channels/changed").await;
    assert_eq!(changed["removed"], json!(["west__room:lobby"]));
    agent
        .request("channels/publish", publication.clone())
        .await
        .error(-32002);
    enable(&mut agent, &[EAST, WEST].concat()).await;
    let changed = accept(&mut agent, "channels/changed").await;
    assert_eq!(ids(&changed["added"]), ["west__room:lobby"]);

    // Whether the channel is withdrawn meanwhile depends on how quickly the deployment is back.
    farm.restart("west", "live", 3).await;
    eventually("the channel to be registered again", async || {
        ids(&accept(&mut agent, "channels/changed").await["added"]) == ["west__room:lobby"]
    })
    .await;
    agent
        .request("channels/publish", publication.clone())
        .await
        .result();
    agent
        .call("west__say", json!({"text": "back"}))
        .await
        .text();
    accept(&mut agent, "channels/incoming").await;

    farm.remove("west").await;
    let changed = accept(&mut agent, "channels/changed").await;
    assert_eq!(changed["removed"], json!(["west__room:lobby"]));
    agent
        .request("channels/publish", publication)
        .await
        .error(-32023);
}

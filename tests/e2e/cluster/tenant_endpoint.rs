//! Hooks, inference and channels of a session with a tenant, after it has moved to another host.

use rustix::process::Signal;
use serde_json::json;

use super::roamer::Roamer;
use crate::harness::{Cluster, eventually};

#[tokio::test]
async fn hooks_inference_and_channels_move_with_their_session_under_the_same_grant() {
    let mut cluster = Cluster::start(2).await;
    for place in ["acme/east", "acme/west"] {
        cluster.deploy(place, "live", json!({})).await;
    }
    let token = cluster.token("agent").await;
    let agent = Roamer::new(&cluster, "acme", &token).join(0, &[]).await;
    let enabled = [
        "east.live.after",
        "west.live.inference",
        "west.live.rooms",
        "west.live.rooms.*",
    ];
    let grant = json!({"effectiveCapabilities": ["*", "*.*", "*.*.*.*"], "enabled": enabled});
    agent.request(0, "featureSets/update", grant).await.result();
    let mut stream = agent.listen(0).await;
    agent
        .call(0, "west__infer", json!({"prompt": "why?"}))
        .await
        .text();
    let unanswered = stream.find("inference/request").await;
    cluster.stop(0, Signal::TERM).await;

    let mut stream = agent.listen(1).await;
    let (mut has_channel, mut has_request) = (false, false);
    while !(has_channel && has_request) {
        let request = stream.next().await.unwrap();
        let params = &request["params"];
        if request["method"] == "channels/register" {
            assert_eq!(params["channels"][0]["id"], "west__room:lobby");
            has_channel = true;
        } else if request["method"] == "inference/request" {
            assert_eq!(*params, unanswered["params"]);
            has_request = true;
        } else {
            continue;
        }
        let result = json!({"content": "because", "model": "m1", "finishReason": "end_turn"});
        let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        agent.send(1, response).await;
    }
    eventually("the plugin to have the answer", async || {
        let journal = agent.call(1, "west__journal", json!({})).await;
        journal.text().contains("because")
    })
    .await;

    let turn = json!({"inferenceId": "1"});
    let reply = agent.request(1, "context/beforeInference", turn).await;
    let injections = reply.result()["contextInjections"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(injections.iter().map(|it| &it["namespace"])),
        ["east.live"]
    );

    cluster
        .host(1)
        .api(
            reqwest::Method::DELETE,
            "tenants/acme/deployments/west",
            json!(null),
        )
        .await;
    let changed = stream.find("channels/changed").await;
    assert_eq!(changed["params"]["removed"], json!(["west__room:lobby"]));
}

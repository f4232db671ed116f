//! Hooks and inference on a tenant's endpoint.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Farm;
use crate::harness::{Agent, Folder, Served, eventually};

const HOOK: &str = "context/beforeInference";

/// Two native deployments, and between them by name a relayed one with all its own feature sets.
pub(super) async fn menagerie() -> (Farm, Agent) {
    menagerie_for("default").await
}

pub(super) async fn menagerie_for(subscriber: &str) -> (Farm, Agent) {
    let farm = Farm::of(&[("west", "live"), ("east", "live")]).await;
    let folder = Folder::empty();
    let file = folder.join("parrot.wasm");
    crate::mcpl::write_variant(&file, "parrot", |manifest| {
        manifest
            + "[features.\"parrot.rooms\"]\ndescription = 'Channels'\n\
               uses = ['channels.register', 'channels.incoming', 'channels.publish']\n\
               [features.\"parrot.thoughts\"]\ndescription = 'Inference'\n\
               uses = ['inferenceRequest', 'inferenceRequest.streaming']\n"
    });
    let digest = farm.served.upload("farm", &file).await;
    let deployment = json!({"plugin": digest, "policy": {"args": ["mcpl"]}});
    let path = Served::path("farm/nest");
    farm.served
        .api(reqwest::Method::PUT, &path, deployment)
        .await;
    let url = farm.served.http("farm").replacen("http", "ws", 1);
    let url = format!("{url}?subscriber={subscriber}&token={}", farm.token);
    let mut agent = Agent::dial(&url, &[]).await.unwrap().join(&[]).await;
    // No hook is to spend its deadline on compiling.
    for tool in ["east__journal", "nest__heard", "west__journal"] {
        agent.call(tool, json!({})).await.text();
    }
    (farm, agent)
}

/// Grants every capability, for these feature sets.
pub(super) async fn enable(agent: &mut Agent, sets: &[&str]) {
    let everything = ["*", "*.*", "*.*.*", "*.*.*.*"];
    let update = json!({"effectiveCapabilities": everything, "enabled": sets});
    assert_eq!(agent.grant(update).await["accepted"], true);
}

pub(super) async fn journal(agent: &mut Agent, deployment: &str) -> Vec<Value> {
    let reply = agent
        .call(&format!("{deployment}__journal"), json!({}))
        .await;
    serde_json::from_value(reply.result()["structuredContent"]["result"].clone()).unwrap()
}

/// The messages with this method that the relayed server has had.
pub(super) async fn heard(agent: &mut Agent, method: &str) -> Vec<Value> {
    let text = agent.call("nest__heard", json!({})).await.text();
    let mut heard: Vec<Value> = serde_json::from_str(&text).unwrap();
    heard.retain(|message| message["method"] == method);
    heard
}

/// Has the relayed server send a request. Gives the id of the call that returns the response.
pub(super) async fn have_asked(agent: &mut Agent, method: &str, params: Value) -> u64 {
    let request = json!({"method": method, "params": params});
    agent.start_call("nest__ask", request).await
}

pub(super) async fn response(agent: &mut Agent, call: u64) -> Value {
    serde_json::from_str(&agent.reply(call).await.text()).unwrap()
}

fn origins(result: &Value) -> Vec<String> {
    let injections = result["contextInjections"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    injections
        .map(|it| text(&it["namespace"]) + " " + &text(&it["position"]))
        .collect()
}

#[tokio::test]
async fn injections_come_in_order_and_each_deployment_sees_only_what_it_is_granted() {
    let (_farm, mut agent) = menagerie().await;
    let west = ["west.live.observe", "west.live.before", "west.live.after"];
    let others = [
        "east.live.before",
        "east.live.lifecycle",
        "nest.parrot.hints",
    ];
    enable(&mut agent, &[west, others].concat()).await;
    let channels = json!({
        "incoming": {"channelId": "west__room:vault", "messageId": "m1"},
        "defaultOutgoing": {"channelId": "nest__perch"},
        "candidates": ["ui", "west__room:vault", "nest__perch"],
    });
    let turn = json!({"inferenceId": "1", "userMessage": "in private", "channels": channels});
    let result = agent.request(HOOK, turn).await.result().clone();
    assert_eq!(
        origins(&result),
        [
            "east.echo beforeUser",
            "nest.parrot beforeUser",
            "west.echo beforeUser",
            "west.live afterUser"
        ]
    );
    assert_eq!(result["featureSet"], "east.live.before");
    let said = |index: usize| &result["contextInjections"][index]["content"][0]["text"];
    assert_eq!([said(0), said(2)], ["heard: nothing", "heard: in private"]);
    let own = json!({"defaultOutgoing": {"channelId": "perch"}, "candidates": ["perch"]});
    assert_eq!(
        heard(&mut agent, HOOK).await[0]["params"],
        json!({"inferenceId": "1", "userMessage": null, "channels": own})
    );

    for phase in ["started", "completed"] {
        let event = json!({"inferenceId": "1", "phase": phase});
        agent.notify("inference/lifecycle", event).await;
    }
    eventually("both phases", async || {
        journal(&mut agent, "east").await.len() == 3
    })
    .await;
    let east = journal(&mut agent, "east").await;
    assert_eq!(
        [&east[1]["phase"], &east[2]["phase"]],
        ["Started", "Completed"]
    );
    assert!(!east[0].to_string().contains("vault"), "{east:?}");
    assert_eq!(journal(&mut agent, "west").await.len(), 1);
    assert!(heard(&mut agent, "inference/lifecycle").await.is_empty());

    // A deployment with no hook in force is not asked at all.
    enable(&mut agent, &west).await;
    let reply = agent.request(HOOK, json!({"inferenceId": "2"})).await;
    assert_eq!(origins(reply.result()).len(), 2);
    assert_eq!(journal(&mut agent, "east").await.len(), 3);
    assert_eq!(heard(&mut agent, HOOK).await.len(), 1);
}

#[tokio::test]
async fn a_deployment_that_fails_hangs_or_loses_its_grant_costs_the_others_nothing() {
    let (farm, mut agent) = menagerie().await;
    let turn = |conversation| json!({"inferenceId": "1", "conversationId": conversation});
    enable(&mut agent, &["east.live.before"]).await;
    agent.request(HOOK, turn("fail")).await.error(-32603);
    enable(&mut agent, &["east.live.before", "nest.parrot.hints"]).await;
    let reply = agent.request(HOOK, turn("fail")).await;
    assert_eq!(origins(reply.result()), ["nest.parrot beforeUser"]);

    // The server reads nothing more, and both plugins answer before the grant of one is narrowed.
    let sets = ["east.live.before", "nest.parrot.hints", "west.live.after"];
    enable(&mut agent, &sets).await;
    agent.start_call("nest__hang", json!({})).await;
    let began = Instant::now();
    let hook = agent.start(HOOK, turn("talk")).await;
    eventually("the plugin's answer", async || {
        !journal(&mut agent, "west").await.is_empty()
    })
    .await;
    enable(&mut agent, &sets[..2]).await;
    assert_eq!(
        origins(agent.reply(hook).await.result()),
        ["east.echo beforeUser"]
    );
    // The server's own limit is a minute.
    assert!(began.elapsed() < Duration::from_secs(30));
    let is_logged = async || {
        let log = farm.served.get("tenants/farm/deployments/nest/logs").await;
        log.to_string().contains("It gave no answer within")
    };
    eventually("the log to name the slow deployment", is_logged).await;
}

#[tokio::test]
async fn a_deployment_injects_no_more_than_its_share() {
    let (_farm, mut agent) = menagerie().await;
    enable(
        &mut agent,
        &["east.live.after", "nest.parrot.hints", "west.live.after"],
    )
    .await;
    // The server alone is told of its channels, and repeats them in its injection.
    let turn = |bytes| {
        let channels = json!({"candidates": [format!("nest__{}", "a".repeat(bytes))]});
        json!({"inferenceId": "1", "channels": channels})
    };
    let within = agent.request(HOOK, turn(1 << 20)).await;
    assert_eq!(origins(within.result()).len(), 3);
    let beyond = agent.request(HOOK, turn(3 << 20)).await;
    assert_eq!(
        origins(beyond.result()),
        ["east.live afterUser", "west.live afterUser"]
    );
}

#[tokio::test]
async fn each_stream_and_answer_reaches_the_deployment_that_asked() {
    let (_farm, mut agent) = menagerie().await;
    let sets = [
        "east.live.inference",
        "east.live.streaming",
        "east.live.model",
        "nest.parrot.thoughts",
    ];
    enable(&mut agent, &sets).await;
    let asked = agent.next("model/info").await;
    agent.answer(&asked["id"], json!({"id": "m1"})).await;
    assert_eq!(agent.call("east__model", json!({})).await.text(), "m1");
    let prompt = json!({"prompt": "why?", "stream": true});
    assert!(agent.call("west__infer", prompt.clone()).await.failed());

    let mut params = json!({"featureSet": "east.live.inference", "stream": true, "messages": []});
    let posing = have_asked(&mut agent, "inference/request", params.clone()).await;
    assert_eq!(response(&mut agent, posing).await["error"]["code"], -32001);

    agent.call("east__infer", prompt).await.text();
    let native = agent.next("inference/request").await;
    params["featureSet"] = "parrot.thoughts".into();
    let call = have_asked(&mut agent, "inference/request", params).await;
    let relayed = agent.next("inference/request").await;
    for (request, set, text) in [(&relayed, sets[3], "squawk"), (&native, sets[0], "because")] {
        assert_eq!(request["params"]["featureSet"], set);
        let chunk = json!({"requestId": request["id"], "index": 0, "delta": text});
        agent.notify("inference/chunk", chunk).await;
        let answer = json!({"content": text, "model": "m1", "finishReason": "end_turn"});
        agent.answer(&request["id"], answer).await;
    }

    let answer = response(&mut agent, call).await;
    assert_eq!(answer["result"]["content"], "squawk");
    let chunks = heard(&mut agent, "inference/chunk").await;
    assert_eq!(
        Vec::from_iter(chunks.iter().map(|chunk| &chunk["params"])),
        [&json!({"requestId": answer["id"], "index": 0, "delta": "squawk"})]
    );
    eventually("the answer", async || {
        journal(&mut agent, "east").await.len() == 2
    })
    .await;
    let east = journal(&mut agent, "east").await;
    assert_eq!(
        [&east[0]["chunk"], &east[1]["answer"]],
        ["because", "because"]
    );
}

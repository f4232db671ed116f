//! Channels, inference and Claude Code's channel, through the guard.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Cry, ask, crier, town};
use crate::harness::Agent;

const ROOMS: &[&str] = &["crier.rooms"];

async fn accept_channels(agent: &mut Agent) {
    let request = agent.next("channels/register").await;
    assert_eq!(request["params"]["channels"][0]["id"], "square");
    let results = json!({"results": [{"id": "square", "accepted": true}]});
    agent.answer(&request["id"], results).await;
}

async fn accept_message(agent: &mut Agent) -> Cry {
    let request = agent.next("channels/incoming").await;
    let results = json!({"results": [{"accepted": true}]});
    agent.answer(&request["id"], results).await;
    let message = &request["params"]["messages"][0];
    Cry::parse(message["content"][0]["text"].as_str().unwrap())
}

#[tokio::test]
async fn channels_go_both_ways_and_their_messages_outlast_the_agent_and_the_host() {
    let host = crier(&["chat"]).listen().await;
    let mut agent = host.agent(ROOMS).await;
    accept_channels(&mut agent).await;
    let first = accept_message(&mut agent).await;
    let content = json!([{"type": "text", "text": "Hear, hear"}]);
    let reply = json!({"channelId": "square", "conversationId": "1", "content": content});
    let published = agent.request("channels/publish", reply).await;
    assert_eq!(published.result()["messageId"], "Hear, hear");
    let listed = agent.request("channels/list", json!({})).await;
    assert_eq!(listed.result()["channels"][0]["id"], "square");

    let message = |channel, content| json!({"channelId": channel, "content": content});
    let bad = [message("alley", content), message("square", json!("bare"))];
    let response = ask(&mut agent, "channels/incoming", json!({"messages": bad})).await;
    for (index, reason) in ["not registered", "content blocks"].iter().enumerate() {
        let result = &response["result"]["results"][index];
        assert!(result["accepted"] == false && result.to_string().contains(reason));
    }

    let missed = Cry::latest(&mut agent, "status").await.plus(5);
    agent.close().await;
    missed.wait_on(&host.process).await;
    let host = host.terminate().await.listen().await;
    let mut agent = host.agent(ROOMS).await;
    accept_channels(&mut agent).await;
    for count in 1..=missed.number - first.number {
        assert_eq!(accept_message(&mut agent).await, first.plus(count));
    }

    agent.enable(&[]).await;
    let refused = ask(&mut agent, "channels/incoming", json!({"messages": []})).await;
    assert_eq!(refused["error"]["code"], -32002);
}

/// Has the crier register one channel.
async fn register(agent: &mut Agent, id: &str) {
    let channel = json!({"id": id, "type": "street", "label": id, "direction": "bidirectional"});
    let response = ask(agent, "channels/register", json!({"channels": [channel]})).await;
    assert_eq!(response["result"]["results"][0]["accepted"], true);
}

async fn channel_ids(agent: &mut Agent) -> Vec<Value> {
    let listed = agent.request("channels/list", json!({})).await;
    let channels = listed.result()["channels"].as_array().unwrap().iter();
    channels.map(|channel| channel["id"].clone()).collect()
}

#[tokio::test]
async fn channels_outlast_a_second_copys_registration_but_not_their_token() {
    let (served, token) = town(&[]).await;
    let mut old = served.agent("town/crier", &token, ROOMS).await;
    Cry::latest(&mut old, "status").await;
    let mut new = served.agent("town/crier", &token, ROOMS).await;
    register(&mut new, "alley").await;
    register(&mut old, "square").await;
    assert_eq!(channel_ids(&mut new).await, ["alley", "square"]);

    let path = "tenants/town/tokens/ear";
    served.api(Method::DELETE, path, Value::Null).await;
    let token = served.token("town", json!({"name": "ear"})).await;
    let mut successor = served.agent("town/crier", &token, ROOMS).await;
    assert_eq!(channel_ids(&mut successor).await, [""; 0]);
}

#[tokio::test]
async fn inference_needs_the_grant() {
    let host = crier(&[]).listen().await;
    let mut agent = host.agent(&[]).await;
    let messages = [json!({"role": "user", "content": "?"})];
    let thought = json!({"featureSet": "crier.thoughts", "messages": messages});
    let refused = ask(&mut agent, "inference/request", thought.clone()).await;
    assert_eq!(refused["error"]["code"], -32002);

    agent.enable(&["crier.thoughts"]).await;
    let request = json!({"method": "inference/request", "params": thought});
    let call = agent.start_call("ask", request).await;
    let request = agent.next("inference/request").await;
    assert_eq!(request["params"], thought);
    agent.answer(&request["id"], json!({"content": "!"})).await;
    let response: Value = serde_json::from_str(&agent.reply(call).await.text()).unwrap();
    assert_eq!(response["result"]["content"], "!");
}

#[tokio::test]
async fn claudes_channel_needs_the_grant_and_its_permission_relay_passes_neither_way() {
    let host = crier(&["claude"]).listen().await;
    let mut agent = host.agent(&[]).await;
    assert!(!agent.server.to_string().contains("permission"));
    let say = async |agent: &mut Agent, method: &str, params: Value| {
        let method = format!("notifications/claude/{method}");
        let line = json!({"jsonrpc": "2.0", "method": method, "params": params});
        agent.call("say", json!({"lines": [line]})).await.text();
    };
    say(&mut agent, "channel", json!({"content": "ungranted"})).await;

    agent.enable(&["claude.channel"]).await;
    let prompt = json!({"request_id": "abcde", "tool_name": "Bash"});
    let request = "notifications/claude/channel/permission_request";
    agent.notify(request, prompt).await;
    let verdict = json!({"request_id": "abcde", "behavior": "allow"});
    say(&mut agent, "channel/permission", verdict).await;
    say(&mut agent, "channel", json!({"content": 7})).await;
    say(&mut agent, "channel", json!({"content": "granted"})).await;
    assert_eq!(agent.accept_push().await.text(), "granted");
    host.process
        .wait_for_log("`content` must be a string")
        .await;

    let heard = agent.call("heard", json!({})).await.text();
    assert!(!heard.contains("permission_request"), "{heard}");
    assert!(!json!(agent.inbox()).to_string().contains("abcde"));
}

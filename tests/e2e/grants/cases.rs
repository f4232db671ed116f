//! What must hold at every endpoint.

use serde_json::{Value, json};

use super::endpoint::Endpoint;
use crate::harness::{Agent, Reply, eventually};

const CAPABILITY_DENIED: i64 = -32002;
const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;

/// Grants these capabilities, and selects every feature set.
async fn grant(agent: &mut Agent, capabilities: &[&str]) {
    let update = json!({"effectiveCapabilities": capabilities});
    assert_eq!(agent.grant(update).await["accepted"], true);
}

#[track_caller]
fn assert_error(reply: &Reply, code: i64) {
    assert_eq!(reply.0["error"]["code"], code, "{}", reply.0);
}

async fn assert_no_tools(endpoint: &Endpoint, agent: &mut Agent) {
    assert_eq!(agent.tool_names().await, [""; 0]);
    let reply = endpoint.call(agent).await;
    assert_error(&reply, CAPABILITY_DENIED);
    assert_eq!(reply.0["error"]["data"]["capability"], "tools");
}

pub async fn tools_exist_only_while_they_are_granted(endpoint: &Endpoint) {
    let mut agent = endpoint.agent().await;
    assert_no_tools(endpoint, &mut agent).await;

    grant(&mut agent, &["tools"]).await;
    agent.next("notifications/tools/list_changed").await;
    assert!(!endpoint.call(&mut agent).await.failed());
    assert!(agent.tool_names().await.contains(&endpoint.plain_tool()));

    grant(&mut agent, &["pushEvents"]).await;
    assert_no_tools(endpoint, &mut agent).await;
}

pub async fn a_narrowed_grant_ends_a_running_call(endpoint: &Endpoint) {
    let mut agent = endpoint.agent().await;
    grant(&mut agent, &["tools"]).await;
    let call = endpoint.start_endless_call(&mut agent).await;
    eventually("the call to run", async || endpoint.is_stalling().await).await;

    grant(&mut agent, &[]).await;
    assert_error(&agent.reply(call).await, CAPABILITY_DENIED);

    grant(&mut agent, &["tools"]).await;
    assert!(!endpoint.call(&mut agent).await.failed());
}

pub async fn an_event_needs_its_capability_and_its_feature_set(endpoint: &Endpoint) {
    let mut agent = endpoint.agent().await;
    grant(&mut agent, &["tools"]).await;
    assert!(!endpoint.push(&mut agent, "no capability").await);

    let both = ["tools", "pushEvents"];
    let update = json!({"effectiveCapabilities": both, "disabled": [endpoint.events()]});
    agent.grant(update).await;
    assert!(!endpoint.push(&mut agent, "no feature set").await);

    grant(&mut agent, &both).await;
    assert!(endpoint.push(&mut agent, "granted").await);
    let push = agent.accept_push().await;
    assert_eq!(push.text(), "granted");
    assert_eq!(push.params["featureSet"], endpoint.events());
}

pub async fn a_notification_can_disable_but_not_grant(endpoint: &Endpoint) {
    let mut agent = endpoint.agent().await;
    grant(&mut agent, &["tools", "pushEvents"]).await;
    assert!(endpoint.push(&mut agent, "before").await);
    assert_eq!(agent.accept_push().await.text(), "before");

    let sets = [endpoint.events()];
    agent
        .notify("featureSets/update", json!({"disabled": sets}))
        .await;
    assert!(!endpoint.push(&mut agent, "disabled").await);

    let update = json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": sets});
    agent.notify("featureSets/update", update).await;
    assert!(!endpoint.push(&mut agent, "still disabled").await);
    agent.assert_no_push();
}

pub async fn a_malformed_grant_takes_everything(endpoint: &Endpoint) {
    let mut agent = endpoint.agent().await;
    grant(&mut agent, &["tools"]).await;
    let update = json!({"effectiveCapabilities": ["tools"], "deniedCapabilities": ["tools"]});
    assert_error(
        &agent.request("featureSets/update", update).await,
        INVALID_PARAMS,
    );
    assert_no_tools(endpoint, &mut agent).await;

    grant(&mut agent, &["tools"]).await;
    assert!(!endpoint.call(&mut agent).await.failed());
    agent
        .notify("featureSets/update", json!({"disabled": 7}))
        .await;
    assert_no_tools(endpoint, &mut agent).await;
}

pub async fn a_plain_client_has_tools_and_can_send_no_grant(endpoint: &Endpoint) {
    let mut client = endpoint.client().await;
    let update = json!({"effectiveCapabilities": []});
    assert_error(
        &client.request("featureSets/update", update).await,
        INVALID_REQUEST,
    );
    assert!(!endpoint.call(&mut client).await.failed());
}

/// Each guest injects at more than one position, and repeats what it was told of the turn.
pub async fn a_hook_sees_and_injects_only_what_is_granted(endpoint: &Endpoint) {
    let turn = json!({"inferenceId": "1", "userMessage": "in private", "note": "in private"});
    let mut agent = endpoint.agent().await;
    grant(&mut agent, &["tools"]).await;
    let refused = agent.request("context/beforeInference", turn.clone()).await;
    assert_error(&refused, CAPABILITY_DENIED);

    let before_user = "contextHooks.beforeInference.inject.beforeUser";
    grant(&mut agent, &["tools", before_user]).await;
    let reply = agent.request("context/beforeInference", turn).await;
    let injections = reply.result()["contextInjections"].as_array().unwrap();
    let positions: Vec<&Value> = injections.iter().map(|it| &it["position"]).collect();
    assert_eq!(positions, ["beforeUser"]);

    let heard = endpoint.call(&mut agent).await;
    assert!(!heard.failed());
    for seen in [reply.0, heard.0] {
        assert!(!seen.to_string().contains("in private"), "{seen}");
    }
}

//! `mcp-server-time` from PyPI, unchanged.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Agent, Run, Serve, Served},
    network::peer::assert_has,
    wrap::made,
};

async fn assert_converts(agent: &mut Agent) {
    let mut arguments = json!({
        "source_timezone": "Asia/Tokyo", "time": "21:30", "target_timezone": "Asia/Kolkata"
    });
    let text = agent.call("convert_time", arguments.clone()).await.text();
    assert_has(&text, &["T18:00:00+05:30", "-3.5h"]);
    arguments["target_timezone"] = "Mars/Olympus".into();
    let refused = agent.call("convert_time", arguments).await.tool_error();
    assert_has(&refused, &["Mars/Olympus"]);
}

#[tokio::test]
async fn it_converts_a_time_and_takes_its_arguments() {
    let run = Run::file(made("mcp-server-time.wasm"));
    let run = run.flags(&["--", "--local-timezone", "Europe/Oslo"]);
    let mut host = run.stdio().await;
    let listed = host.request("tools/list", json!({})).await;
    assert_eq!(listed.tool_names(), ["convert_time", "get_current_time"]);
    assert_has(&Value::to_string(listed.result()), &["Use 'Europe/Oslo'"]);
    assert_converts(&mut host).await;
}

#[tokio::test]
async fn a_tenant_can_deploy_it() {
    let host = Serve::fresh().start().await;
    host.tenant("acme", json!({})).await;
    let digest = host.upload("acme", &made("mcp-server-time.wasm")).await;
    let body = json!({"plugin": digest, "policy": {}});
    host.api(Method::PUT, &Served::path("acme/time"), body)
        .await;
    let token = host.token("acme", json!({"name": "ada"})).await;
    assert_converts(&mut host.client("acme/time", &token).await).await;
}

//! One `read_events` for all of a tenant's deployments.

use serde_json::json;

use super::{NONE, after, start_waiting};
use crate::{
    harness::{Serve, event_texts, eventually},
    mcp::client::{Client, Transport},
};

#[tokio::test]
async fn one_call_waits_on_every_deployment_that_the_caller_may_read() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/count", "counter", json!({})).await;
    let closed = json!({"tool": ["announce"]});
    served.deploy("acme/closed", "counter", closed).await;
    let token = served.token("acme", json!({"name": "ann"})).await;
    let mut client = served.client("acme", &token).await;
    let mut names = client.tool_names().await;
    names.retain(|name| name.contains("read_events"));
    assert_eq!(names, ["read_events"]);

    for (tool, text) in [("closed__announce", "hidden"), ("count__announce", "one")] {
        client.call(tool, json!({"text": text})).await.text();
    }
    let first = client.read_events(json!({})).await;
    assert_eq!(event_texts(&first), ["one"]);
    let event = &first["events"][0];
    assert_eq!(
        [&event["deployment"], &event["feature_set"]],
        ["count", "count.counter.events"]
    );

    // A deployment that comes during the wait is part of it.
    let waiting = start_waiting(&mut client, &first).await;
    served.deploy("acme/chat", "live", json!({})).await;
    client.call("chat__list_channels", json!({})).await.text();
    client
        .call("chat__say", json!({"text": "two"}))
        .await
        .text();
    let second = client.reply(waiting).await.json();
    assert_eq!(event_texts(&second), ["two"]);
    let message = &second["events"][0];
    assert_eq!(message["reply_with"], "chat__reply_to_channel");
    let reply = json!({"channel_id": message["channel_id"], "text": "hi"});
    client.call("chat__reply_to_channel", reply).await.text();

    let pair = ("2026-07-28", Transport::Http);
    let mut stateless = Client::at(&served.http("acme"), &token, pair, json!({})).await;
    let again = stateless.call("read_events", after(&first)).await.json();
    assert_eq!(event_texts(&again), ["two"]);
    let last = stateless.call("read_events", after(&again)).await.json();
    assert_eq!(event_texts(&last), NONE);

    eventually("the calls to be audited", async || {
        let log = served
            .get("tenants/acme/audit?limit=1000")
            .await
            .to_string();
        log.contains("read_events") && log.contains("reply_to_channel")
    })
    .await;
}

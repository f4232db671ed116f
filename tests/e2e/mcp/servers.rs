//! Servers on stdio, behind the host, for clients of every revision. `third_party` has the rest.

use serde_json::{Value, json};

use super::{Client, STATELESS, Transport, everywhere, since};
use crate::harness::Run;

fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params})
}

async fn heard(client: &mut Client, method: &str) -> Vec<Value> {
    let heard: Vec<Value> =
        serde_json::from_str(&client.call("heard", json!({})).await.text()).unwrap();
    heard
        .into_iter()
        .filter(|message| message["method"] == method)
        .collect()
}

#[tokio::test]
async fn a_stdio_server_serves_every_revision_and_transport() {
    let run = Run::plugin("parrot");
    let host = run.listen().await;
    for pair in everywhere() {
        let mut client = Client::connect(&host, &run, pair, json!({})).await;
        assert_eq!(
            client
                .request("tools/list", json!({}))
                .await
                .tool_names()
                .len(),
            15
        );
        assert_eq!(
            client.call("echo", json!({"text": "héllo"})).await.text(),
            "héllo"
        );
        client.call("absent", json!({})).await.error(-32602);
        assert_eq!(
            client.result("prompts/list", json!({})).await["prompts"][0]["name"],
            "Say hello"
        );
        let prompt = client
            .result("prompts/get", json!({"name": "Say hello"}))
            .await;
        assert_eq!(prompt["messages"][0]["content"]["text"], "hello");
        assert_eq!(
            client.result("resources/list", json!({})).await["resources"][0]["name"],
            "The top perch"
        );
        assert_eq!(
            client.read("perch://top").await.result()["contents"][0]["text"],
            "high"
        );

        if !client.is_stateless() {
            client
                .result("logging/setLevel", json!({"level": "info"}))
                .await;
        }
        let lines = [
            notification(
                "progress",
                json!({"progressToken": "$TOKEN", "progress": 1.5}),
            ),
            notification("message", json!({"level": "debug", "data": "too quiet"})),
            notification(
                "message",
                json!({"level": "error", "logger": "beak", "data": {"seeds": 0}}),
            ),
        ];
        let meta = json!({"progressToken": "mine", "io.modelcontextprotocol/logLevel": "info"});
        client
            .result(
                "tools/call",
                json!({"name": "say", "arguments": {"lines": lines}, "_meta": meta}),
            )
            .await;
        assert_eq!(
            client.heard("notifications/progress"),
            json!([{"progressToken": "mine", "progress": 1.5}])
        );
        assert_eq!(
            client.heard("notifications/message"),
            json!([lines[2]["params"]])
        );
    }
}

#[tokio::test]
async fn questions_pass_between_clients_and_servers_of_either_era() {
    let question = json!({"method": "elicitation/create", "params": {
        "message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
    }});
    let call = json!({"name": "ask", "arguments": question});
    for era in ["handshake", "stateless"] {
        let run = Run::plugin("parrot").flags(&["--", era]);
        let host = run.listen().await;
        for pair in since("2025-11-25") {
            let mut client = Client::connect(&host, &run, pair, json!({"elicitation": {}})).await;
            let answer = json!({"action": "accept", "content": {"name": "Ada"}});
            let reply = client.converse("tools/call", call.clone(), async |asked| {
                assert_eq!(asked["params"], question["params"]);
                answer.clone()
            });
            assert_eq!(
                serde_json::from_str::<Value>(&reply.await.text()).unwrap()["result"],
                answer
            );

            let sampling = json!({"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}});
            let refusal = client.call("ask", sampling).await.0.to_string();
            assert!(
                refusal.contains("No client that supports sampling"),
                "{refusal}"
            );
        }
    }
}

#[tokio::test]
async fn a_servers_request_state_fits_one_request_once() {
    let run = Run::plugin("parrot");
    let host = run.listen().await;
    let mut client = Client::connect(
        &host,
        &run,
        (STATELESS, Transport::Http),
        json!({"roots": {}}),
    )
    .await;
    let mut call = json!({"name": "ask", "arguments": {"method": "roots/list", "params": {}}});
    call["requestState"] = client.result("tools/call", call.clone()).await["requestState"].take();
    let again = client.result("tools/call", call.clone()).await;
    assert_eq!(
        again["resultType"], "input_required",
        "with no answer it is asked again"
    );

    call["requestState"] = again["requestState"].clone();
    call["inputResponses"] = json!({"question": {"roots": []}});
    let other = json!({"name": "echo", "requestState": call["requestState"], "inputResponses": call["inputResponses"]});
    client.request("tools/call", other).await.error(-32602);
    assert!(
        client
            .request("tools/call", call.clone())
            .await
            .text()
            .contains(r#""roots":[]"#)
    );
    client.request("tools/call", call).await.error(-32602);
}

#[tokio::test]
async fn changes_and_cancellations_pass_through_and_subscriptions_outlive_a_crash() {
    let run = Run::plugin("parrot");
    let host = run.listen().await;
    for pair in since("2025-11-25") {
        let mut client = Client::connect(&host, &run, pair, json!({})).await;
        if client.is_stateless() {
            let wanted =
                json!({"promptsListChanged": true, "resourceSubscriptions": ["perch://top"]});
            client
                .start("subscriptions/listen", json!({"notifications": wanted}))
                .await;
            client
                .next("notifications/subscriptions/acknowledged")
                .await;
        } else {
            client.result("prompts/list", json!({})).await;
            client
                .result("resources/subscribe", json!({"uri": "perch://top"}))
                .await;
        }
        client.call("crash", json!({})).await.error(-32603);
        assert_eq!(
            heard(&mut client, "resources/subscribe").await[0]["params"]["uri"],
            "perch://top"
        );

        let lines = [
            notification("resources/updated", json!({"uri": "perch://other"})),
            notification("resources/updated", json!({"uri": "perch://top"})),
            notification("prompts/list_changed", json!({})),
            notification(
                "progress",
                json!({"progressToken": "$TOKEN", "progress": 1}),
            ),
        ];
        let call = json!({"name": "say", "arguments": {"lines": lines, "answer": false}, "_meta": {"progressToken": 1}});
        let id = client.start("tools/call", call).await;
        assert_eq!(
            client.next("notifications/resources/updated").await["uri"],
            "perch://top"
        );
        client.next("notifications/prompts/list_changed").await;
        client.next("notifications/progress").await;
        client.cancel(id).await;
        crate::harness::eventually("the cancellation", async || {
            !heard(&mut client, "notifications/cancelled")
                .await
                .is_empty()
        })
        .await;
    }
}

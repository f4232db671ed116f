//! The rules of MCP that the host keeps towards a client even when a third-party server does not.

use serde_json::{Value, json};

use super::{
    Client, STATELESS, Transport,
    ask::{everything, obliging},
    client::tool_call,
};
use crate::harness::{Host, Run};

const SAMPLE: &str = "sampling/createMessage";
const ELICIT: &str = "elicitation/create";
const SESSION: &str = "2025-11-25";

async fn client(host: &Host, revision: &'static str, capabilities: Value) -> Client {
    Client::at(
        &host.http,
        &host.token,
        (revision, Transport::Socket),
        capabilities,
    )
    .await
}

/// Has the parrot ask. Gives the `params` that the client was asked with, or else what the refusal
/// says.
async fn ask(client: &mut Client, method: &str, params: &Value) -> Result<Value, String> {
    let mut asked = None;
    let answer = async |question: &Value| {
        asked = Some(question["params"].clone());
        obliging(question)
    };
    let call = tool_call("ask", json!({"method": method, "params": params}));
    let reply = client.converse("tools/call", call, answer).await;
    asked.ok_or_else(|| reply.0.to_string())
}

fn sampling(messages: Value) -> Value {
    json!({"messages": messages, "maxTokens": 5})
}

fn page(url: &str) -> Value {
    json!({"mode": "url", "message": "Have a look", "url": url})
}

#[tokio::test]
async fn servers_malformed_question_is_refused_and_never_reaches_the_client() {
    let text = json!({"type": "text", "text": "Hello"});
    let used = json!({"role": "assistant", "content": {"type": "tool_use", "id": "1", "name": "look", "input": {}}});
    let result = json!({"type": "tool_result", "toolUseId": "1", "content": []});
    let form = json!({"type": "object", "properties": {}});
    let mut capabilities = everything();
    capabilities["sampling"] = json!({"tools": {}});
    for era in ["handshake", "stateless"] {
        let host = Run::plugin("parrot").flags(&["--", era]).listen().await;
        for revision in [SESSION, STATELESS] {
            let mut client = client(&host, revision, capabilities.clone()).await;
            for (method, params, mistake) in [
                (
                    SAMPLE,
                    sampling(json!([{"role": "system", "content": text}])),
                    "`role`",
                ),
                (SAMPLE, sampling(json!([{"content": text}])), "`role`"),
                (
                    SAMPLE,
                    sampling(json!([{"role": "user"}])),
                    "messages to sample",
                ),
                (SAMPLE, sampling(json!("Hello")), "`messages`"),
                (SAMPLE, sampling(json!([used])), "needs its `tool_result`"),
                (
                    SAMPLE,
                    sampling(json!([used, {"role": "user", "content": [result, text]}])),
                    "messages to sample",
                ),
                (ELICIT, json!({"requestedSchema": form}), "`message`"),
                (ELICIT, json!({"message": "Who?"}), "`requestedSchema`"),
                (
                    ELICIT,
                    json!({"mode": "voice", "message": "Who?", "requestedSchema": form}),
                    "`mode`",
                ),
                (ELICIT, page("example"), "`url`"),
            ] {
                let refusal = ask(&mut client, method, &params).await.unwrap_err();
                assert!(refusal.contains(mistake), "{params}: {refusal}");
            }
            let sound = sampling(json!([used, {"role": "user", "content": [result]}]));
            assert_eq!(ask(&mut client, SAMPLE, &sound).await, Ok(sound));
        }
    }
}

#[tokio::test]
async fn server_asks_a_client_only_in_the_ways_that_it_declared() {
    let host = Run::plugin("parrot").listen().await;
    let form = json!({"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}});
    let mut with_tools = sampling(json!([]));
    with_tools["tools"] = json!([]);
    for revision in [SESSION, STATELESS] {
        for (declared, method, params, needed) in [
            (
                json!({"sampling": {}}),
                SAMPLE,
                &with_tools,
                "sampling with tools",
            ),
            (
                json!({"elicitation": {}}),
                ELICIT,
                &page("https://example.com/"),
                "elicitation by URL",
            ),
            (
                json!({"elicitation": {"url": {}}}),
                ELICIT,
                &form,
                "elicitation by form",
            ),
        ] {
            let refusal = ask(&mut client(&host, revision, declared).await, method, params)
                .await
                .unwrap_err();
            assert!(refusal.contains(needed), "{refusal}");
        }
    }
}

#[tokio::test]
async fn page_from_a_stateless_server_gets_the_id_that_a_session_needs() {
    let host = Run::plugin("parrot")
        .flags(&["--", "stateless"])
        .listen()
        .await;
    for revision in [SESSION, STATELESS] {
        let mut client = client(&host, revision, everything()).await;
        let asked = ask(&mut client, ELICIT, &page("https://example.com/"))
            .await
            .unwrap();
        assert_eq!(
            asked["elicitationId"].is_string(),
            revision == SESSION,
            "{asked}"
        );
    }
}

#[tokio::test]
async fn notice_that_a_page_is_done_reaches_only_the_servers_own_client() {
    let host = Run::plugin("parrot").listen().await;
    let (mut own, mut other) = (
        client(&host, SESSION, everything()).await,
        client(&host, SESSION, everything()).await,
    );
    let (method, params) = (
        "notifications/elicitation/complete",
        json!({"elicitationId": "1"}),
    );
    own.call(
        "say",
        json!({"lines": [{"jsonrpc": "2.0", "method": method, "params": params}]}),
    )
    .await
    .text();
    assert_eq!(own.next(method).await, params);
    other.call("echo", json!({})).await.text();
    assert_eq!(other.inbox, [] as [Value; 0]);
}

#[tokio::test]
async fn servers_error_never_has_a_closed_or_reserved_code_for_a_stateless_client() {
    let host = Run::plugin("parrot").listen().await;
    let mut client = client(&host, STATELESS, json!({})).await;
    for (sent, heard) in [
        (-32000, -32602),
        (-32002, -32602),
        (-32020, -32603),
        (-32042, -32603),
        (7, 7),
    ] {
        let line = json!({"jsonrpc": "2.0", "id": "$ID", "error": {"code": sent, "message": "no"}});
        client
            .call("say", json!({"lines": [line], "answer": false}))
            .await
            .error(heard);
    }
}

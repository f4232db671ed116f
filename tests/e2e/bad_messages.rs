//! A bad message gets an error, and the session goes on.

use serde_json::json;

use crate::harness::{Agent, Http, Reply, Run};

const MALFORMED: [(&str, i64); 6] = [
    ("not JSON", -32700),
    (r#"{"jsonrpc":"2.0","id":70,"method":"ping""#, -32700),
    ("42", -32600),
    ("[]", -32600),
    (r#"{"jsonrpc":"2.0","id":71,"method":5}"#, -32600),
    (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600),
];

async fn assert_outlives_malformed_messages(agent: &mut Agent) {
    for (text, code) in MALFORMED {
        agent.send_text(text).await;
        Reply(agent.take(text, |frame| frame.get("error").is_some()).await).error(code);
        assert_eq!(agent.call("echo", json!({"text": text})).await.text(), text);
    }
}

#[tokio::test]
async fn websocket_stays_open_after_malformed_messages() {
    let host = Run::plugin("echo").listen().await;
    assert_outlives_malformed_messages(&mut host.agent(&[]).await).await;
}

#[tokio::test]
async fn stdio_stays_open_after_malformed_messages() {
    let mut host = Run::plugin("echo").stdio().await;
    assert_outlives_malformed_messages(&mut host).await;
}

#[tokio::test]
async fn http_session_outlives_malformed_messages() {
    let host = Run::plugin("echo").listen().await;
    let mut http = host.http_session().await;
    for (text, code) in MALFORMED {
        let response = http.post(text).send().await.unwrap();
        assert_eq!(response.status(), 400, "{text}");
        Http::reply(response, None).await.error(code);
        assert_eq!(http.call("echo", json!({"text": text})).await.text(), text);
    }
}

#[tokio::test]
async fn blank_lines_and_crlf_on_stdio_are_harmless() {
    let mut host = Run::plugin("echo").stdio().await;
    host.send_text("\n\r\n{\"jsonrpc\":\"2.0\",\"id\":70,\"method\":\"ping\"}\r")
        .await;
    host.reply(70).await.result();
    assert!(host.inbox().is_empty(), "{:?}", host.inbox());
}

#[tokio::test]
async fn unknown_method_and_tool_are_named() {
    let mut host = Run::plugin("echo").stdio().await;
    assert!(
        host.request("tools/lits", json!({}))
            .await
            .error(-32601)
            .to_string()
            .contains("tools/lits")
    );
    assert!(
        host.call("ehco", json!({}))
            .await
            .error(-32602)
            .to_string()
            .contains("ehco")
    );
}

#[tokio::test]
async fn arguments_that_break_the_schema_are_refused_as_the_revision_says() {
    let run = Run::plugin("counter");
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut host = run.spawn_stdio();
        host.initialize(revision).await;
        host.call("put", json!({"key": "colour", "value": revision}))
            .await
            .text();

        for arguments in [
            json!({"key": "colour"}),
            json!({"key": "colour", "value": 5}),
        ] {
            let reply = host.call("put", arguments).await;
            let message = if revision < "2025-11-25" {
                reply.error(-32602)["message"].to_string()
            } else {
                reply.tool_error()
            };
            assert!(
                message.contains("value"),
                "the argument is not named: {message}"
            );
        }
        assert_eq!(
            host.call("get", json!({"key": "colour"})).await.text(),
            revision
        );
    }
}

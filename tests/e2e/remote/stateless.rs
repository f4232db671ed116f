//! A server that has only MCP 2026-07-28.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse as _, Response},
};
use serde_json::json;

use super::{
    echo,
    mock::{Mock, Seen},
};

fn modern(seen: &Seen) -> Option<Response> {
    let region = |kind| json!({"properties": {"region": {"type": kind, "x-mcp-header": "Region"}}});
    match seen.message["method"].as_str()? {
        method if seen.header("mcp-method") != method => {
            let error = json!({"code": -32020, "message": "Mcp-Method is missing"});
            let body = Json(json!({"jsonrpc": "2.0", "error": error}));
            Some((StatusCode::BAD_REQUEST, body).into_response())
        }
        "server/discover" => Some(seen.answer(json!({
            "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
        }))),
        "tools/list" => Some(seen.answer(json!({"tools": [
            {"name": "echo", "inputSchema": region("string")},
            {"name": "invalid", "inputSchema": region("number")},
        ]}))),
        _ => None,
    }
}

#[tokio::test]
async fn it_is_found_once_and_gets_the_headers_that_its_tools_ask_for() {
    let mock = Mock::with(modern).await;
    let run = mock.run();
    for (region, header) in [("west 1", "west 1"), ("Zoë", "=?base64?Wm/Dqw==?=")] {
        let mut host = run.stdio().await;
        assert_eq!(host.tool_names().await, ["echo"]);
        let arguments = json!({"text": "a", "region": region});
        assert_eq!(host.call("echo", arguments).await.text(), "a");
        let call = mock.all("tools/call").pop().unwrap();
        let names = ["mcp-protocol-version", "mcp-name", "mcp-param-region"];
        let headers = names.map(|name| call.header(name));
        assert_eq!(headers, ["2026-07-28", "echo", header]);
        host.close().await;
    }
    assert_eq!(mock.all("initialize").len(), 1);
    assert!(!mock.all("subscriptions/listen").is_empty());
    assert!(mock.seen().iter().all(|seen| seen.verb == "POST"));
}

#[tokio::test]
async fn a_server_that_changes_its_era_is_probed_again_within_the_call() {
    let is_modern = Arc::new(AtomicBool::new(true));
    let flag = is_modern.clone();
    let mock = Mock::with(move |seen| {
        if flag.load(SeqCst) {
            return modern(seen);
        }
        let refusal = || StatusCode::BAD_REQUEST.into_response();
        seen.is("server/discover").then(refusal)
    });
    let mock = mock.await;
    let run = mock.run().flags(&["--allow", "changes"]);
    for _ in 0..2 {
        let mut host = run.stdio().await;
        assert_eq!(echo(&mut host, "a").await.text(), "a");
        host.close().await;
        is_modern.store(false, SeqCst);
    }
}

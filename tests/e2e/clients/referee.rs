//! The check on every frame can fail. These tests need MCP's schemas, so `make test` leaves them
//! out without those.

use serde_json::{Value, json};

use crate::harness::{Referee, schemas_are_present};

/// Judges a frame that follows a request with the id 1.
fn judge(revision: &str, method: &str, mut frame: Value) -> Result<(), String> {
    assert!(
        schemas_are_present(),
        "this test needs MCP's schemas in $VIVARIUM_VECTORS/mcp-schema"
    );
    let mut referee = Referee::default();
    let mut params = json!({});
    if revision == "2026-07-28" {
        params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": revision});
    } else {
        referee.sent(r#"{"id": 0, "method": "initialize"}"#);
        let server = json!({"protocolVersion": revision, "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}});
        referee.received(&json!({"jsonrpc": "2.0", "id": 0, "result": server}));
    }
    referee.sent(&json!({"id": 1, "method": method, "params": params}).to_string());
    frame["jsonrpc"] = "2.0".into();
    referee.judge(&frame)
}

#[test]
fn a_result_is_judged_by_its_request_and_its_revision() {
    let allows = |revision, method, result: &Value| {
        judge(revision, method, json!({"id": 1, "result": result})).is_ok()
    };
    let link = json!({"content": [{"type": "resource_link", "uri": "a://b", "name": "b"}]});
    assert!(allows("2025-06-18", "tools/call", &link));
    assert!(!allows("2025-06-18", "tools/list", &link));
    assert!(!allows("2025-03-26", "tools/call", &link));
    assert!(
        !allows("2026-07-28", "tools/call", &link),
        "it has no resultType"
    );
    assert!(!allows(
        "2025-11-25",
        "tools/call",
        &json!({"content": [{"type": "resource", "uri": "a://b"}]})
    ));

    let mut list = json!({"resultType": "complete", "tools": [], "cacheScope": "private"});
    assert!(!allows("2026-07-28", "tools/list", &list));
    list["ttlMs"] = 0.into();
    assert!(allows("2026-07-28", "tools/list", &list));
}

#[test]
fn requests_notifications_and_errors_are_judged_too() {
    let allows = |revision, frame| judge(revision, "tools/call", frame).is_ok();
    let updated = |params| json!({"method": "notifications/resources/updated", "params": params});
    assert!(allows("2024-11-05", updated(json!({"uri": "a://b"}))));
    assert!(!allows("2024-11-05", updated(json!({}))));
    assert!(allows(
        "2025-11-25",
        json!({"id": 7, "method": "roots/list"})
    ));
    assert!(!allows(
        "2026-07-28",
        json!({"id": 7, "method": "roots/list"})
    ));
    assert!(!allows(
        "2025-11-25",
        json!({"id": 7, "method": "push/event"})
    ));
    assert!(
        !allows("2025-11-25", json!({"id": 2, "result": {}})),
        "it answers nothing"
    );
    assert!(allows(
        "2026-07-28",
        json!({"id": 1, "error": {"code": -32602, "message": "no"}})
    ));
    assert!(!allows(
        "2026-07-28",
        json!({"id": 1, "error": {"code": -32022, "message": "no list of versions"}})
    ));
}

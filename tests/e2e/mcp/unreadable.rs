//! JSON that Rust's types do not hold, in both directions. It passes whole, or its request fails
//! and says why.

use serde_json::{Value, json};

use super::{CAPABILITIES, Client, STATELESS, Transport, VERSION};
use crate::harness::{Http, LATEST_HANDSHAKE, Reply, Run, Serve};

/// The arguments with which the parrot answers a call with exactly this text as its `result` or
/// `error`.
fn answering(member: &str, text: &str) -> Value {
    json!({"lines": [format!(r#"{{"jsonrpc":"2.0","id":"$ID","{member}":{text}}}"#)], "answer": false})
}

fn call_text(id: u64, tool: &str, members: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}",{members}}}}}"#
    )
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[track_caller]
fn assert_says(reply: &Reply, code: i64, cause: &str) {
    assert!(
        reply.error(code)["message"]
            .as_str()
            .unwrap()
            .contains(cause),
        "expected {cause:?} in {}",
        reply.0
    );
}

#[tokio::test]
async fn a_servers_members_arrive_or_fail_the_call_at_either_endpoint() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/bird", "parrot", json!({})).await;
    for (place, say) in [("acme/bird", "say"), ("acme", "bird__say")] {
        for revision in [LATEST_HANDSHAKE, STATELESS] {
            let pair = (revision, Transport::Http);
            let mut client =
                Client::at(&served.http(place), &served.admin_token, pair, json!({})).await;
            let cut = r#"{"content":[{"type":"text","text":"Ship \ud83d"}],"_meta":{"a/b":"\ude80"},"x\ud83d":1}"#;
            let reply = client.call(say, answering("result", cut)).await;
            assert_eq!(reply.text(), "Ship \u{fffd}");
            assert_eq!(
                (
                    &reply.result()["_meta"]["a/b"],
                    &reply.result()["x\u{fffd}"]
                ),
                (&json!("\u{fffd}"), &json!(1))
            );
            let reply = client
                .call(
                    say,
                    answering("error", r#"{"code":7,"message":"No \ud83d"}"#),
                )
                .await;
            assert_says(&reply, 7, "No \u{fffd}");

            for (result, cause) in [
                (
                    r#"{"content":[{"type":"text","text":"a","weight":1e999}]}"#,
                    "`content`",
                ),
                (
                    r#"{"content":[{"type":"text","text":"a","id":18446744073709551617}]}"#,
                    "18446744073709551617",
                ),
                (r#"{"content":[],"_meta":{"a/b":1e999}}"#, "`_meta`"),
                (
                    r#"{"content":[],"structuredContent":{"mean":NaN}}"#,
                    "bad message",
                ),
                (&format!(r#"{{"content":{}}}"#, nested(200)), "deeper"),
            ] {
                assert_says(
                    &client.call(say, answering("result", result)).await,
                    -32603,
                    cause,
                );
            }
            let reply = client
                .call(
                    say,
                    answering("error", r#"{"code":"E7","message":"Out of seeds"}"#),
                )
                .await;
            assert_says(&reply, -32603, "Out of seeds");
        }
    }
}

#[tokio::test]
async fn a_structured_result_that_a_revision_cannot_carry_arrives_as_text() {
    let mut host = Run::plugin("parrot").spawn_stdio();
    host.initialize("2025-03-26").await;
    let result = r#"{"content":[],"structuredContent":{"seeds":3},"_meta":[]}"#;
    assert_eq!(
        host.call("say", answering("result", result)).await.text(),
        r#"{"seeds":3}"#
    );
}

#[tokio::test]
async fn a_list_that_cannot_be_read_fails_and_an_entry_that_is_left_out_is_logged() {
    let host = Run::plugin("parrot")
        .flags(&["--", "garbled"])
        .listen()
        .await;
    let mut http = host.http_session().await;
    assert_says(
        &http.request("resources/list", json!({})).await,
        -32603,
        "`resources`",
    );
    let prompts = http.request("prompts/list", json!({})).await;
    assert_eq!(
        prompts.result()["prompts"],
        json!([{"name": "whistle"}, {"name": "sing"}])
    );
    for line in [
        "no string names: name 7",
        "not a string: name \"whistle\"",
        "have no name: name \"sing\"",
    ] {
        host.process.wait_for_log(line).await;
    }
}

#[tokio::test]
async fn a_servers_bad_request_is_refused_and_fails_no_call() {
    let mut host = Run::plugin("parrot").stdio().await;
    let request = format!(
        r#"{{"jsonrpc":"2.0","id":"$ID","method":"ping","params":{{"a":{}}}}}"#,
        nested(200)
    );
    assert_eq!(
        host.call("say", json!({"lines": [request]})).await.text(),
        "said"
    );
    assert!(
        host.call("heard", json!({}))
            .await
            .text()
            .contains("nests deeper")
    );
}

#[tokio::test]
async fn a_lone_surrogate_from_an_agent_reaches_a_plugin_or_a_server_as_a_replacement() {
    for guest in ["echo", "parrot"] {
        let host = Run::plugin(guest).listen().await;
        let call = call_text(70, "echo", r#""arguments":{"text":"Ship \ud83d"}"#);
        let mut socket = host.dial().await;
        socket.initialize(LATEST_HANDSHAKE).await;
        socket.send_text(&call).await;
        assert_eq!(socket.reply(70).await.text(), "Ship \u{fffd}");
        let response = host.http_session().await.post(call).send().await.unwrap();
        assert_eq!(Http::reply(response, None).await.text(), "Ship \u{fffd}");
    }
}

#[tokio::test]
async fn an_agents_member_that_cannot_be_read_fails_its_request_by_name() {
    let host = Run::plugin("echo").listen().await;
    let http = host.http_session().await;
    let stateless = format!(r#""{VERSION}":"{STATELESS}","{CAPABILITIES}":{{}}"#);
    for (members, cause) in [
        (
            r#""arguments":{"text":"a"},"_meta":{"progressToken":1,"a/b":1e999}"#.into(),
            "`_meta`",
        ),
        (
            format!(r#""arguments":{{"text":"a"}},"_meta":{{{stateless},"a/b":1e999}}"#),
            "`_meta`",
        ),
        (
            r#""arguments":{"text":"a","weight":1e999}"#.into(),
            "number out of range",
        ),
    ] {
        let response = http
            .post(call_text(70, "echo", &members))
            .send()
            .await
            .unwrap();
        assert_says(&Reply(response.json().await.unwrap()), -32602, cause);
    }
}

#[tokio::test]
async fn an_agents_answer_that_nests_too_deep_fails_the_question() {
    let mut host = Run::plugin("parrot").spawn_stdio();
    host.initialize_with(LATEST_HANDSHAKE, json!({"roots": {}}))
        .await;
    let call = host
        .start_call("ask", json!({"method": "roots/list", "params": {}}))
        .await;
    let id = host.next("roots/list").await["id"].take();
    host.send_text(&format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"roots":[],"a":{}}}}}"#,
        nested(70)
    ))
    .await;
    let reply = Reply(
        host.take("a reply", |frame| frame.get("method").is_none())
            .await,
    );
    assert_eq!(reply.0["id"], call);
    assert!(reply.text().contains("json-depth"), "{}", reply.0);
}

//! Elicitation, sampling and roots: one guest, whichever way the revision carries a question.

mod rounds;

use serde_json::{Value, json};

use super::{
    Almanac, Client, REVISIONS, STATELESS, Transport, client::tool_call, everywhere, since,
    with_handshake,
};
use crate::harness::Reply;

pub fn everything() -> Value {
    json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}})
}

pub fn accept(name: &str) -> Value {
    json!({"action": "accept", "content": {"name": name}})
}

pub fn obliging(question: &Value) -> Value {
    match question["method"].as_str().unwrap() {
        "roots/list" => json!({"roots": [{"uri": "file:///project"}]}),
        "sampling/createMessage" => {
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "fern"}})
        }
        _ => accept("Ada"),
    }
}

/// Calls a tool and answers in kind. Gives the `params` of the questions too.
async fn oblige(client: &mut Client, tool: &str, arguments: Value) -> (Reply, Vec<Value>) {
    let mut asked = Vec::new();
    let answer = async |question: &Value| {
        asked.push(question["params"].clone());
        obliging(question)
    };
    (
        client
            .converse("tools/call", tool_call(tool, arguments), answer)
            .await,
        asked,
    )
}

#[tokio::test]
async fn tools_prompts_and_resources_can_sample_and_list_roots() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client_with(pair, everything()).await;
        let (reply, asked) = oblige(&mut client, "survey", json!({})).await;
        assert_eq!(reply.text(), "fern file:///project");
        let message = json!({"role": "user", "content": {"type": "text", "text": "Say a word"}});
        assert_eq!(
            asked,
            [json!({"messages": [message], "maxTokens": 5}), json!({})]
        );
        for (method, params, at) in [
            (
                "prompts/get",
                json!({"name": "locate"}),
                "/messages/0/content/text",
            ),
            (
                "resources/read",
                json!({"uri": "almanac://here"}),
                "/contents/0/text",
            ),
        ] {
            // Each call asks afresh, so it sees the roots as they are now.
            let reply = client
                .converse(
                    method,
                    params,
                    async |_| json!({"roots": [{"uri": format!("file:///{method}")}]}),
                )
                .await;
            assert_eq!(
                reply.result().pointer(at),
                Some(&json!(format!("file:///{method}")))
            );
        }
    }
}

#[tokio::test]
async fn refusal_reaches_the_guest_and_a_malformed_answer_fails_the_call() {
    let almanac = Almanac::start().await;
    for pair in since("2025-06-18") {
        let mut client = almanac.client_with(pair, everything()).await;
        for (answer, expected) in [
            (json!({"action": "decline"}), Ok("declined")),
            (json!({"action": "cancel"}), Ok("cancelled")),
            (
                json!({"action": "accept", "content": {"name": 5}}),
                Err("does not fit the form"),
            ),
            (json!({"action": "maybe"}), Err("`action`")),
        ] {
            let reply = client
                .converse(
                    "tools/call",
                    tool_call("enrol", json!({"id": "a"})),
                    async |_| answer.clone(),
                )
                .await;
            assert!(
                expected.map_or_else(
                    |text| reply.tool_error().contains(text),
                    |text| reply.text().starts_with(text)
                ),
                "{reply:?}"
            );
        }
        let reply = client
            .converse(
                "tools/call",
                tool_call("nag", json!({})),
                async |_| json!({"roots": 5}),
            )
            .await;
        assert!(reply.tool_error().contains("`roots`"));
    }
}

#[tokio::test]
async fn client_is_asked_only_what_it_declared() {
    let almanac = Almanac::start().await;
    let (page, with_tools) = (
        json!({"url": "https://example.com/"}),
        json!({"blocks": [], "extra": {"tools": []}}),
    );
    for revision in REVISIONS {
        for (declared, tool, arguments, required) in [
            (json!({}), "nag", json!({}), json!({"roots": {}})),
            (
                json!({"roots": {}}),
                "sample",
                json!({"blocks": [], "extra": {}}),
                json!({"sampling": {}}),
            ),
            (
                json!({"sampling": {}}),
                "sample",
                with_tools.clone(),
                json!({"sampling": {"tools": {}}}),
            ),
            (
                json!({"elicitation": {"url": {}}}),
                "enrol",
                json!({"id": "a"}),
                json!({"elicitation": {"form": {}}}),
            ),
            (
                json!({"elicitation": {}}),
                "visit",
                page.clone(),
                json!({"elicitation": {"url": {}}}),
            ),
        ] {
            let mut client = almanac
                .client_with((revision, Transport::Socket), declared)
                .await;
            let (reply, asked) = oblige(&mut client, tool, arguments).await;
            assert!(asked.is_empty(), "{asked:?}");
            match client.is_stateless() {
                true => assert_eq!(
                    reply.error(-32021)["data"]["requiredCapabilities"],
                    required
                ),
                false => assert!(reply.tool_error().contains("does not support")),
            }
        }
    }
    let mut client = almanac
        .client_with((STATELESS, Transport::Socket), everything())
        .await;
    oblige(&mut client, "survey", json!({})).await.0.text();
    client.capabilities = json!({});
    client.call("survey", json!({})).await.error(-32021);
}

#[tokio::test]
async fn question_that_its_revision_lacks_is_not_sent() {
    let almanac = Almanac::start().await;
    let form = |field| json!({"schema": {"type": "object", "properties": {"name": field}}});
    let choices = json!({"type": "array", "items": {"type": "string", "enum": ["a"]}});
    for revision in REVISIONS {
        let mut client = almanac
            .client_with((revision, Transport::Socket), everything())
            .await;
        for (tool, arguments, since) in [
            ("form", form(json!({"type": "string"})), "2025-06-18"),
            ("form", form(choices.clone()), "2025-11-25"),
            ("form", form(json!({"type": "object"})), "never"),
            (
                "visit",
                json!({"url": "https://example.com/"}),
                "2025-11-25",
            ),
            ("visit", json!({"url": "javascript:void(0)"}), "never"),
            ("visit", json!({"url": "example"}), "never"),
        ] {
            let (reply, asked) = oblige(&mut client, tool, arguments.clone()).await;
            assert_eq!(
                asked.len(),
                usize::from(revision >= since),
                "{arguments}: {reply:?}"
            );
            for params in asked.iter().filter(|_| tool == "visit") {
                assert_eq!(
                    json!([params["mode"], params["message"], params["url"]]),
                    json!(["url", "Have a look", arguments["url"]])
                );
                assert_eq!(params["elicitationId"].is_string(), revision != STATELESS);
            }
        }
    }
}

#[tokio::test]
async fn message_to_sample_from_needs_content_and_the_role_of_user_or_assistant() {
    let almanac = Almanac::start().await;
    let text = json!({"type": "text", "text": "Hello"});
    for revision in ["2025-06-18", STATELESS] {
        let mut client = almanac
            .client_with((revision, Transport::Socket), everything())
            .await;
        for (role, blocks) in [
            ("system", json!([text])),
            ("", json!([text])),
            ("user", json!([])),
        ] {
            let (reply, asked) = oblige(
                &mut client,
                "sample_as",
                json!({"role": role, "blocks": blocks}),
            )
            .await;
            assert!(asked.is_empty(), "{asked:?}");
            assert!(
                reply
                    .tool_error()
                    .contains("inline content, from `user` or `assistant`"),
                "{reply:?}"
            );
        }
        for role in ["user", "assistant"] {
            let (_, asked) = oblige(
                &mut client,
                "sample_as",
                json!({"role": role, "blocks": [text]}),
            )
            .await;
            assert_eq!(
                asked[0]["messages"],
                json!([{"role": role, "content": text}])
            );
        }
    }
}

#[tokio::test]
async fn sampling_pairs_each_use_of_a_tool_with_its_result() {
    let almanac = Almanac::start().await;
    let used = json!({"type": "tool_use", "id": "1", "name": "look", "input": {}});
    let result = |id| json!({"type": "tool_result", "toolUseId": id, "content": []});
    let (text, link) = (
        json!({"type": "text", "text": ""}),
        json!({"type": "resource_link", "name": "a", "uri": "x://a"}),
    );
    for revision in ["2025-11-25", STATELESS] {
        let mut client = almanac
            .client_with(
                (revision, Transport::Socket),
                json!({"sampling": {"tools": {}}}),
            )
            .await;
        for blocks in [
            json!([used]),
            json!([used, text]),
            json!([used, result("2")]),
            json!([text, result("1")]),
            json!([link]),
        ] {
            let (reply, asked) = oblige(
                &mut client,
                "sample",
                json!({"blocks": blocks, "extra": {}}),
            )
            .await;
            assert!(
                asked.is_empty() && reply.tool_error().contains("messages to sample"),
                "{blocks}"
            );
        }
        let arguments =
            json!({"blocks": [used, result("1")], "extra": {"includeContext": "allServers"}});
        let (reply, asked) = oblige(&mut client, "sample", arguments).await;
        assert_eq!(reply.text(), "fern");
        assert_eq!(
            (
                &asked[0]["messages"][2]["content"],
                asked[0].get("includeContext")
            ),
            (&result("1"), None)
        );
    }
}

#[tokio::test]
async fn a_message_to_sample_from_may_hold_several_blocks() {
    let almanac = Almanac::start().await;
    let used = |id| json!({"type": "tool_use", "id": id, "name": "look", "input": {}});
    let result = |id| json!({"type": "tool_result", "toolUseId": id, "content": []});
    let text = json!({"type": "text", "text": "Looking"});
    let turn = json!([text, used("1"), used("2")]);
    let mut client = almanac
        .client_with(
            (STATELESS, Transport::Socket),
            json!({"sampling": {"tools": {}}}),
        )
        .await;
    for answer in [
        json!([result("1")]),
        json!([result("1"), result("1")]),
        json!([result("1"), result("2"), text]),
    ] {
        let (reply, asked) = oblige(
            &mut client,
            "sample",
            json!({"blocks": [turn, answer], "extra": {}}),
        )
        .await;
        assert!(
            asked.is_empty() && reply.tool_error().contains("messages to sample"),
            "{answer}"
        );
    }
    let answer = json!([result("2"), result("1")]);
    let (_, asked) = oblige(
        &mut client,
        "sample",
        json!({"blocks": [turn, answer], "extra": {}}),
    )
    .await;
    assert_eq!(
        (
            &asked[0]["messages"][1]["content"],
            &asked[0]["messages"][2]["content"]
        ),
        (&turn, &answer)
    );

    let mut older = almanac
        .client_with(("2025-06-18", Transport::Socket), json!({"sampling": {}}))
        .await;
    let (_, asked) = oblige(
        &mut older,
        "sample",
        json!({"blocks": [[text, text]], "extra": {}}),
    )
    .await;
    let each = json!({"role": "assistant", "content": text});
    assert_eq!(
        asked[0]["messages"].as_array().unwrap()[1..],
        [each.clone(), each]
    );
}

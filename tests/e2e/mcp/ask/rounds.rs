//! A call runs again after each round of answers, until it has them all or gives up.

use super::*;

#[tokio::test]
async fn nothing_commits_before_the_answer_and_the_call_keeps_its_id() {
    let almanac = Almanac::start().await;
    let mut reader = almanac.client((STATELESS, Transport::Http)).await;
    for pair in since("2025-06-18") {
        let mut client = almanac.client_with(pair, everything()).await;
        let (id, mut call_ids) = (client.label.clone(), Vec::new());
        let answer = async |question: &Value| {
            assert_eq!(
                (&question["method"], question["params"].get("mode")),
                (&json!("elicitation/create"), None)
            );
            assert_eq!(
                question["params"]["requestedSchema"]["required"],
                json!(["name"])
            );
            assert_eq!(reader.note(&id).await, None);
            call_ids.push(question["params"]["message"].as_str().unwrap().to_owned());
            accept("Ada")
        };
        let reply = client
            .converse("tools/call", tool_call("enrol", json!({"id": id})), answer)
            .await;
        assert_eq!(
            (reply.text(), call_ids.len()),
            (format!("Ada {}", call_ids[0]), 1)
        );
        assert_eq!(reader.note(&id).await.as_deref(), Some("enrolled"));
    }
}

#[tokio::test]
async fn answer_holds_only_while_its_question_stays_the_same() {
    let almanac = Almanac::start().await;
    let mut writer = almanac.client((STATELESS, Transport::Http)).await;
    for pair in since("2025-06-18") {
        let mut client = almanac.client_with(pair, everything()).await;
        let (topic, mut names) = (client.label.clone(), vec!["Fresh", "Stale"]);
        let answer = async |_: &Value| {
            writer
                .call("jot", json!({"id": "topic", "text": topic}))
                .await
                .text();
            accept(names.pop().unwrap())
        };
        assert!(
            client
                .converse("tools/call", tool_call("enrol", json!({"id": "a"})), answer)
                .await
                .text()
                .starts_with("Fresh")
        );
    }
}

#[tokio::test]
async fn questions_end_after_sixteen_rounds_and_none_may_follow_an_outside_effect() {
    let almanac = Almanac::start().await;
    for (index, pair) in everywhere().into_iter().enumerate() {
        let mut client = almanac.client_with(pair, everything()).await;
        let (reply, asked) = oblige(&mut client, "nag", json!({})).await;
        assert!(
            asked.len() == 16 && reply.tool_error().contains("16 rounds"),
            "{reply:?}"
        );
        let (reply, asked) = oblige(&mut client, "ask_late", json!({})).await;
        assert!(
            asked.is_empty() && reply.tool_error().contains("ask first"),
            "{reply:?}"
        );
        assert_eq!(almanac.desk.read("late").len(), index + 1);
    }
}

#[tokio::test]
async fn question_is_withdrawn_with_its_call_and_fails_it_when_refused() {
    let almanac = Almanac::start().await;
    for pair in with_handshake() {
        let mut client = almanac.client_with(pair, everything()).await;
        let is_question = |frame: &Value| frame["method"] == "roots/list";
        let id = client
            .start("tools/call", tool_call("nag", json!({})))
            .await;
        let first = client.take(is_question).await;
        client.cancel(id).await;
        assert_eq!(
            client.next("notifications/cancelled").await["requestId"],
            first["id"]
        );
        client
            .send(json!({"jsonrpc": "2.0", "id": first["id"], "result": obliging(&first)}))
            .await;

        let id = client
            .start("tools/call", tool_call("nag", json!({})))
            .await;
        let second = client.take(is_question).await;
        assert!(second["id"].is_u64() && second["id"] != first["id"]);
        client.send(json!({"jsonrpc": "2.0", "id": second["id"], "error": {"code": -1, "message": "not now"}})).await;
        assert!(client.reply(id).await.tool_error().contains("not now"));
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
    }
}

#[tokio::test]
async fn only_the_session_that_was_asked_can_answer() {
    let almanac = Almanac::start().await;
    let pair = ("2025-11-25", Transport::Http);
    let (mut client, mut other) = (
        almanac.client_with(pair, everything()).await,
        almanac.client_with(pair, everything()).await,
    );
    let answer = async |question: &Value| {
        other
            .send(json!({"jsonrpc": "2.0", "id": question["id"], "result": accept("Other")}))
            .await;
        accept("Ada")
    };
    assert!(
        client
            .converse("tools/call", tool_call("enrol", json!({"id": "a"})), answer)
            .await
            .text()
            .starts_with("Ada")
    );
}

use serde_json::{Value, json};
use vivarium_agent::{Error, Options, Position, Turn, Usage, Wishes};
use vivarium_protocol::object;

use crate::{
    script::{denying, result},
    socket::session_with,
};

const HOOK: &str = "context/beforeInference";

fn manifest() -> Value {
    let sets = json!({"recall": {"uses": ["contextHooks.beforeInference.inject.beforeUser"]}});
    json!({"contextHooks": true, "inferenceLifecycle": true, "modelInfo": true, "featureSets": sets})
}

fn under(wishes: Wishes) -> Options {
    Options {
        wishes,
        ..Options::default()
    }
}

fn turn() -> Turn {
    let (user_message, model) = (Some("private".into()), json!({"id": "m"}));
    Turn {
        inference_id: "i".into(),
        conversation_id: "c".into(),
        turn_index: 3,
        user_message,
        model,
        channels: None,
    }
}

fn injections(set: &str, positions: &[&str]) -> Value {
    let content = json!([{"type": "resource", "uri": "https://memory.test/1"}]);
    let each = positions
        .iter()
        .map(|position| json!({"namespace": "n", "position": position, "content": content}));
    json!({"featureSet": set, "contextInjections": each.collect::<Vec<_>>()})
}

#[tokio::test]
async fn the_hook_sees_the_users_message_only_if_it_may_observe() {
    let (blind, turn) = (denying("contextHooks.beforeInference.observe"), turn());
    for (wishes, seen) in [(Wishes::default(), json!("private")), (blind, Value::Null)] {
        let (agent, mut server) = session_with(under(wishes), manifest()).await;
        let (_, params) = tokio::join!(
            agent.before_inference(&turn),
            server.answer(HOOK, json!({}))
        );
        assert_eq!(
            (params.get("userMessage"), &params["turnIndex"]),
            (Some(&seen), &json!(3))
        );
    }
}

#[tokio::test]
async fn each_injection_is_authorised_against_the_grant_at_receipt() {
    let ((agent, mut server), turn) = (session_with(Options::default(), manifest()).await, turn());
    let (contribution, ()) = tokio::join!(agent.before_inference(&turn), async {
        let (hook, wishes) = (
            server.hear().await,
            denying("contextHooks.beforeInference.inject.afterUser"),
        );
        let accept = server.answer("featureSets/update", json!({"accepted": true}));
        tokio::join!(agent.regrant(&wishes), accept).0.unwrap();
        server
            .say(result(
                &hook,
                injections("recall", &["system", "beforeUser", "afterUser", "top"]),
            ))
            .await;
    });
    let contribution = contribution.unwrap();
    let [kept] = &contribution.injections[..] else {
        panic!("{contribution:?}")
    };
    assert_eq!(
        (kept.position, contribution.dropped.len()),
        (Position::BeforeUser, 3)
    );
    let text = kept.content.text("");
    assert!(
        text.contains("[ref_") && !text.contains("memory.test"),
        "{text}"
    );

    // The feature set that a response claims neither gives nor takes (§5.4).
    let answer = server.answer(HOOK, injections("undeclared", &["beforeUser", "system"]));
    let contribution = tokio::join!(agent.before_inference(&turn), answer)
        .0
        .unwrap();
    assert_eq!(
        contribution
            .injections
            .iter()
            .map(|kept| kept.position)
            .collect::<Vec<_>>(),
        [Position::BeforeUser]
    );
}

#[tokio::test]
async fn a_silent_hook_times_out_and_the_session_goes_on() {
    let (agent, mut server) = session_with(Options::default(), manifest()).await;
    assert!(
        matches!(agent.before_inference(&turn()).await, Err(Error::Timeout { after, .. }) if after.as_secs() == 5)
    );
    assert_eq!(
        [
            server.hear().await["method"].take(),
            server.hear().await["method"].take()
        ],
        [HOOK, "notifications/cancelled"]
    );
    assert!(server.is_silent().await);
}

#[tokio::test]
async fn a_server_that_is_granted_neither_hears_nothing_of_a_turn() {
    let wishes = Wishes {
        allow: vec!["tools".into()],
        ..Wishes::default()
    };
    let ((agent, mut server), turn) = (session_with(under(wishes), manifest()).await, turn());
    assert!(
        agent
            .before_inference(&turn)
            .await
            .unwrap()
            .injections
            .is_empty()
    );
    agent
        .start_turn(&turn)
        .await
        .unwrap()
        .complete(None)
        .await
        .unwrap();
    assert!(server.is_silent().await);
}

#[tokio::test]
async fn every_started_turn_ends_once_and_carries_no_content() {
    let ((agent, mut server), turn) = (
        session_with(under(denying("modelInfo")), manifest()).await,
        turn(),
    );
    let usage = Usage {
        input_tokens: 5,
        output_tokens: 2,
    };
    agent
        .start_turn(&turn)
        .await
        .unwrap()
        .complete(Some(usage))
        .await
        .unwrap();
    agent.start_turn(&turn).await.unwrap().fail().await.unwrap();
    drop(agent.start_turn(&turn).await.unwrap());
    for phase in [
        "started",
        "completed",
        "started",
        "failed",
        "started",
        "aborted",
    ] {
        let mut expected =
            json!({"inferenceId": "i", "conversationId": "c", "turnIndex": 3, "phase": phase});
        if phase == "completed" {
            expected["usage"] = json!({"inputTokens": 5, "outputTokens": 2});
        }
        assert_eq!(server.hear().await["params"], expected);
    }
    assert!(server.is_silent().await);
}

#[tokio::test]
async fn a_calls_checkpoint_can_be_rolled_back_to() {
    let (agent, mut server) = session_with(Options::default(), manifest()).await;
    let answer = server.answer(
        "tools/call",
        json!({"content": [], "state": {"checkpoint": "k1"}}),
    );
    let state = tokio::join!(agent.call_tool("t", object! {}, drop), answer)
        .0
        .unwrap()
        .state
        .unwrap();
    let answer = server.answer(
        "state/rollback",
        json!({"checkpoint": "k1", "success": false, "reason": "sent"}),
    );
    let (outcome, params) = tokio::join!(
        agent.rollback("recall", state["checkpoint"].as_str().unwrap()),
        answer
    );
    assert_eq!(params, json!({"featureSet": "recall", "checkpoint": "k1"}));
    assert_eq!(
        outcome.map(|outcome| (outcome.success, outcome.reason)),
        Ok((false, Some("sent".into())))
    );
}

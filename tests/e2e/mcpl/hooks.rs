//! Context hooks and the inference lifecycle (MCPL §10).

use serde_json::{Value, json};

use super::{
    AFTER_USER, BEFORE_USER, OBSERVE, SYSTEM, agent, each, journal, journal_until, live, policy,
};
use crate::harness::{Agent, get};

const HOOK: &str = "context/beforeInference";

fn turn(conversation: &str) -> Value {
    json!({"inferenceId": "i1", "conversationId": conversation, "turnIndex": 7, "userMessage": "a secret", "model": {"id": "m1"}})
}

async fn phase(agent: &mut Agent, id: &str, phase: &str) {
    agent
        .notify(
            "inference/lifecycle",
            json!({"inferenceId": id, "phase": phase}),
        )
        .await;
}

#[tokio::test]
async fn each_position_is_granted_on_its_own() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let cases: [(&[&str], &[&str]); 5] = [
        (&[SYSTEM], &["system"]),
        (&[BEFORE_USER], &["beforeUser"]),
        (&[AFTER_USER], &["afterUser"]),
        (&[OBSERVE], &[]),
        (&[SYSTEM, AFTER_USER], &["system", "afterUser"]),
    ];
    for (granted, positions) in cases {
        agent.grant(policy(granted)).await;
        let reply = agent.request(HOOK, turn("")).await;
        assert_eq!(
            each(&reply.result()["contextInjections"], "position"),
            positions
        );
        assert!(
            agent
                .feature_sets()
                .contains(&reply.result()["featureSet"].as_str().unwrap()),
            "{reply:?}"
        );
    }
}

#[tokio::test]
async fn observer_hears_the_user_and_its_injection_is_complete() {
    let host = live().await;
    let reply = agent(&host, &[OBSERVE, SYSTEM, BEFORE_USER])
        .await
        .request(HOOK, turn(""))
        .await;
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let expected = json!([
        {"namespace": "live", "position": "system", "content": text("system")},
        {"namespace": "echo", "position": "beforeUser", "content": text("heard: a secret"), "metadata": {"turn": 7}},
    ]);
    assert_eq!(reply.result()["contextInjections"], expected);
}

#[tokio::test]
async fn users_message_is_blanked_without_observe_even_if_it_was_sent() {
    let host = live().await;
    let mut agent = agent(&host, &[BEFORE_USER]).await;
    let mut params = turn("");
    params["history"] = json!(["a secret"]);
    params["channels"] = json!({"candidates": ["ui"]});
    let reply = agent.request(HOOK, params).await;
    assert_eq!(
        reply.result()["contextInjections"][0]["content"][0]["text"],
        "heard: nothing"
    );
    let seen = json!({"hook": "i1", "userMessage": null, "model": "m1", "extra": r#"{"channels":{"candidates":["ui"]}}"#});
    assert_eq!(journal(&mut agent).await, [seen]);
}

#[tokio::test]
async fn hook_that_is_running_returns_into_the_narrowed_grant() {
    let host = live().await;
    let mut agent = agent(&host, &[OBSERVE, SYSTEM, BEFORE_USER]).await;
    let hook = agent.start(HOOK, turn("stall-with-system")).await;
    host.process.wait_for_log("stalling").await;
    agent.grant(policy(&[BEFORE_USER])).await;

    let reply = agent.reply(hook).await;
    assert_eq!(
        each(&reply.result()["contextInjections"], "position"),
        ["beforeUser"]
    );
    assert!(!format!("{reply:?}{:?}", journal(&mut agent).await).contains("a secret"));
}

#[tokio::test]
async fn hook_that_loses_its_last_capability_is_denied_and_commits_nothing() {
    let host = live().await;
    let mut agent = agent(&host, &[SYSTEM]).await;
    let hook = agent.start(HOOK, turn("stall-with-system")).await;
    host.process.wait_for_log("stalling").await;
    agent.grant(policy(&[])).await;
    agent.reply(hook).await.error(-32002);
    assert!(journal(&mut agent).await.is_empty());
}

#[tokio::test]
async fn hook_goes_ahead_of_queued_calls() {
    let host = live().await;
    let mut agent = agent(&host, &[BEFORE_USER]).await;
    let held = agent.start_call("hold", json!({})).await;
    host.process.wait_for_log("stalling").await;
    agent.start_call("mark", json!({"text": "first"})).await;
    agent.start_call("mark", json!({"text": "second"})).await;
    let hook = agent.start(HOOK, turn("")).await;
    agent
        .notify("notifications/cancelled", json!({"requestId": held}))
        .await;

    agent.reply(hook).await.result();
    let journal = journal(&mut agent).await;
    assert_eq!(journal[0]["hook"], "i1", "{journal:?}");
    assert_eq!(
        journal[1..],
        [json!({"mark": "first"}), json!({"mark": "second"})]
    );
}

#[tokio::test]
async fn hook_that_fails_or_stalls_gets_an_error_and_commits_nothing() {
    let host = live().await;
    let mut agent = agent(&host, &[BEFORE_USER]).await;
    assert_eq!(
        agent.request(HOOK, turn("fail")).await.error(-32603)["message"],
        "the hook was told to fail"
    );
    assert!(
        agent
            .request(HOOK, turn("stall"))
            .await
            .error(-32603)
            .to_string()
            .contains("stopped")
    );
    agent
        .request(HOOK, json!({"userMessage": "no id"}))
        .await
        .error(-32602);
    assert!(journal(&mut agent).await.is_empty());
}

#[tokio::test]
async fn neither_kind_of_hook_can_ask_for_inference() {
    let host = live().await;
    let mut agent = agent(
        &host,
        &[BEFORE_USER, "inferenceLifecycle", "inferenceRequest"],
    )
    .await;
    agent.request(HOOK, turn("infer")).await.result();
    agent
        .request(
            "inference/lifecycle",
            json!({"inferenceId": "i1", "conversationId": "infer", "phase": "started"}),
        )
        .await
        .result();
    let journal = journal(&mut agent).await;
    for entry in [&journal[1], &journal[3]] {
        assert!(
            entry["inference"]["Err"]
                .as_str()
                .unwrap()
                .contains("from a hook"),
            "{entry}"
        );
    }

    agent
        .call("infer", json!({"prompt": "from a tool"}))
        .await
        .text();
    assert_eq!(
        agent.next("inference/request").await["params"]["messages"][0]["content"],
        "from a tool"
    );
}

#[tokio::test]
async fn reference_in_an_injection_can_be_fetched() {
    let host = live().await;
    let reply = agent(&host, &[BEFORE_USER])
        .await
        .request(HOOK, turn("attach"))
        .await;
    let reference = &reply.result()["contextInjections"][0]["content"][0];
    assert_eq!(
        (&reference["type"], &reference["disposition"]),
        (&json!("resource"), &json!("never"))
    );
    assert_eq!(
        get(reference["uri"].as_str().unwrap(), Some(&host.token))
            .await
            .text()
            .await
            .unwrap(),
        "attached"
    );
}

#[tokio::test]
async fn lifecycle_comes_in_order_and_ends_at_most_once_or_never() {
    let host = live().await;
    let mut agent = agent(&host, &["inferenceLifecycle"]).await;
    let sent = [
        ("a", "started"),
        ("never-ends", "started"),
        ("a", "aborted"),
        ("a", "completed"),
        ("orphan", "failed"),
    ];
    for (id, name) in sent {
        phase(&mut agent, id, name).await;
    }
    host.process
        .wait_for_log("a second end of one inference")
        .await;
    host.process.wait_for_log("never started").await;
    // As a request, it waits behind the notifications.
    agent
        .request(
            "inference/lifecycle",
            json!({"inferenceId": "b", "phase": "started"}),
        )
        .await
        .result();

    let journal = Value::from(journal(&mut agent).await);
    assert_eq!(
        each(&journal, "lifecycle"),
        ["a", "never-ends", "a", "orphan", "b"]
    );
    assert_eq!(
        each(&journal, "phase"),
        ["Started", "Started", "Aborted", "Failed", "Started"]
    );
    assert!(agent.inbox().is_empty(), "{:?}", agent.inbox());
}

#[tokio::test]
async fn lifecycle_carries_no_content_and_the_model_only_if_granted() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    phase(&mut agent, "ungranted", "started").await;
    for (id, granted, model) in [
        ("a", "pushEvents", Value::Null),
        ("b", "modelInfo", json!("m1")),
    ] {
        agent.grant(policy(&["inferenceLifecycle", granted])).await;
        let event = json!({
            "inferenceId": id, "phase": "completed", "model": {"id": "m1"}, "usage": {"outputTokens": 3},
            "userMessage": "a secret", "assistantMessage": "another",
        });
        agent.notify("inference/lifecycle", event).await;
        let expected = json!({"lifecycle": id, "phase": "Completed", "model": model, "outputTokens": 3, "extra": null});
        assert_eq!(
            journal_until(&mut agent, "lifecycle").await.last(),
            Some(&expected)
        );
        agent.call("mark", json!({"text": id})).await.text();
    }
    assert_eq!(journal(&mut agent).await.len(), 4);
}

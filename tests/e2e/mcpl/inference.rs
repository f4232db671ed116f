//! Inference on the agent's model, and `model/info` (MCPL §11, §12).

use serde_json::{Value, json};

use super::{BEFORE_USER, agent, join, journal, journal_until, live, policy};
use crate::harness::Agent;

const INFER: &[&str] = &["inferenceRequest"];

async fn ask(agent: &mut Agent, prompt: &str, stream: bool) -> Value {
    agent
        .call("infer", json!({"prompt": prompt, "stream": stream}))
        .await
        .text();
    agent.next("inference/request").await
}

async fn complete(agent: &mut Agent, request: &Value, text: &str) {
    agent
        .answer(
            &request["id"],
            json!({"content": text, "model": "m1", "finishReason": "end_turn"}),
        )
        .await;
}

fn answer(text: &str, prompt: &str) -> Value {
    json!({"answer": text, "to": prompt, "model": "m1", "finishReason": "end_turn"})
}

async fn chunk(agent: &mut Agent, request: &Value, index: usize, delta: &str) {
    agent
        .notify(
            "inference/chunk",
            json!({"requestId": request["id"], "index": index, "delta": delta}),
        )
        .await;
}

#[tokio::test]
async fn request_names_its_feature_set_and_any_model_may_answer() {
    let host = live().await;
    let mut agent = agent(&host, INFER).await;
    let request = ask(&mut agent, "why?", false).await;
    let expected = json!({
        "featureSet": "live.inference", "conversationId": "talk", "stream": false,
        "messages": [{"role": "user", "content": "why?"}], "preferences": {"maxTokens": 50, "model": "small"},
    });
    assert_eq!(request["params"], expected);
    assert!(
        journal(&mut agent).await.is_empty(),
        "the plugin is free while the agent thinks"
    );
    complete(&mut agent, &request, "because").await;
    assert_eq!(
        journal_until(&mut agent, "answer").await,
        [answer("because", "why?")]
    );
}

#[tokio::test]
async fn chunks_arrive_in_order_before_the_answer() {
    let host = live().await;
    let mut agent = agent(&host, &["inferenceRequest", "inferenceRequest.streaming"]).await;
    let request = ask(&mut agent, "count", true).await;
    assert_eq!(request["params"]["stream"], true);
    chunk(&mut agent, &request, 0, "one ").await;
    journal_until(&mut agent, "chunk").await;
    chunk(&mut agent, &request, 1, "two ").await;
    chunk(&mut agent, &request, 2, "three").await;
    complete(&mut agent, &request, "one two three").await;

    let mut journal = journal_until(&mut agent, "answer").await;
    assert_eq!(journal.pop(), Some(answer("one two three", "count")));
    assert_eq!(
        journal
            .iter()
            .map(|entry| entry["chunk"].as_str().unwrap())
            .collect::<String>(),
        "one two three"
    );
}

#[tokio::test]
async fn answer_is_streamed_only_while_that_is_granted() {
    let host = live().await;
    let mut agent = agent(&host, &["inferenceRequest", "inferenceRequest.streaming"]).await;
    let before = ask(&mut agent, "before", true).await;
    agent.grant(policy(INFER)).await;
    chunk(&mut agent, &before, 0, "late").await;
    complete(&mut agent, &before, "one").await;
    journal_until(&mut agent, "answer").await;
    agent.call("mark", json!({"text": "narrowed"})).await.text();

    let after = ask(&mut agent, "after", true).await;
    assert_eq!(after["params"]["stream"], false);
    chunk(&mut agent, &after, 0, "unasked").await;
    complete(&mut agent, &after, "two").await;
    let expected = [
        answer("one", "before"),
        json!({"mark": "narrowed"}),
        answer("two", "after"),
    ];
    assert_eq!(journal_until(&mut agent, "answer").await, expected);
}

#[tokio::test]
async fn request_is_put_again_after_a_lost_session_or_host() {
    let host = live().await;
    let mut first = agent(&host, INFER).await;
    let request = ask(&mut first, "again", false).await;
    first.close().await;
    let mut second = agent(&host, INFER).await;
    assert_eq!(
        second.next("inference/request").await["params"],
        request["params"]
    );

    let host = host.kill().await.listen().await;
    let mut third = agent(&host, INFER).await;
    let again = third.next("inference/request").await;
    assert_eq!(again["params"], request["params"]);
    complete(&mut third, &again, "at last").await;
    assert_eq!(
        journal_until(&mut third, "answer").await,
        [answer("at last", "again")]
    );
    assert_eq!(
        ask(&mut third, "next", false).await["params"]["messages"][0]["content"],
        "next"
    );
}

#[tokio::test]
async fn busy_agent_is_asked_again_and_a_refusal_reaches_the_plugin() {
    let host = live().await;
    let mut agent = agent(&host, INFER).await;
    let request = ask(&mut agent, "please", false).await;
    agent.refuse(&request["id"], -32000).await;
    let again = agent.next("inference/request").await;
    assert_eq!(again["params"], request["params"]);
    agent.refuse(&again["id"], -32601).await;
    let expected =
        json!({"unanswered": "Inference is unavailable: refused by the test", "to": "please"});
    assert_eq!(journal_until(&mut agent, "unanswered").await, [expected]);
}

#[tokio::test]
async fn request_goes_to_the_agent_whose_call_made_it() {
    let host = live().await;
    let mut ada = join(host.dial_as("ada").await, INFER).await;
    let mut bob = join(host.dial_as("bob").await, INFER).await;
    ask(&mut ada, "for ada", false).await;
    ada.close().await;
    assert_eq!(
        ask(&mut bob, "for bob", false).await["params"]["messages"][0]["content"],
        "for bob"
    );
    let mut ada = host.dial_as("ada").await.join(&["live.inference"]).await;
    assert_eq!(
        ada.next("inference/request").await["params"]["messages"][0]["content"],
        "for ada"
    );
}

#[tokio::test]
async fn model_is_asked_for_once_granted_and_follows_the_hooks() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    assert!(
        agent
            .call("model", json!({}))
            .await
            .tool_error()
            .contains("may not use modelInfo")
    );

    agent.grant(policy(&["modelInfo", BEFORE_USER])).await;
    let request = agent.next("model/info").await;
    assert!(
        agent
            .call("model", json!({}))
            .await
            .tool_error()
            .contains("unavailable")
    );
    agent
        .answer(&request["id"], json!({"id": "m1", "vendor": "test"}))
        .await;
    assert_eq!(agent.call("model", json!({})).await.text(), "m1");
    agent
        .request(
            "context/beforeInference",
            json!({"inferenceId": "i1", "model": {"id": "m2"}}),
        )
        .await
        .result();
    assert_eq!(agent.call("model", json!({})).await.text(), "m2");

    agent.grant(policy(&[])).await;
    assert!(
        agent
            .call("model", json!({}))
            .await
            .tool_error()
            .contains("may not use modelInfo")
    );
}

#[tokio::test]
async fn model_is_unavailable_if_the_agent_grants_it_and_then_has_no_such_method() {
    let host = live().await;
    let mut other = join(host.dial_as("other").await, &["modelInfo"]).await;
    let request = other.next("model/info").await;
    other
        .answer(&request["id"], json!({"id": "the other's"}))
        .await;

    let mut agent = agent(&host, &["modelInfo"]).await;
    let request = agent.next("model/info").await;
    agent.refuse(&request["id"], -32601).await;
    assert!(
        agent
            .call("model", json!({}))
            .await
            .tool_error()
            .contains("unavailable")
    );
}

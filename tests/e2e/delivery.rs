//! Events reach their subscriber in order, at least once, and only under its current grant.

use serde_json::json;

use crate::harness::{Agent, Run};

const EVENTS: &[&str] = &["counter.events"];

async fn announce(agent: &mut Agent, text: &str) {
    agent.call("announce", json!({"text": text})).await.text();
}

async fn remind(agent: &mut Agent, text: &str, after_seconds: u32) {
    agent
        .call(
            "remind",
            json!({"text": text, "after_seconds": after_seconds}),
        )
        .await
        .text();
}

/// Delivery is in order, so anything still owed would come before a new event.
async fn assert_nothing_is_owed(agent: &mut Agent) {
    announce(agent, "sentinel").await;
    assert_eq!(agent.accept_push().await.text(), "sentinel");
}

#[tokio::test]
async fn reminder_survives_kill_9_and_arrives_once_after_the_new_grant() {
    let host = Run::plugin("reminders").listen().await;
    let mut agent = host.agent(&["reminders"]).await;
    remind(&mut agent, "water the ferns", 3).await;
    agent.close().await;
    let host = host.kill().await.listen().await;

    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    agent.enable(&["reminders"]).await;
    agent.assert_no_push();
    let push = agent.accept_push().await;
    assert!(push.text().contains("water the ferns"), "{push:?}");
    assert_eq!(push.params["featureSet"], "reminders");
    agent.barrier().await;
    agent.close().await;

    let host = host.terminate().await.listen().await;
    let mut agent = host.agent(&["reminders"]).await;
    remind(&mut agent, "sentinel", 1).await;
    let push = agent.accept_push().await;
    assert!(push.text().contains("sentinel"), "{push:?}");
}

#[tokio::test]
async fn owed_event_waits_for_the_new_grant_and_keeps_its_id() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(EVENTS).await;
    announce(&mut agent, "owed").await;
    let unanswered = agent.next_push().await;
    let host = host.kill().await.listen().await;

    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    // Once another subscriber has been served, delivery is known to be running.
    let mut witness = host.dial_as("witness").await.join(EVENTS).await;
    announce(&mut witness, "later").await;
    while witness.accept_push().await.text() != "later" {}
    agent.enable(EVENTS).await;
    agent.assert_no_push();

    assert_eq!(agent.accept_push().await.params, unanswered.params);
    assert_eq!(agent.accept_push().await.text(), "later");
}

#[tokio::test]
async fn acknowledged_event_is_not_sent_again() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(EVENTS).await;
    announce(&mut agent, "once").await;
    assert_eq!(agent.accept_push().await.text(), "once");
    agent.barrier().await;
    agent.close().await;
    assert_nothing_is_owed(&mut host.agent(EVENTS).await).await;
}

#[tokio::test]
async fn permanent_error_settles_an_event() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(EVENTS).await;
    announce(&mut agent, "unwanted").await;
    let push = agent.next_push().await;
    agent.refuse(&push.id, -32602).await;
    agent.barrier().await;
    agent.close().await;
    assert_nothing_is_owed(&mut host.agent(EVENTS).await).await;
}

#[tokio::test]
async fn busy_agent_gets_the_event_again() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(EVENTS).await;
    announce(&mut agent, "try again").await;
    let first = agent.next_push().await;
    agent.refuse(&first.id, -32000).await;
    assert_eq!(agent.accept_push().await.event_id(), first.event_id());
}

#[tokio::test]
async fn calls_go_on_while_a_push_is_unanswered() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(EVENTS).await;
    announce(&mut agent, "held").await;
    assert_eq!(agent.next_push().await.text(), "held");
    assert!(agent.tool_names().await.contains(&"increment".to_owned()));
    assert_eq!(agent.call("increment", json!({})).await.text(), "1");
}

#[tokio::test]
async fn absent_subscriber_catches_up_in_order() {
    let host = Run::plugin("counter").listen().await;
    host.dial_as("absent")
        .await
        .join(EVENTS)
        .await
        .close()
        .await;
    let mut present = host.agent(EVENTS).await;
    for number in 0..10 {
        announce(&mut present, &number.to_string()).await;
    }

    let mut absent = host.dial_as("absent").await.join(EVENTS).await;
    for number in 0..10 {
        let push = absent.accept_push().await;
        assert_eq!(push.text(), number.to_string());
        assert_eq!(push.event_id(), present.accept_push().await.event_id());
    }
}

#[tokio::test]
async fn event_that_the_grant_denies_is_not_sent() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(&[]).await;
    let mut witness = host.dial_as("witness").await.join(EVENTS).await;
    announce(&mut witness, "not for the other").await;
    witness.accept_push().await;
    agent.barrier().await;
    agent.assert_no_push();
}

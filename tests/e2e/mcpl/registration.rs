//! Registering channels, and the messages that come from them (MCPL §4.2.4, §14.3, §14.5).

use serde_json::{Value, json};

use super::{admit_channels, agent, each, hear, live, policy};
use crate::harness::{Agent, get};

const ROOMS: &[&str] = &["channels.register", "channels.incoming"];

async fn say(agent: &mut Agent, room: &str, text: &str) {
    agent
        .call("say", json!({"room": room, "text": text}))
        .await
        .text();
}

fn assert_heard_nothing(agent: &Agent) {
    assert!(
        agent
            .inbox()
            .iter()
            .all(|frame| frame["method"] != "channels/incoming"),
        "{:?}",
        agent.inbox()
    );
}

#[tokio::test]
async fn message_waits_for_its_channel_to_be_accepted() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    let register = agent.next("channels/register").await;
    let lobby = json!({"id": "room:lobby", "type": "room", "label": "lobby", "direction": "bidirectional", "address": {"name": "lobby"}});
    assert_eq!(register["params"], json!({"channels": [lobby]}));
    agent
        .call("say", json!({"text": "hello", "attach": true}))
        .await
        .text();
    agent.barrier().await;
    assert_heard_nothing(&agent);

    agent.answer(&register["id"], json!({})).await;
    let message = hear(&mut agent).await;
    assert_eq!(
        ["channelId", "messageId", "threadId"].map(|key| &message[key]),
        ["room:lobby", "hello", "main"]
    );
    assert_eq!(message["author"], json!({"id": "ada", "name": "Ada"}));
    assert!(
        message["timestamp"].as_str().unwrap().ends_with('Z'),
        "{message}"
    );
    assert_eq!(
        message["content"][0],
        json!({"type": "text", "text": "hello"})
    );
    let attached = get(
        message["content"][1]["uri"].as_str().unwrap(),
        Some(&host.token),
    )
    .await;
    assert_eq!(attached.text().await.unwrap(), "hello");
}

#[tokio::test]
async fn channel_declared_with_its_first_message_is_announced_first() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    agent
        .call(
            "say",
            json!({"room": "attic", "text": "new", "declare": true}),
        )
        .await
        .text();
    admit_channels(&mut agent, "channels/changed", &[]).await;
    assert_heard_nothing(&agent);
    assert_eq!(hear(&mut agent).await["channelId"], "room:attic");
}

#[tokio::test]
async fn change_is_a_request_that_says_what_was_added_removed_and_updated() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    agent
        .call("declare", json!({"rooms": ["lobby", "attic", "cellar"]}))
        .await
        .text();
    admit_channels(&mut agent, "channels/changed", &[]).await;
    agent
        .call(
            "declare",
            json!({"rooms": ["lobby=Hall", "attic", "garden"]}),
        )
        .await
        .text();

    let change = admit_channels(&mut agent, "channels/changed", &[]).await;
    assert_eq!(each(&change["added"], "id"), ["room:garden"]);
    assert_eq!(change["removed"], json!(["room:cellar"]));
    assert_eq!(each(&change["updated"], "label"), ["Hall"]);
}

#[tokio::test]
async fn refused_channel_stays_silent_until_a_new_grant_admits_it() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    agent
        .call("declare", json!({"rooms": ["lobby", "attic", "vault"]}))
        .await
        .text();
    admit_channels(&mut agent, "channels/changed", &["room:vault"]).await;
    say(&mut agent, "vault", "refused").await;
    say(&mut agent, "attic", "accepted").await;
    assert_eq!(hear(&mut agent).await["messageId"], "accepted");

    // An agent narrows by channel on its own side, so the new grant may read the same.
    agent.grant(policy(ROOMS)).await;
    assert_eq!(
        each(
            &admit_channels(&mut agent, "channels/changed", &[]).await["added"],
            "id"
        ),
        ["room:vault"]
    );
    say(&mut agent, "vault", "admitted").await;
    assert_eq!(hear(&mut agent).await["messageId"], "admitted");
}

#[tokio::test]
async fn busy_agent_is_asked_again_and_an_error_refuses_every_channel() {
    let host = live().await;
    let mut agent = agent(
        &host,
        &["channels.register", "channels.incoming", "pushEvents"],
    )
    .await;
    for code in [-32000, -32017] {
        let register = agent.next("channels/register").await;
        agent.refuse(&register["id"], code).await;
    }
    say(&mut agent, "lobby", "refused").await;
    agent.call("push", json!({"text": "sentinel"})).await.text();
    agent.accept_push().await;
    assert_heard_nothing(&agent);
}

#[tokio::test]
async fn channels_are_registered_again_before_an_owed_message() {
    let host = live().await;
    let mut first = agent(&host, ROOMS).await;
    admit_channels(&mut first, "channels/register", &[]).await;
    first
        .call(
            "say",
            json!({"room": "attic", "text": "owed", "declare": true}),
        )
        .await
        .text();
    admit_channels(&mut first, "channels/changed", &[]).await;
    let owed: Value = first.next("channels/incoming").await["params"]["messages"][0].clone();
    let host = host.kill().await.listen().await;

    let mut second = host.dial().await;
    second.initialize_mcpl("0.5").await;
    second.grant(policy(ROOMS)).await;
    assert!(
        second.inbox().is_empty(),
        "before the receipt: {:?}",
        second.inbox()
    );
    assert_eq!(
        each(
            &admit_channels(&mut second, "channels/register", &[]).await["channels"],
            "id"
        ),
        ["room:attic"]
    );
    assert_heard_nothing(&second);
    assert_eq!(hear(&mut second).await, owed);
}

#[tokio::test]
async fn channels_are_registered_again_however_briefly_that_was_revoked() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    agent.start("featureSets/update", policy(&[])).await;
    agent.grant(policy(ROOMS)).await;
    assert_eq!(
        each(
            &admit_channels(&mut agent, "channels/register", &[]).await["channels"],
            "id"
        ),
        ["room:lobby"]
    );
}

#[tokio::test]
async fn plugin_cannot_speak_from_an_undeclared_or_outbound_channel() {
    let host = live().await;
    let mut agent = agent(&host, ROOMS).await;
    agent
        .call("declare", json!({"rooms": ["log"]}))
        .await
        .text();
    for room in ["nowhere", "log"] {
        let refusal = agent
            .call("say", json!({"room": room, "text": "a"}))
            .await
            .tool_error();
        assert!(
            refusal.contains("is declared for incoming messages"),
            "{refusal}"
        );
    }
    assert!(
        agent
            .call("declare", json!({"rooms": ["a", "a"]}))
            .await
            .tool_error()
            .contains("same id")
    );
}

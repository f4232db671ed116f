//! A plugin that ignores its grant gets nothing onto the wire that the grant denies.

use serde_json::{Value, json};

use super::{admit_channels, agent, hear, join, live, policy};
use crate::harness::Agent;

const SPEAKING: [&str; 5] = [
    "pushEvents",
    "inferenceRequest",
    "modelInfo",
    "channels.register",
    "channels.incoming",
];

/// Makes the plugin try everything that would speak to an agent. Gives the tools that were let
/// through.
async fn provoke(agent: &mut Agent, text: &str) -> Vec<&'static str> {
    let mut allowed = Vec::new();
    for (tool, arguments) in [
        ("declare", json!({"rooms": ["lobby"]})),
        ("push", json!({"text": text, "everyone": true})),
        ("say", json!({"text": text})),
        ("infer", json!({"prompt": text})),
    ] {
        allowed.extend((!agent.call(tool, arguments).await.failed()).then_some(tool));
    }
    allowed
}

#[tokio::test]
async fn each_import_works_only_under_its_own_capability() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    assert_eq!(provoke(&mut agent, "denied").await, [""; 0]);
    let cases: [(&[&str], &[&str]); 5] = [
        (&["channels.register"], &["declare"]),
        (&["channels.incoming"], &[]),
        (
            &["channels.register", "channels.incoming"],
            &["declare", "say"],
        ),
        (&["pushEvents"], &["push"]),
        (&["inferenceRequest"], &["infer"]),
    ];
    for (capabilities, tools) in cases {
        agent.grant(policy(capabilities)).await;
        assert_eq!(
            provoke(&mut agent, "tried").await,
            tools,
            "{capabilities:?}"
        );
    }
}

#[tokio::test]
async fn what_another_agent_allows_never_reaches_one_that_does_not() {
    let host = live().await;
    let mut ungranted = host.dial_as("ungranted").await;
    ungranted.initialize_mcpl("0.5").await;
    let mut plain = host.dial_as("plain").await;
    plain.initialize("2025-11-25").await;
    let mut deselected = join(host.dial_as("deselected").await, &[]).await;
    deselected
        .grant(json!({"effectiveCapabilities": ["*", "*.*"], "enabled": []}))
        .await;
    let unregistered = join(host.dial_as("unregistered").await, &["channels.incoming"]).await;
    let mut deaf = join(
        host.dial_as("deaf").await,
        &["channels.register", "pushEvents"],
    )
    .await;
    admit_channels(&mut deaf, "channels/register", &[]).await;

    let mut generous = agent(&host, &SPEAKING).await;
    admit_channels(&mut generous, "channels/register", &[]).await;
    assert_eq!(
        provoke(&mut generous, "loud").await,
        ["declare", "push", "say", "infer"]
    );
    generous
        .call("push", json!({"text": "last", "everyone": true}))
        .await
        .text();
    hear(&mut generous).await;
    generous.next("inference/request").await;

    assert_eq!(
        [
            deaf.accept_push().await.text(),
            deaf.accept_push().await.text()
        ],
        ["loud", "last"]
    );
    for name in ["deselected", "unregistered"] {
        host.process
            .wait_for_log(&format!("live.rooms for {name}, whose grant denies it"))
            .await;
    }
    for agent in [ungranted, plain, deselected, unregistered, deaf] {
        assert_eq!(agent.close().await, [] as [Value; 0]);
    }
}

#[tokio::test]
async fn backlog_stops_at_the_receipt_of_a_narrower_grant() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents", "inferenceRequest"]).await;
    // More of each than may be unanswered at once.
    for number in 0..20 {
        provoke(&mut agent, &number.to_string()).await;
    }
    agent.grant(policy(&[])).await;
    let sent = agent.inbox().to_vec();
    assert!((2..40).contains(&sent.len()), "{sent:?}");
    for request in &sent {
        agent
            .answer(&request["id"], json!({"accepted": true, "content": "late"}))
            .await;
    }
    host.process.wait_for_log("whose grant denies it").await;
    assert_eq!(agent.close().await, sent);
}

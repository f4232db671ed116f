//! What an agent does with channels (MCPL §14.3).

use serde_json::{Value, json};

use super::{admit_channels, agent, each, journal, journal_until, live};
use crate::harness::{Agent, Host};

async fn in_lobby(host: &Host) -> Agent {
    let mut agent = agent(host, &["channels.*"]).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    agent
}

fn said(channel: &str, text: &str) -> Value {
    json!({"channelId": channel, "content": [{"type": "text", "text": text}]})
}

#[tokio::test]
async fn publishing_works_in_both_forms_and_in_order() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    agent
        .notify("channels/publish", said("room:lobby", "one"))
        .await;
    agent
        .notify(
            "channels/publish",
            json!({"channelId": "room:lobby", "content": "two"}),
        )
        .await;
    let reply = agent
        .request("channels/publish", said("room:lobby", "three"))
        .await;
    assert_eq!(
        reply.result(),
        &json!({"delivered": true, "messageId": "sent-three"})
    );
    assert_eq!(
        each(&journal(&mut agent).await.into(), "published"),
        ["one", "two", "three"]
    );
    assert!(agent.inbox().is_empty(), "{:?}", agent.inbox());
}

#[tokio::test]
async fn each_refusal_has_its_own_code() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    agent
        .call("declare", json!({"rooms": ["lobby", "news"]}))
        .await
        .text();
    for (method, params, code) in [
        ("channels/publish", said("room:nowhere", "a"), -32023),
        ("channels/publish", said(&"long".repeat(1000), "a"), -32023),
        ("channels/publish", said("room:news", "a"), -32017),
        (
            "channels/publish",
            json!({"channelId": "room:lobby"}),
            -32602,
        ),
        (
            "channels/close",
            json!({"channelId": "room:nowhere"}),
            -32023,
        ),
        ("channels/close", json!({}), -32602),
        (
            "channels/open",
            json!({"type": "telegraph", "address": {"name": "a"}}),
            -32024,
        ),
        (
            "channels/open",
            json!({"type": "room", "address": {}}),
            -32024,
        ),
    ] {
        agent.request(method, params).await.error(code);
    }
    assert!(journal(&mut agent).await.is_empty());
}

#[tokio::test]
async fn opened_channel_is_listed_registered_and_can_be_closed() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    let reply = agent
        .request(
            "channels/open",
            json!({"type": "room", "address": {"name": "attic"}}),
        )
        .await;
    let attic = json!({"id": "room:attic", "type": "room", "label": "attic", "direction": "bidirectional", "address": {"name": "attic"}});
    assert_eq!(reply.result(), &json!({"channel": attic}));
    assert_eq!(
        admit_channels(&mut agent, "channels/changed", &[]).await["added"],
        json!([attic])
    );
    let listed = agent.request("channels/list", json!({})).await;
    assert_eq!(
        each(&listed.result()["channels"], "id"),
        ["room:attic", "room:lobby"]
    );

    let by_id = json!({"channelId": "room:attic"});
    assert_eq!(
        agent.request("channels/open", by_id.clone()).await.result(),
        reply.result()
    );
    assert_eq!(
        agent.request("channels/close", by_id).await.result(),
        &json!({"closed": true})
    );
    assert_eq!(journal(&mut agent).await, [json!({"closed": "room:attic"})]);
}

#[tokio::test]
async fn drafts_are_previews_and_never_publications() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    for (index, delta) in ["Hel", "lo"].into_iter().enumerate() {
        let chunk =
            json!({"inferenceId": "i1", "channelId": "room:lobby", "index": index, "delta": delta});
        agent.notify("channels/outgoing/chunk", chunk).await;
    }
    agent
        .notify("channels/outgoing/complete", said("room:lobby", "Hello"))
        .await;
    let expected = [
        json!({"draft": "Hel", "index": 0}),
        json!({"draft": "lo", "index": 1}),
        json!({"drafted": "Hello"}),
    ];
    assert_eq!(journal_until(&mut agent, "drafted").await, expected);
}

#[tokio::test]
async fn typing_and_acknowledgements_reach_the_plugin() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    let about = |id: &str| json!({"channelId": "room:lobby", "messageId": id, "intent": "seen"});
    for op in ["start", "stop"] {
        agent
            .notify(
                "channels/typing",
                json!({"channelId": "room:lobby", "op": op}),
            )
            .await;
    }
    agent.notify("channels/acknowledge", about("m1")).await;
    let reply = agent.request("channels/acknowledge", about("m2")).await;
    assert_eq!(
        reply.result(),
        &json!({"acknowledged": true, "representation": "seen"})
    );
    let reply = agent.request("channels/acknowledge", about("gone")).await;
    assert_eq!(
        reply.result(),
        &json!({"acknowledged": false, "reason": "there is no such message"})
    );

    let typing = |is_typing: bool| json!({"typing": is_typing, "in": "room:lobby"});
    let seen = |id: &str| json!({"acknowledged": id, "intent": "seen"});
    assert_eq!(
        journal(&mut agent).await,
        [typing(true), typing(false), seen("m1"), seen("m2")]
    );
}

#[tokio::test]
async fn channel_of_a_disabled_feature_set_is_not_permitted() {
    let host = live().await;
    let mut agent = in_lobby(&host).await;
    agent
        .grant(json!({"effectiveCapabilities": ["tools", "channels.publish"]}))
        .await;
    agent
        .request("channels/publish", said("room:lobby", "a"))
        .await
        .error(-32017);
    assert!(journal(&mut agent).await.is_empty());
}

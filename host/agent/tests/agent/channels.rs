use serde_json::{Value, json};
use vivarium_agent::{Agent, Arrival, ChannelMessage, Error, Options};
use vivarium_protocol::{mcpl::Capability, object};

use crate::{
    script::{denying, notification, request, result, soon},
    socket::{Server, session_with},
};

fn channel(id: &str) -> Value {
    json!({"id": id, "type": "chat", "label": id, "direction": "bidirectional"})
}

fn message(channel: &str, id: &str) -> Value {
    let content = json!([{"type": "text", "text": id}, {"type": "image", "uri": "https://chat.test/private"}]);
    json!({"channelId": channel, "messageId": id, "author": {"id": "u1"}, "timestamp": "t", "content": content})
}

fn incoming(id: u64, messages: &[Value]) -> Value {
    request(id, "channels/incoming", json!({"messages": messages}))
}

fn verdicts(reply: &Value) -> Vec<&str> {
    let results = reply["result"]["results"].as_array().unwrap().iter();
    results
        .map(|result| {
            if result["accepted"] == true {
                "ok"
            } else {
                result["reason"].as_str().unwrap()
            }
        })
        .collect()
}

async fn with_lobby() -> (Agent, Server) {
    let (agent, mut server) = session_with(Options::default(), json!({"channels": true})).await;
    server
        .ask(request(
            0,
            "channels/register",
            json!({"channels": [channel("lobby")]}),
        ))
        .await;
    assert!(
        matches!(agent.next().await, Ok(Arrival::Channels(change)) if change.added == [channel("lobby")])
    );
    (agent, server)
}

async fn next_message(agent: &Agent) -> ChannelMessage {
    match soon(agent.next()).await.unwrap() {
        Arrival::Message(message) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn each_descriptor_is_judged_alone_in_both_forms_of_a_change() {
    let (agent, mut server) = with_lobby().await;
    let added = json!([channel("a"), {"label": "no id"}, channel(&"x".repeat(9000))]);
    let reply = server
        .ask(request(1, "channels/changed", json!({"added": added})))
        .await;
    assert_eq!(verdicts(&reply), ["ok", "invalid", "too_large"]);
    server
        .say(notification(
            "channels/changed",
            json!({"added": [7, channel("b")], "removed": ["lobby"]}),
        ))
        .await;
    let list = server.ask(request(2, "channels/list", json!({}))).await;
    assert_eq!(
        list["result"]["channels"],
        json!([channel("a"), channel("b")])
    );
    assert_eq!(agent.channels(), [channel("a"), channel("b")]);
}

#[tokio::test]
async fn a_batch_is_answered_item_by_item_once_its_last_message_is_taken() {
    let (agent, mut server) = with_lobby().await;
    let batch = [
        message("lobby", "1"),
        message("attic", "2"),
        json!({"messageId": "3"}),
        message("lobby", "4"),
    ];
    server.say(incoming(1, &batch)).await;
    let text = next_message(&agent).await.wake_text();
    assert!(
        text.starts_with("Message from u1 in lobby\n1\n[ref_") && !text.contains("chat.test"),
        "{text}"
    );
    assert!(server.is_silent().await);
    assert_eq!(next_message(&agent).await.message_id, "4");
    assert_eq!(
        verdicts(&server.hear().await),
        ["ok", "unknown_channel", "invalid", "ok"]
    );

    assert_eq!(
        verdicts(&server.ask(incoming(2, &batch[..1])).await),
        ["ok"]
    );
    server.say(incoming(3, &[message("lobby", "5")])).await;
    assert_eq!(next_message(&agent).await.message_id, "5");
}

#[tokio::test]
async fn a_channel_keeps_no_authority_from_an_earlier_grant() {
    let (agent, mut server) = with_lobby().await;
    server
        .say(incoming(1, &[message("lobby", "waiting")]))
        .await;
    assert!(server.is_silent().await);
    for wishes in [denying("channels.*"), denying("channels.incoming")] {
        let accept = server.answer("featureSets/update", json!({"accepted": true}));
        tokio::join!(agent.regrant(&wishes), accept).0.unwrap();
    }
    assert_eq!(agent.channels(), [] as [Value; 0]);
    assert_eq!(
        server.ask(incoming(2, &[message("lobby", "late")])).await["error"]["code"],
        -32002
    );
    tokio::select! {
        arrival = agent.next() => panic!("{arrival:?}"),
        reply = server.hear() => assert_eq!(verdicts(&reply), ["capability_denied"]),
    }
}

#[tokio::test]
async fn an_opened_channel_may_speak_at_once_and_can_be_published_to_and_closed() {
    let (agent, mut server) = with_lobby().await;
    let (opened, ()) = tokio::join!(
        agent.open_channel(object! {"type": "chat", "address": {}}),
        async {
            let open = server.hear().await;
            server
                .say(result(&open, json!({"channel": channel("den")})))
                .await;
            server.say(incoming(1, &[message("den", "first")])).await;
        }
    );
    assert_eq!(opened.unwrap()["channel"]["id"], "den");
    assert_eq!(next_message(&agent).await.channel_id, "den");
    server.hear().await;

    let content = [json!({"type": "text", "text": "hello"})];
    let answer = server.answer(
        "channels/publish",
        json!({"delivered": true, "messageId": "m"}),
    );
    let (published, params) = tokio::join!(agent.publish("c", "den", &content), answer);
    assert_eq!(
        (published.unwrap().message_id, &params["content"]),
        (Some("m".into()), &json!(content))
    );
    let answer = server.answer("channels/list", json!({"channels": [channel("den")]}));
    assert_eq!(
        tokio::join!(agent.list_channels(), answer).0.unwrap(),
        [channel("den")]
    );
    let answer = server.answer("channels/close", json!({"closed": true}));
    assert_eq!(tokio::join!(agent.close_channel("den"), answer).0, Ok(true));
}

#[tokio::test]
async fn nothing_is_sent_to_a_channel_without_its_capability() {
    let options = Options {
        wishes: denying("channels.*"),
        ..Options::default()
    };
    let (agent, mut server) = session_with(options, json!({"channels": true})).await;
    assert_eq!(
        agent.publish("c", "a", &[]).await,
        Err(Error::NotGranted(Capability::ChannelsPublish))
    );
    let chunk = agent.notify("channels/outgoing/chunk", json!({})).await;
    assert_eq!(chunk, Err(Error::NotGranted(Capability::ChannelsStreaming)));
    server
        .say(notification(
            "channels/changed",
            json!({"added": [channel("a")]}),
        ))
        .await;
    assert!(server.is_silent().await && agent.channels().is_empty());
}

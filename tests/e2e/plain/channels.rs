//! A plugin's channels, as a plain client has them.

use serde_json::json;

use super::NONE;
use crate::harness::{Run, event_texts};

#[tokio::test]
async fn a_plain_client_lists_hears_and_replies() {
    let mut host = Run::plugin("live").stdio().await;
    let listed = host.call("list_channels", json!({})).await.json();
    let lobby = json!({"channel_id": "room:lobby", "label": "lobby", "type": "room", "direction": "bidirectional"});
    assert_eq!(listed["channels"], json!([lobby]));

    host.call("say", json!({"text": "hello"})).await.text();
    let answer = host.read_events(json!({})).await;
    let message = &answer["events"][0];
    assert_eq!([&message["author"], &message["text"]], ["Ada", "hello"]);
    let reply = json!({"channel_id": message["channel_id"], "thread_id": message["thread_id"], "text": "hi"});
    let sent = host
        .call(message["reply_with"].as_str().unwrap(), reply)
        .await;
    assert_eq!(sent.json(), json!({"sent": true, "message_id": "sent-hi"}));
    let journal = host.call("journal", json!({})).await.text();
    assert!(journal.contains(r#""published":"hi""#), "{journal}");

    let mut rooms: Vec<_> = (100..400).map(|number| number.to_string()).collect();
    rooms.push("news".into());
    host.call("declare", json!({"rooms": rooms})).await.text();
    for (channel, said) in [("room:news", "inbound"), ("room:gone", "Unknown channel")] {
        let reply = json!({"channel_id": channel, "text": "hi"});
        let error = host.call("reply_to_channel", reply).await.tool_error();
        assert!(error.contains(said), "{error}");
    }
    let (mut labels, mut arguments) = (Vec::new(), Some(json!({})));
    while let Some(page) = arguments {
        let reply = host.call("list_channels", page).await;
        assert!(reply.0.to_string().len() < 10_000);
        let page = reply.json();
        let channels = page["channels"].as_array().unwrap();
        labels.extend(channels.iter().map(|it| it["label"].clone()));
        arguments = page.get("after").map(|after| json!({"after": after}));
    }
    assert_eq!(labels, rooms);
}

#[tokio::test]
async fn the_list_of_tools_decides_whether_a_plain_client_speaks_or_hears() {
    let silent = Run::plugin("live").flags(&["--tool=say,read_events,list_channels"]);
    let mut host = silent.stdio().await;
    assert_eq!(
        host.tool_names().await,
        ["list_channels", "read_events", "say"]
    );
    host.call("list_channels", json!({})).await.text();
    host.call("say", json!({"text": "hello"})).await.text();
    let answer = host.read_events(json!({})).await;
    assert_eq!(event_texts(&answer), ["hello"]);
    assert_eq!(answer["events"][0].get("reply_with"), None);
    let reply = json!({"channel_id": "room:lobby", "text": "hi"});
    host.call("reply_to_channel", reply).await.error(-32602);
    let publish = json!({"channelId": "room:lobby", "content": "hi"});
    host.request("channels/publish", publish)
        .await
        .error(-32002);

    let deaf = Run::plugin("live").flags(&["--tool=say,list_channels"]);
    let mut host = deaf.stdio().await;
    let error = host
        .call("say", json!({"text": "hello"}))
        .await
        .tool_error();
    assert!(error.contains("channels.incoming"), "{error}");

    let mut names = Run::plugin("counter").stdio().await.tool_names().await;
    names.retain(|name| name.contains("channel"));
    assert_eq!(names, NONE);
}

//! Those who get a server's events without speaking MCPL.

use serde_json::json;

use super::{Cry, NEWS, ask, crier, crier_with, runs};
use crate::harness::{EventsClient, LATEST_HANDSHAKE, Receiver, event_texts};

#[tokio::test]
async fn a_delivery_has_its_own_server_until_a_caller_that_it_names_has_one() {
    let mut receiver = Receiver::start().await;
    let [url, secret] = receiver.flags();
    let host = crier_with(&[&url, &secret], &["cry"]).listen().await;
    let received = receiver.next().await;
    let first = Cry::parse(received.text());
    assert!(first.number == 1 && received.body["caller"].is_null());
    assert_eq!(Cry::parse(receiver.next().await.text()), first.plus(1));

    let mut agent = host.agent(NEWS).await;
    let callers = Cry::latest(&mut agent, "status").await.plus(5);
    agent.close().await;
    while Cry::parse(receiver.next().await.text()) != callers {}
    for count in 1..=5 {
        let received = receiver.next().await;
        assert_eq!(Cry::parse(received.text()), callers.plus(count));
        assert_eq!(received.body["caller"], "owner");
    }
}

#[tokio::test]
async fn a_webhook_subscription_shares_its_clients_server_and_outlasts_the_host() {
    let mut receiver = Receiver::start_tls().await;
    let run = crier_with(&["--callback-net", &receiver.origin], &["cry"]);
    let run = run.env("SSL_CERT_FILE", receiver.authority());
    let host = run.listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    let status = client.call("status", json!({})).await.json();
    client.subscribe(NEWS[0], &receiver).await;
    assert_eq!(receiver.next().await.body["type"], "verification");
    let first = Cry::parse(receiver.next().await.text());
    assert_eq!(status["run"], first.run);
    assert_eq!(Cry::parse(receiver.next().await.text()), first.plus(1));

    let host = host.terminate().await.listen().await;
    let next = loop {
        let cry = Cry::parse(receiver.next().await.text());
        if cry.run != first.run {
            break cry;
        }
    };
    assert_eq!(next.number, 1);
    next.plus(3).wait_on(&host.process).await;
    assert_eq!(runs(&host.process), [next.run]);
}

#[tokio::test]
async fn a_plain_client_reads_a_channel_and_replies_in_it() {
    let host = crier(&["chat"]).listen().await;
    let mut client = host.dial().await;
    client.initialize(LATEST_HANDSHAKE).await;
    assert!(client.tool_names().await.contains(&"read_events".into()));
    let cry = Cry::latest(&mut client, "status").await.plus(1);
    cry.wait_on(&host.process).await;
    let read = client.read_events(json!({})).await;
    let text = format!("{} {}", cry.run, cry.number);
    assert!(event_texts(&read).contains(&&*text), "{read}");

    let listed = client.call("list_channels", json!({})).await.json();
    assert_eq!(listed["channels"][0]["channel_id"], "square");
    let reply = json!({"channel_id": "square", "text": "Hear, hear"});
    let sent = client.call("reply_to_channel", reply).await.json();
    assert_eq!(sent["message_id"], "Hear, hear");

    let refused = ask(&mut client, "channels/list", json!({})).await;
    assert_eq!(refused["error"]["code"], -32601);
}

#[tokio::test]
async fn claude_code_gets_a_servers_channel_on_the_first_run() {
    let mut host = crier(&["claude", "cry"]).claude_code().await;
    let offered = &host.server["capabilities"]["experimental"];
    assert_eq!(offered["claude/channel"], json!({}));
    assert!(!offered.to_string().contains("permission"), "{offered}");
    let run = Cry::latest(&mut host, "status").await.run;
    while !host.next_on_channel().await.to_string().contains(&run) {}
}

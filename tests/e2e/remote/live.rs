//! A remote server that speaks MCPL, which here is another host.

use serde_json::json;

use super::credentials::with_key;
use crate::harness::{Run, event_texts};

const EVENTS: &str = "counter.events";

#[tokio::test]
async fn its_events_pass_through_the_outbox_on_a_websocket_and_on_http() {
    for is_socket in [true, false] {
        let far = Run::plugin("counter").listen().await;
        let url = if is_socket { &far.ws } else { &far.http };
        let near = with_key(Run::file(url), &far.token).listen().await;
        let mut agent = near.agent(&[EVENTS]).await;
        assert_eq!(agent.call("increment", json!({})).await.text(), "1");
        agent.call("announce", json!({"text": "one"})).await.text();
        assert_eq!(agent.next_push().await.text(), "one", "{url}");

        // The agent has not acknowledged it, so it outlasts both hosts.
        let run = near.kill().await;
        far.kill().await;
        let near = run.listen().await;
        let mut agent = near.agent(&[EVENTS]).await;
        assert_eq!(agent.accept_push().await.text(), "one");
    }
}

#[tokio::test]
async fn a_plain_client_reads_its_events() {
    let far = Run::plugin("counter").listen().await;
    let mut client = with_key(Run::file(&far.ws), &far.token).stdio().await;
    client.call("announce", json!({"text": "one"})).await.text();
    let read = client.read_events(json!({"wait_seconds": 50})).await;
    assert_eq!(event_texts(&read), ["one"]);
}

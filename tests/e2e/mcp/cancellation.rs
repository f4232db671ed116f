//! Stopping a request.

use serde_json::json;

use super::{Almanac, Client, REVISIONS, Transport, client::tool_call, everywhere};
use crate::harness::{Run, eventually};

/// With one instance, the answer to the next call shows that this one has ended.
async fn one_at_a_time() -> Almanac {
    Almanac::of(
        Run::plugin("almanac")
            .flags(&["--limit", "instances=1"])
            .env("VIVARIUM_LOG", "vivarium=debug"),
    )
    .await
}

async fn start_waiting(client: &mut Client) -> u64 {
    let mut params = tool_call("wait", json!({"name": client.label}));
    params["_meta"] = json!({"progressToken": "waiting"});
    let id = client.start("tools/call", params).await;
    client.next("notifications/progress").await;
    id
}

#[tokio::test]
async fn cancelled_call_stops_commits_nothing_and_is_heard_of_no_more() {
    let almanac = one_at_a_time().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let id = start_waiting(&mut client).await;
        client.cancel(id).await;
        assert_eq!(client.note(&client.label.clone()).await, None);
        client.heard("notifications/progress");

        // Too late, and harmless.
        client
            .notify("notifications/cancelled", json!({"requestId": id + 1}))
            .await;
        client.call("mirror", json!({})).await.text();
        // On HTTP, what was sent before the cancellation may still be on its way, on its own
        // connection.
        client
            .inbox
            .retain(|frame| pair.1 != Transport::Http || frame.get("id").is_some());
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
    }
    almanac.host.process.wait_for_log("changed my mind").await;
}

#[tokio::test]
async fn closing_the_http_connection_cancels_only_a_stateless_request() {
    let almanac = one_at_a_time().await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Http)).await;
        let (id, name) = (start_waiting(&mut client).await, client.label.clone());
        client.hang_up(id).await;
        if client.is_stateless() {
            assert_eq!(client.note(&name).await, None);
        } else {
            client.result("ping", json!({})).await;
            almanac.desk.write(&name, "");
            eventually("the call to commit", async || {
                client.note(&name).await.is_some()
            })
            .await;
        }
    }
}

#[tokio::test]
async fn one_stateless_client_cannot_cancel_anothers_request_by_its_id() {
    let almanac = Almanac::start().await;
    let pair = (super::STATELESS, Transport::Http);
    let (mut client, mut other) = (almanac.client(pair).await, almanac.client(pair).await);
    let id = start_waiting(&mut client).await;
    other
        .notify("notifications/cancelled", json!({"requestId": id}))
        .await;
    other.call("mirror", json!({})).await.text();
    almanac.desk.write(&client.label, "");
    assert_eq!(client.reply(id).await.text(), "done");
}

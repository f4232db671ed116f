//! What `read_events` has given and had acknowledged on one host, every host knows.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, event_texts};

#[tokio::test]
async fn a_reader_waits_on_one_host_and_goes_on_at_another() {
    let mut cluster = Cluster::start(2).await;
    cluster.deploy("acme/count", "counter", json!({})).await;
    let token = cluster.token("ann").await;
    let mut first = cluster.host(0).client("acme/count", &token).await;
    let mut second = cluster.host(1).client("acme/count", &token).await;

    let wait = json!({"wait_seconds": 50});
    let waiting = first.start_call("read_events", wait).await;
    first.barrier().await;
    second.call("announce", json!({"text": "one"})).await.text();
    assert_eq!(event_texts(&first.reply(waiting).await.json()), ["one"]);

    cluster.stop(0, Signal::KILL).await;
    let again = second.read_events(json!({})).await;
    assert_eq!(again["events"][0]["repeated"], true);
    second.read_events(json!({"cursor": again["cursor"]})).await;
    let last = second.read_events(json!({"cursor": "0"})).await;
    assert_eq!(event_texts(&last), [""; 0]);
}

//! One host sends a subscriber's POSTs at a time, and every host shows how that is going.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, EventsClient, Receiver, Served, eventually};

const PLACE: &str = "acme/counter";
const DELIVERING: &str = "Delivering the events of deliver";

#[tokio::test]
async fn another_host_takes_over_a_delivery_and_a_subscription() {
    let mut receiver = Receiver::start_tls().await;
    let trusting = |serve: crate::harness::Serve| serve.env("SSL_CERT_FILE", receiver.authority());
    let mut cluster = Cluster::start_with(2, None, trusting).await;
    let (ceiling, path) = (json!({"net": [receiver.origin]}), Served::path(PLACE));
    let first = cluster.host(0);
    first
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    cluster.deploy(PLACE, "counter", json!({})).await;
    let delivery = format!("{path}/delivery");
    first.api(Method::PUT, &delivery, receiver.delivery()).await;
    let token = cluster.token("alice").await;
    let mut client = EventsClient::new(&cluster.http(PLACE), &token);
    client.subscribe("counter.events", &receiver).await;
    for text in ["one", "two"] {
        client.call("announce", json!({"text": text})).await.text();
        for _ in 0..2 {
            assert_eq!(receiver.accept().await.text(), text);
        }
    }
    let is_holder = |index: &usize| cluster.host(*index).process.log().contains(DELIVERING);
    let [holder] = cluster.running().filter(is_holder).collect::<Vec<_>>()[..] else {
        panic!("exactly one host must have delivered");
    };

    receiver.stop().await;
    client
        .call("announce", json!({"text": "three"}))
        .await
        .text();
    eventually("the other host to show the failure", async || {
        let view = cluster.host(1 - holder).get(&path).await;
        view["delivery"]["waiting"] == 1 && view["delivery"]["last_error"].is_string()
    })
    .await;
    cluster.stop(holder, Signal::KILL).await;
    receiver.restart().await;
    let posts = [
        receiver.accept_text("three").await,
        receiver.accept_text("three").await,
    ];
    let is_of_subscription = posts.map(|post| post.body["cursor"].is_string());
    assert_ne!(is_of_subscription[0], is_of_subscription[1]);
}

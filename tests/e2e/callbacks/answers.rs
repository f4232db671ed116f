//! What a receiver's answers do to a delivery, and what a dead one does to everyone else.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{Acme, EVENTS, PLACE, announce, delivery_when};
use crate::harness::Receiver;

#[tokio::test]
async fn a_failure_is_tried_again_no_sooner_than_asked_and_holds_back_later_events() {
    let (mut receiver, mut elsewhere) = (Receiver::start().await, Receiver::start().await);
    let mut acme = Acme::start(&receiver, json!({})).await;
    acme.allow(&[&receiver.origin, &elsewhere.origin]).await;
    acme.deliver(receiver.delivery()).await;
    let headers = json!({"retry-after": "2", "location": elsewhere.url});
    receiver.answer(json!({"status": 307, "headers": headers}));
    let began = Instant::now();
    announce(&mut acme.client, &["first", "second"]).await;
    let refused = receiver.next().await;
    receiver.answer(json!({"status": 200}));
    let failing = delivery_when(&acme.served, |it| it["failing_since"].is_string()).await;
    let error = "The receiver answered 307, and redirects are not followed";
    assert_eq!(failing["last_error"], error);

    let again = receiver.next().await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!((again.id(), &again.body), (refused.id(), &refused.body));
    let time = "webhook-timestamp";
    assert_ne!(again.headers[time], refused.headers[time]);
    assert_eq!(receiver.next().await.text(), "second");
    let well = delivery_when(&acme.served, |it| it["waiting"] == 0).await;
    assert!(well["failing_since"].is_null() && well["delivered_at"].is_string());
    assert_eq!(well["last_error"], error);
    elsewhere.assert_no_post();
}

#[tokio::test]
async fn too_large_skips_one_event_and_gone_pauses_until_the_delivery_is_set_again() {
    let mut receiver = Receiver::start().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    acme.deliver(receiver.delivery()).await;
    receiver.answer(json!({"status": 413}));
    announce(&mut acme.client, &["large"]).await;
    assert_eq!(receiver.next().await.text(), "large");
    receiver.answer(json!({"status": 410}));
    announce(&mut acme.client, &["kept"]).await;
    assert_eq!(receiver.next().await.text(), "kept");
    let paused = delivery_when(&acme.served, |it| it["failing_since"].is_string()).await;
    assert_eq!(
        (&paused["skipped"], &paused["waiting"]),
        (&json!(1), &json!(1))
    );
    assert!(paused["last_error"].as_str().unwrap().contains("paused"));

    receiver.answer(json!({"status": 200}));
    acme.deliver(json!({})).await;
    assert_eq!(receiver.next().await.text(), "kept");
}

#[tokio::test]
async fn a_dead_receiver_loses_its_oldest_events_and_stops_neither_the_plugin_nor_an_agent() {
    let mut receiver = Receiver::start().await;
    let acme = Acme::start(&receiver, json!({"limit": {"outbox-events": "5"}})).await;
    acme.deliver(receiver.delivery()).await;
    receiver.stop().await;
    let mut agent = acme.served.agent(PLACE, &acme.token, &[EVENTS]).await;
    for number in 1..=12 {
        let text = number.to_string();
        agent.call("announce", json!({"text": text})).await.text();
        assert_eq!(agent.accept_push().await.text(), text);
    }
    let full = delivery_when(&acme.served, |it| it["last_error"].is_string()).await;
    assert_eq!((&full["waiting"], &full["expired"]), (&json!(5), &json!(7)));

    receiver.restart().await;
    for number in 8..=12 {
        assert_eq!(receiver.next().await.text(), number.to_string());
    }
}

//! `events/subscribe` and `events/unsubscribe`.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Acme, EVENTS, announce};
use crate::harness::{EventsClient, Receiver, Run, Served, eventually, files_under};

const SUBSCRIBE: &str = "events/subscribe";

fn counter(receiver: &Receiver) -> Run {
    Run::plugin("counter")
        .flags(&["--callback-net", &receiver.origin])
        .env("SSL_CERT_FILE", receiver.authority())
}

async fn wait_for_no_subscription(acme: &Acme) {
    eventually("the subscription to end", async || {
        let names = acme.subscribers().await;
        !names.iter().any(|name| name.starts_with("webhook:"))
    })
    .await;
}

#[tokio::test]
async fn a_subscription_is_verified_once_and_outlasts_a_killed_host() {
    let mut receiver = Receiver::start_tls().await;
    let host = counter(&receiver).listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    announce(&mut client, &["too early"]).await;
    let made = client.subscribe(EVENTS, &receiver).await;
    assert!(made["refreshBefore"].is_string() && made["truncated"] == false);
    let verification = receiver.next().await;
    assert_eq!(verification.body["type"], "verification");
    assert!(verification.id().starts_with("msg_verification_"));

    let id = client.call("announce", json!({"text": "one"})).await.text();
    let first = receiver.next().await;
    assert_eq!((first.status, first.id(), first.text()), (200, &*id, "one"));
    assert_eq!(first.headers["x-mcp-subscription-id"], made["id"]);
    let mut polled = client.poll(EVENTS, &made["cursor"]).await;
    polled["events"][0]["cursor"] = polled["cursor"].take();
    assert_eq!(first.body, polled["events"][0]);

    receiver.stop().await;
    announce(&mut client, &["two"]).await;
    eventually("the failure to show", async || {
        let renewed = client.subscribe(EVENTS, &receiver).await;
        assert_eq!(renewed["id"], made["id"]);
        renewed["deliveryStatus"]["lastError"] == "connection_refused"
    })
    .await;
    let run = host.kill().await;
    receiver.restart().await;
    let host = run.listen().await;
    assert_eq!(receiver.next().await.text(), "two");

    let mut client = EventsClient::new(&host.http, &host.token);
    let key = EventsClient::subscription(EVENTS, &receiver);
    client
        .request("events/unsubscribe", key.clone())
        .await
        .result();
    let again = client.request("events/unsubscribe", key.clone()).await;
    assert_eq!(again.error(-32011)["data"]["kind"], "subscription");

    // A new subscription starts where its cursor says.
    let mut replay = key;
    replay["cursor"] = made["cursor"].clone();
    client.request(SUBSCRIBE, replay).await.result();
    assert_eq!(receiver.accept().await.text(), "one");
}

#[tokio::test]
async fn a_bad_subscription_gets_the_drafts_error() {
    let mut receiver = Receiver::start_tls().await;
    let host = counter(&receiver).listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    let good = EventsClient::subscription(EVENTS, &receiver);
    let bare_secret = receiver.secret().replace("whsec_", "");
    for (member, value, code) in [
        ("/name", json!("no.such"), -32011),
        ("/arguments", json!({"colour": "red"}), -32602),
        ("/cursor", json!("made up"), -32602),
        ("/delivery/mode", json!("pigeon"), -32014),
        (
            "/delivery/url",
            json!(receiver.url.replace("https", "http")),
            -32602,
        ),
        ("/delivery/secret", json!(bare_secret), -32602),
        ("/delivery/secret", json!("whsec_c2hvcnQ="), -32602),
    ] {
        let mut params = good.clone();
        *params.pointer_mut(member).unwrap() = value;
        client.request(SUBSCRIBE, params).await.error(code);
    }
    let mut agent = host.agent(&[EVENTS]).await;
    agent.request(SUBSCRIBE, good.clone()).await.error(-32014);
    for (run, why) in [
        (Run::plugin("counter"), "--callback-net"),
        (counter(&receiver).flags(&["--no-auth"]), "asks for a token"),
    ] {
        let host = run.listen().await;
        let mut client = EventsClient::new(&host.http, &host.token);
        let refused = client.request(SUBSCRIBE, good.clone()).await;
        let message = refused.error(-32012)["message"].as_str().unwrap();
        assert!(message.contains(why), "{message}");
    }
    receiver.assert_no_post();

    let mut reason = async || {
        let refused = client.request(SUBSCRIBE, good.clone()).await;
        refused.error(-32015)["data"]["reason"].clone()
    };
    receiver.answer(json!({"status": 200, "challenge": "another"}));
    assert_eq!(reason().await, "challenge_failed");
    receiver.stop().await;
    assert_eq!(reason().await, "connection_refused");
}

#[tokio::test]
async fn a_caller_has_few_subscriptions_and_each_ends_unless_it_is_renewed() {
    let mut receiver = Receiver::start_tls().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    let mut params = EventsClient::subscription(EVENTS, &receiver);
    let mut subscribe = async |number: usize, lifetime: Value| {
        params["arguments"]["tags"] = json!([format!("number:{number}")]);
        params["ttlMs"] = lifetime;
        acme.client.request(SUBSCRIBE, params.clone()).await
    };
    for number in 0..32 {
        let made = subscribe(number, Value::Null).await;
        assert!(made.result()["refreshBefore"].is_string());
    }
    let refused = subscribe(32, Value::Null).await;
    assert_eq!(refused.error(-32013)["data"]["limit"], "subscriptions");
    for number in 0..32 {
        subscribe(number, json!(1)).await.result();
    }
    wait_for_no_subscription(&acme).await;
    assert_eq!(receiver.next().await.body["type"], "verification");
    receiver.assert_no_post();
}

#[tokio::test]
async fn a_subscription_at_a_tenants_endpoint_has_its_names_and_ends_with_its_token() {
    let mut receiver = Receiver::start_tls().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    let (name, endpoint) = ("counter__counter.events", acme.served.http("acme"));
    let mut token = acme.served.token("acme", json!({"name": "bob"})).await;
    for (method, path) in [(Method::POST, "bob/rotate"), (Method::DELETE, "bob")] {
        let mut client = EventsClient::new(&endpoint, &token);
        client.subscribe(name, &receiver).await;
        let id = acme
            .client
            .call("announce", json!({"text": path}))
            .await
            .text();
        let event = receiver.accept().await;
        assert_eq!(event.body["name"], name);
        assert_eq!(event.id(), format!("counter__{id}"));
        for file in files_under(&acme.served.serve.data()) {
            let bytes = std::fs::read(&file).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(&receiver.secret()));
        }

        let path = format!("tenants/acme/tokens/{path}");
        let answer = acme.served.api(method, &path, Value::Null).await;
        token = answer["token"].as_str().unwrap_or_default().into();
        let last = receiver.next().await;
        assert_eq!(
            (last.status, &last.body["type"]),
            (200, &json!("terminated"))
        );
        assert_eq!(last.body["error"]["code"], -32012);
        wait_for_no_subscription(&acme).await;
    }
}

#[tokio::test]
async fn a_receiver_is_told_of_a_gap_takes_either_secret_and_ends_its_subscription_with_410() {
    let mut receiver = Receiver::start_tls().await;
    let mut acme = Acme::start(&receiver, json!({"limit": {"outbox-events": "2"}})).await;
    acme.client.subscribe(EVENTS, &receiver).await;
    receiver.next().await;
    receiver.stop().await;
    announce(&mut acme.client, &["lost", "two", "three"]).await;
    receiver.restart().await;
    // The receiver still has the old secret, which goes on signing for a while.
    let mut renewal = EventsClient::subscription(EVENTS, &receiver);
    renewal["delivery"]["secret"] = format!("whsec_{}", "A".repeat(32)).into();
    acme.client.request(SUBSCRIBE, renewal).await.result();
    assert_eq!(receiver.next().await.body["type"], "gap");
    receiver.accept_text("two").await;
    receiver.accept_text("three").await;

    announce(&mut acme.client, &[&"x".repeat(300_000)]).await;
    let note = "[This event is too large for a webhook. Read it with `events/poll`]";
    let large = receiver.accept_text(note).await;
    let signatures = large.headers["webhook-signature"].as_str().unwrap();
    assert_eq!(signatures.split(' ').count(), 2);

    receiver.answer(json!({"status": 410}));
    announce(&mut acme.client, &["unwanted"]).await;
    wait_for_no_subscription(&acme).await;
}

#[tokio::test]
async fn the_loss_of_a_callers_own_event_is_counted_and_told() {
    let mut receiver = Receiver::start_tls().await;
    let acme = Acme::start(&receiver, json!({})).await;
    let (served, place) = (&acme.served, "acme/live");
    let policy = json!({"limit": {"outbox-events": "2"}});
    served.deploy(place, "live", policy).await;
    let (path, mut delivery) = (Served::path(place), receiver.delivery());
    delivery["callers"] = json!(["alice"]);
    served
        .api(Method::PUT, &format!("{path}/delivery"), delivery)
        .await;
    let mut client = EventsClient::new(&served.http(place), &acme.token);
    client.subscribe("live.events", &receiver).await;
    receiver.stop().await;
    for text in ["lost", "two", "three"] {
        client.call("push", json!({"text": text})).await.text();
    }
    assert_eq!(served.get(&path).await["delivery"]["expired"], 1);
    receiver.restart().await;
    while receiver.next().await.body["type"] != "gap" {}
}

#[tokio::test]
async fn a_host_on_stdio_does_not_keep_the_subscription_of_a_replaced_token_going() {
    let mut receiver = Receiver::start_tls().await;
    let run = counter(&receiver);
    let host = run.listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    client.subscribe(EVENTS, &receiver).await;
    receiver.next().await;
    host.terminate().await;

    let mut on_stdio = run.stdio().await;
    on_stdio
        .call("announce", json!({"text": "private"}))
        .await
        .text();
    let _host = run
        .flags(&["--token", "another-token-than-the-first"])
        .listen()
        .await;
    assert_eq!(receiver.next().await.body["type"], "terminated");
}

#[tokio::test]
async fn a_subscriptions_secret_is_under_its_tenants_key() {
    let mut receiver = Receiver::start_tls().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    let store = rusqlite::Connection::open(acme.served.serve.data().join("store.sqlite")).unwrap();
    let sql = "SELECT count(*) FROM records WHERE tenant = 'acme' AND kind = 'key'";
    let keys = || {
        store
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(keys(), 0);
    acme.client.subscribe(EVENTS, &receiver).await;
    receiver.next().await;
    announce(&mut acme.client, &["signed"]).await;
    receiver.accept_text("signed").await;
    assert_eq!(keys(), 1);
}

//! `events/list`, `events/poll` and `events/stream`, from the draft of MCP Events.

use serde_json::{Value, json};

use super::{
    STATELESS, SUBSCRIPTION,
    client::{Client, Transport},
    column, everywhere,
};
use crate::harness::{EventsClient, Run, Serve};

const EVENTS: &str = "counter.events";
const EVENT: &str = "notifications/events/event";
const ACTIVE: &str = "notifications/events/active";

fn texts(page: &Value) -> Vec<&str> {
    let data = column(&page["events"], "data").into_iter();
    data.map(|data| data["content"][0]["text"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn every_revision_and_transport_lists_polls_and_streams() {
    let run = Run::plugin("counter");
    let host = run.listen().await;
    for pair in everywhere() {
        let mut client = Client::connect(&host, &run, pair, json!({})).await;
        let capability = json!({"listChanged": !client.is_stateless()});
        assert_eq!(client.server["capabilities"]["events"], capability);
        let listed = client.result("events/list", json!({})).await;
        assert_eq!(column(&listed["events"], "name"), [EVENTS]);
        let modes = json!(["webhook", "push", "poll"]);
        assert_eq!(listed["events"][0]["delivery"], modes);
        let unknown = client.request("events/stream", json!({"name": "no.such"}));
        assert_eq!(unknown.await.error(-32011)["data"]["kind"], "event");
        let misplaced = json!({"name": EVENTS, "tags": ["counter:other"]});
        client.request("events/poll", misplaced).await.error(-32602);

        let start = client.result("events/poll", json!({"name": EVENTS})).await;
        assert_eq!(start["events"], json!([]));
        let from_start = json!({"name": EVENTS, "cursor": start["cursor"]});
        let id = client
            .call("announce", json!({"text": "past"}))
            .await
            .text();
        let stream = client.start("events/stream", from_start.clone()).await;
        let active = client.next(ACTIVE).await;
        assert_eq!(active["cursor"], start["cursor"]);
        assert_eq!(active["_meta"][SUBSCRIPTION], stream);
        assert_eq!(client.next(EVENT).await["eventId"], id);
        client
            .call("announce", json!({"text": "live"}))
            .await
            .text();
        let live = client.next(EVENT).await;

        let page = client.result("events/poll", from_start).await;
        assert_eq!(texts(&page), ["past", "live"]);
        assert_eq!(page["events"][1]["data"], live["data"]);
        assert_eq!(page["cursor"], live["cursor"]);
        client.cancel(stream).await;
    }
}

#[tokio::test]
async fn a_cancelled_stream_sends_nothing_more() {
    let run = Run::plugin("counter");
    let host = run.listen().await;
    let mut client = Client::connect(&host, &run, (STATELESS, Transport::Socket), json!({})).await;
    let mut streams = Vec::new();
    for _ in 0..2 {
        streams.push(client.start("events/stream", json!({"name": EVENTS})).await);
        client.next(ACTIVE).await;
    }
    client.cancel(streams[0]).await;
    for text in ["one", "two"] {
        client.call("announce", json!({"text": text})).await.text();
        assert_eq!(client.next(EVENT).await["_meta"][SUBSCRIPTION], streams[1]);
    }
    assert_eq!(client.heard(EVENT), json!([]));
}

#[tokio::test]
async fn a_poll_pages_filters_and_says_when_it_has_skipped_events() {
    let host = Run::plugin("counter").listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    let start = client.poll(EVENTS, &Value::Null).await["cursor"].take();
    for text in ["a", "b", "c"] {
        client.call("announce", json!({"text": text})).await.text();
    }
    let mut poll = async |cursor: &Value, mut params: Value| {
        (params["name"], params["cursor"]) = (EVENTS.into(), cursor.clone());
        client.request("events/poll", params).await.result().clone()
    };
    let first = poll(&start, json!({"maxEvents": 2})).await;
    assert_eq!(
        (texts(&first), &first["hasMore"]),
        (vec!["a", "b"], &json!(true))
    );
    let rest = poll(&first["cursor"], json!({"maxAgeMs": 600_000})).await;
    assert_eq!((texts(&rest), &rest["hasMore"]), (vec!["c"], &json!(false)));
    assert_eq!(rest["truncated"], false);

    for (tag, count) in [("counter:*", 3), ("counter:other", 0)] {
        let page = poll(&start, json!({"arguments": {"tags": [tag]}})).await;
        assert_eq!(
            (texts(&page).len(), &page["cursor"]),
            (count, &rest["cursor"])
        );
    }
    let of_another_state = poll(&json!("999.0-1"), json!({})).await;
    assert_eq!(of_another_state["truncated"], true);
    assert_eq!(of_another_state["cursor"], rest["cursor"]);
    crate::harness::eventually("the events to be too old", async || {
        let page = poll(&start, json!({"maxAgeMs": 1})).await;
        page["truncated"] == true && texts(&page).is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_narrowed_grant_ends_a_stream_and_changes_the_list() {
    let host = Run::plugin("counter").listen().await;
    let mut agent = host.agent(&[EVENTS]).await;
    let listed = agent.request("events/list", json!({})).await;
    assert_eq!(
        listed.result()["events"][0]["delivery"],
        json!(["push", "poll"])
    );
    let stream = agent.start("events/stream", json!({"name": EVENTS})).await;
    agent.next(ACTIVE).await;

    agent.enable(&[]).await;
    let ended = agent.next("notifications/events/terminated").await;
    assert_eq!(ended["params"]["error"]["code"], -32012);
    agent.reply(stream).await.result();
    agent.next("notifications/events/list_changed").await;
    let polled = agent.request("events/poll", json!({"name": EVENTS})).await;
    polled.error(-32012);
}

#[tokio::test]
async fn a_tenants_endpoint_prefixes_the_names_and_keeps_a_callers_events_its_own() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/later", "reminders", json!({})).await;
    let (url, name) = (served.http("acme"), "later__reminders");
    let alice = served.token("acme", json!({"name": "alice"})).await;
    let bob = served.token("acme", json!({"name": "bob"})).await;
    let mut bob = EventsClient::new(&url, &bob);
    let start = bob.poll(name, &Value::Null).await["cursor"].take();
    let mut alice = Client::at(&url, &alice, ("2025-11-25", Transport::Http), json!({})).await;
    let listed = alice.result("events/list", json!({})).await;
    assert_eq!(column(&listed["events"], "name"), [name]);
    for unknown in ["reminders", "never__reminders", "later__never"] {
        let params = json!({"name": unknown});
        alice.request("events/poll", params).await.error(-32011);
    }

    alice.start("events/stream", json!({"name": name})).await;
    alice.next(ACTIVE).await;
    let reminder = json!({"text": "stretch", "after_seconds": 0});
    alice.call("later__remind", reminder).await.text();
    let event = alice.next(EVENT).await;
    assert_eq!(event["name"], name);
    assert!(event["eventId"].as_str().unwrap().starts_with("later__"));
    let others = bob.poll(name, &start).await;
    assert_eq!(
        (texts(&others), &others["cursor"]),
        (vec![], &event["cursor"])
    );

    served.deploy("acme/counter", "counter", json!({})).await;
    alice.next("notifications/events/list_changed").await;
}

//! Subscriptions, `subscriptions/listen`, and events as a resource.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Almanac, Client, STATELESS, SUBSCRIPTION, Transport, client::Link, everywhere, since};

const UPDATED: &str = "notifications/resources/updated";

async fn listen(client: &mut Client, filter: Value) -> u64 {
    let id = client
        .start("subscriptions/listen", json!({"notifications": filter}))
        .await;
    let first = client
        .take(|frame| frame["params"]["_meta"][SUBSCRIPTION] == id)
        .await;
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(first["params"]["notifications"], filter);
    id
}

/// Gives the subscription's id, if the revision has them.
async fn subscribe(client: &mut Client, uri: &str) -> Option<u64> {
    if client.is_stateless() {
        return Some(listen(client, json!({"resourceSubscriptions": [uri]})).await);
    }
    client
        .result("resources/subscribe", json!({"uri": uri}))
        .await;
    None
}

async fn jot(client: &mut Client, id: &str) {
    client
        .call("jot", json!({"id": id, "text": "new"}))
        .await
        .text();
}

#[tokio::test]
async fn subscriber_hears_of_its_resource_from_any_host_until_it_stops() {
    let almanac = Almanac::start().await;
    let mut writer = almanac.client((STATELESS, Transport::Http)).await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let first = subscribe(&mut client, "note://notes/a").await;
        jot(&mut writer, "other").await;
        jot(&mut writer, "a").await;
        let update = client.next(UPDATED).await;
        assert_eq!(
            (&update["uri"], &update["_meta"][SUBSCRIPTION]),
            (&json!("note://notes/a"), &json!(first))
        );

        match first {
            Some(id) => client.cancel(id).await,
            None => drop(
                client
                    .result("resources/unsubscribe", json!({"uri": "note://notes/a"}))
                    .await,
            ),
        }
        let second = subscribe(&mut client, "note://notes/b").await;
        jot(&mut writer, "a").await;
        jot(&mut writer, "b").await;
        let update = client.next(UPDATED).await;
        assert_eq!(
            (&update["uri"], &update["_meta"][SUBSCRIPTION]),
            (&json!("note://notes/b"), &json!(second))
        );
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
    }
}

#[tokio::test]
async fn each_list_announces_its_change_and_then_shows_it() {
    let almanac = Almanac::start().await;
    let mut writer = almanac.client((STATELESS, Transport::Http)).await;
    for pair in everywhere() {
        writer.call("hide", json!({"names": []})).await.text();
        let mut client = almanac.client(pair).await;
        let lists = [
            ("tools", "sum"),
            ("prompts", "greet"),
            ("resources", "logo"),
        ];
        let has = async |client: &mut Client, kind: &str, name: &str| {
            let listed = client.result(&format!("{kind}/list"), json!({})).await;
            listed[kind]
                .as_array()
                .unwrap()
                .iter()
                .any(|item| item["name"] == name)
        };
        for (kind, name) in lists {
            assert!(has(&mut client, kind, name).await);
        }
        if client.is_stateless() {
            listen(
                &mut client,
                json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true}),
            )
            .await;
        }
        writer
            .call("hide", json!({"names": lists.map(|(_, name)| name)}))
            .await
            .text();
        for (kind, name) in lists {
            client
                .next(&format!("notifications/{kind}/list_changed"))
                .await;
            assert!(!has(&mut client, kind, name).await);
        }
        jot(&mut writer, &client.label).await;
        client.next("notifications/resources/list_changed").await;
    }
}

#[tokio::test]
async fn listener_gets_only_the_kinds_that_it_chose_under_its_own_id() {
    let almanac = Almanac::start().await;
    for pair in since(STATELESS) {
        let mut client = almanac.client(pair).await;
        client.call("hide", json!({"names": []})).await.text();
        client.result("resources/list", json!({})).await;
        let tools = listen(&mut client, json!({"toolsListChanged": true})).await;
        let prompts = listen(&mut client, json!({"promptsListChanged": true})).await;
        for names in [json!(["sum", "greet", "logo"]), json!([])] {
            client.call("hide", json!({"names": names})).await.text();
            assert_eq!(
                client.next("notifications/tools/list_changed").await["_meta"][SUBSCRIPTION],
                tools
            );
            assert_eq!(
                client.next("notifications/prompts/list_changed").await["_meta"][SUBSCRIPTION],
                prompts
            );
        }
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
    }
}

#[tokio::test]
async fn host_that_stops_ends_each_listen_with_its_result_and_on_a_shared_channel_cancels_it() {
    for pair in since(STATELESS) {
        let almanac = Almanac::start().await;
        let mut client = almanac.client(pair).await;
        let id = listen(&mut client, json!({"toolsListChanged": true})).await;
        match &client.link {
            Link::Stdio(host) => host.process.signal(Signal::TERM),
            _ => almanac.host.process.signal(Signal::TERM),
        }
        let ended = client.reply(id).await;
        assert_eq!(
            (
                &ended.result()["resultType"],
                &ended.result()["_meta"][SUBSCRIPTION]
            ),
            (&json!("complete"), &json!(id))
        );
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
        if pair.1 != Transport::Http {
            assert_eq!(
                client.next("notifications/cancelled").await["requestId"],
                id
            );
        }
    }
}

#[tokio::test]
async fn events_are_a_resource_that_can_be_followed_and_read_on_from_where_one_stopped() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let read = async |client: &mut Client, uri: &Value| -> Value {
            let reply = client.read(uri.as_str().unwrap()).await;
            serde_json::from_str(reply.result()["contents"][0]["text"].as_str().unwrap()).unwrap()
        };
        subscribe(&mut client, "vivarium://events").await;
        let before = read(&mut client, &json!("vivarium://events")).await;
        client
            .call("announce", json!({"text": client.label}))
            .await
            .text();
        assert_eq!(client.next(UPDATED).await["uri"], "vivarium://events");
        let after = read(&mut client, &before["next"]).await;
        assert_eq!(
            super::column(&after["events"], "content"),
            [&json!([{"type": "text", "text": client.label}])]
        );
        assert_eq!(read(&mut client, &after["next"]).await["events"], json!([]));
    }
}

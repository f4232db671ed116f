//! `vivarium run --deliver`.

use rustix::process::Signal;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::{announce, delivering};
use crate::harness::{EventsClient, Finished, Folder, Receiver, Run, digest_of, get, plugin};

#[tokio::test]
async fn events_arrive_signed_and_in_order_through_a_dead_receiver_and_a_killed_host() {
    let mut receiver = Receiver::start().await;
    let host = delivering(Run::plugin("counter"), &receiver).listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    let id = client.call("announce", json!({"text": "one"})).await.text();
    announce(&mut client, &["two"]).await;
    let (first, second) = (receiver.next().await, receiver.next().await);
    let data = json!({"content": [{"type": "text", "text": "one"}], "tags": ["counter:announced"]});
    let body = json!({
        "type": "counter.events", "id": id, "timestamp": first.body["timestamp"].as_str().unwrap(),
        "tenant": "local", "deployment": "counter", "caller": null, "data": data,
    });
    assert_eq!((first.status, first.id(), &first.body), (200, &*id, &body));
    assert_eq!(first.path, "/events?key=private");
    assert_eq!((second.text(), second.port), ("two", first.port));

    receiver.stop().await;
    announce(&mut client, &["three", "four"]).await;
    let failure = format!("Cannot deliver to {}, with a backlog of", receiver.origin);
    host.process.wait_for_log(&failure).await;
    let log = host.process.log();
    assert!(!log.contains("private") && !log.contains("whsec_"), "{log}");
    let run = host.kill().await;
    receiver.restart().await;
    let _host = run.listen().await;
    receiver.accept_text("three").await;
    assert_eq!(receiver.next().await.text(), "four");
}

#[tokio::test]
async fn a_reminder_set_on_stdio_is_delivered_if_it_has_the_tag() {
    let mut receiver = Receiver::start().await;
    let run = delivering(Run::plugin("reminders"), &receiver);
    let run = run.flags(&["--deliver-tag", "other:tag,reminders:*"]);
    let mut host = run.stdio().await;
    let reminder = json!({"text": "stretch", "after_seconds": 0});
    host.call("remind", reminder).await.text();
    let received = receiver.next().await;
    assert_eq!(
        (received.text(), &received.body["caller"]),
        ("stretch", &json!("owner"))
    );
}

#[tokio::test]
async fn the_receiver_fetches_a_reference_with_a_token_that_opens_nothing_else() {
    let mut receiver = Receiver::start().await;
    let host = delivering(Run::plugin("ledger"), &receiver).listen().await;
    let mut client = EventsClient::new(&host.http, &host.token);
    let entry = json!({"id": "large", "blob_bytes": 300_000});
    client.call("post", entry).await.text();
    let received = receiver.next().await;
    let reference = &received.body["data"]["content"][1];
    let uri = reference["uri"].as_str().unwrap();
    assert!(uri.starts_with(&host.http) && !uri.contains('?'), "{uri}");

    let token = received.headers["vivarium-blob-token"].as_str().unwrap();
    let bytes = get(uri, Some(token)).await.bytes().await.unwrap();
    assert_eq!(bytes.len(), 300_000);
    assert_eq!(
        reference["digest"],
        digest_of(Sha256::new_with_prefix(bytes))
    );
    assert_eq!(get(uri, None).await.status(), 401);
    assert_eq!(get(uri, Some(&format!("{token}0"))).await.status(), 401);
    assert_eq!(get(&host.http, Some(token)).await.status(), 401);

    let other = delivering(Run::plugin("counter"), &receiver);
    let other = other.listen().await;
    let same_secret = uri.replace(&host.http, &other.http);
    assert_eq!(get(&same_secret, Some(token)).await.status(), 401);
}

#[tokio::test]
async fn a_host_that_is_behind_in_an_upgrade_skips_no_event_of_a_new_feature_set() {
    let (mut receiver, folder) = (Receiver::start().await, Folder::empty());
    let file = folder.join("plugin.wasm");
    std::fs::copy(plugin("echo"), &file).unwrap();
    let run = Run::file(&file).flags(&["--allow=changes"]);
    let behind = delivering(run.clone(), &receiver).listen().await;
    std::fs::copy(plugin("counter"), folder.join("new.wasm")).unwrap();
    std::fs::rename(folder.join("new.wasm"), &file).unwrap();
    let mut ahead = run.stdio().await;
    ahead.call("announce", json!({"text": "new"})).await.text();
    behind.process.wait_for_log("Events wait until").await;
    behind.process.signal(Signal::HUP);
    assert_eq!(receiver.next().await.text(), "new");
}

#[tokio::test]
async fn a_reload_takes_up_a_new_secret_and_keeps_the_backlog() {
    let mut receiver = Receiver::start().await;
    let host = delivering(Run::plugin("counter"), &receiver).listen().await;
    receiver.replace_secret();
    announce(&mut EventsClient::new(&host.http, &host.token), &["kept"]).await;
    assert_eq!(receiver.next().await.status, 401);
    host.process.signal(Signal::HUP);
    assert_eq!(receiver.accept().await.text(), "kept");
}

#[tokio::test]
async fn a_delivery_is_removed_only_by_a_host_that_is_told_to() {
    let mut receiver = Receiver::start().await;
    receiver.stop().await;
    let bare = Run::plugin("counter");
    let host = delivering(bare.clone(), &receiver).listen().await;
    announce(&mut EventsClient::new(&host.http, &host.token), &["a", "b"]).await;
    // None of these may drop the backlog: the first has a rival, and the others were not told to.
    let removing = bare.clone().flags(&["--deliver="]);
    removing.listen().await.terminate().await;
    host.terminate().await;
    bare.listen().await.terminate().await;
    bare.stdio().await.close().await;

    let host = removing.listen().await;
    let removal = "Removed the delivery to a URL, with a backlog of 2";
    host.process.wait_for_log(removal).await;
}

#[tokio::test]
async fn a_message_from_a_channel_is_delivered_with_its_author() {
    let mut receiver = Receiver::start().await;
    let mut host = delivering(Run::plugin("live"), &receiver).stdio().await;
    host.call("list_channels", json!({})).await.text();
    host.call("say", json!({"text": "hello"})).await.text();
    let body = receiver.accept_text("hello").await.body;
    assert_eq!(body["type"], "channels.incoming");
    assert_eq!(body["data"]["channelId"], "room:lobby");
    assert_eq!(body["data"]["author"]["name"], "Ada");
}

#[tokio::test]
async fn a_mistake_in_the_flags_is_named_and_no_secret_is_shown() {
    let folder = Folder::with(&[
        ("short", "whsec_c2hvcnQ="),
        (
            "saved",
            "\u{feff}whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\r\n",
        ),
    ]);
    let file = |name| format!("--deliver-secret=file:{}", folder.join(name).display());
    let (short, saved) = (file("short"), file("saved"));
    let url = "--deliver=https://receiver.invalid/";
    for (flags, told) in [
        (&[url][..], "--deliver needs --deliver-secret"),
        (&[&saved], "need --deliver URL"),
        (&[url, &short], "24 to 64 bytes"),
        (&[url, "--deliver-secret=whsec_c2hvcnQ="], "env:VARIABLE"),
        (&["--deliver=receiver.invalid", &saved], "https://"),
        (&["--deliver=", &saved], "need --deliver URL"),
        (
            &["--deliver=https://a:c2hvcnQ@b.invalid", &saved],
            "password",
        ),
        (&[url, &saved, "--deliver-tag=urgent"], "namespace:value"),
        (&["--callback-net=https://a.invalid/path"], "--callback-net"),
    ] {
        let run = Run::plugin("counter").flags(flags);
        let finished = Finished::of(&mut run.command("run", &["--stdio"])).await;
        finished.assert_fails_with(&[told]);
        assert!(!finished.stderr.contains("c2hvcnQ"), "{finished:?}");
    }
    let run = Run::plugin("files").dir("root", folder.path());
    let finished = Finished::of(&mut run.flags(&[url, &saved]).command("run", &["--stdio"])).await;
    finished.assert_fails_with(&["where a plugin could read it"]);
}

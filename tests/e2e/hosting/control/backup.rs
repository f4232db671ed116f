//! `vivarium backup` and `vivarium restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;

use super::load::Load;
use super::{acme, is_stored_in, reaching, secret_sent};
use crate::harness::{
    Books, EventsClient, Finished, Folder, LEDGER, Puppet, Serve, entry_of, event_texts,
    files_under, get, vivarium,
};

const KEY: &str = "b25seSBmb3IgdGVzdHMsIDMyIGJ5dGVzIGxvbmcuLi4=";

type Variables<'a> = &'a [(&'a str, String)];

fn on(serve: &Serve, verb: &str, file: &Path) -> Command {
    let mut command = vivarium(&[verb]);
    command.arg(file).arg("--data").arg(serve.data());
    command
}

/// The variables say where each of the two installations is kept.
async fn round_trip(from: Variables<'_>, to: Variables<'_>) {
    let machine = |storage: Variables| {
        storage.iter().fold(
            Serve::fresh().env("VIVARIUM_KEY", KEY),
            |serve, (name, value)| serve.env(name, value),
        )
    };
    let (old, mut site, shelf) = (machine(from), Puppet::start().await, Folder::empty());
    let (ceiling, policy) = reaching(&site);
    let (host, token) = acme(&old, ceiling).await;
    host.deploy("acme/post", "smuggler", policy).await;
    host.api(
        Method::PUT,
        "tenants/acme/deployments/post/secrets/token",
        json!({"value": "hush-hush"}),
    )
    .await;
    host.deploy("acme/books", "ledger", json!({})).await;
    let mut agent = host.agent("acme/books", &token, LEDGER).await;
    agent.call("post", json!({"id": "delivered"})).await.text();
    agent.accept_push().await;
    agent.close().await;

    let load = Load::on(&[&host, &host], "acme/books", "entry").await;
    let (before, file) = (load.more(40).await, shelf.join("backup.tar"));
    Finished::of(on(&old, "backup", &file).envs(from.to_vec()))
        .await
        .success();
    assert!(
        load.more(0).await.len() > before.len(),
        "nothing was written during the backup"
    );
    drop(load);
    assert_eq!(files_under(shelf.path()), [&*file]);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let raw_key = String::from_utf8(BASE64_STANDARD.decode(KEY).unwrap()).unwrap();
    for secret in [KEY, &raw_key, "hush-hush", &token, &host.admin_token] {
        assert!(!is_stored_in(shelf.path(), secret), "{secret}");
    }
    let admin_token = host.admin_token.clone();
    host.stop(Signal::KILL).await;
    drop(old);

    let new = machine(to);
    Finished::of(
        on(&new, "restore", &file)
            .envs(to.to_vec())
            .env("VIVARIUM_KEY", KEY),
    )
    .await
    .success();
    let host = new.start().await;
    assert_eq!(host.admin_token, admin_token);
    assert_eq!(
        secret_sent(&mut host.client("acme/post", &token).await, &mut site).await,
        "hush-hush"
    );
    let mut agent = host.agent("acme/books", &token, LEDGER).await;
    let books = Books::audit(&mut agent).await;
    assert!(before.iter().all(|id| books.ids.contains(id)));
    for (index, id) in books.ids.iter().enumerate().skip(1) {
        let push = agent.accept_push().await;
        assert_eq!(entry_of(&push), (index + 1, id.clone()));
        assert_eq!(push.event_id(), books.credits[id]["event"]);
        let url = format!(
            "{}/blobs/{}",
            host.http("acme/books"),
            books.credits[id]["blob"].as_str().unwrap()
        );
        assert!(
            get(&url, Some(&token))
                .await
                .text()
                .await
                .unwrap()
                .starts_with(id)
        );
    }

    // The old host's leases were copied too, and must not keep this one from the background work.
    agent
        .call("repeat", json!({"name": "tick", "every_ms": 1000}))
        .await
        .text();
    assert_eq!(entry_of(&agent.accept_push().await).0, books.ids.len() + 1);
}

#[tokio::test]
async fn backup_under_load_restores_on_an_empty_machine() {
    round_trip(&[], &[]).await;
}

#[tokio::test]
async fn a_cursor_from_before_a_restore_passes_over_no_new_event() {
    let machine = || Serve::fresh().env("VIVARIUM_KEY", KEY);
    let (old, new, shelf) = (machine(), machine(), Folder::empty());
    let (host, token) = acme(&old, json!({})).await;
    let (place, file) = ("acme/news", shelf.join("backup.tar"));
    host.deploy(place, "counter", json!({})).await;
    let mut client = EventsClient::new(&host.http(place), &token);
    let start = client.poll("counter.events", &json!(null)).await;
    Finished::of(&mut on(&old, "backup", &file)).await.success();
    client.call("announce", json!({"text": "old"})).await.text();
    let polled = client.poll("counter.events", &start["cursor"]).await;
    let read = client.call("read_events", json!({})).await.json();
    assert_eq!(event_texts(&read), ["old"]);

    let mut restore = on(&new, "restore", &file);
    Finished::of(restore.env("VIVARIUM_KEY", KEY))
        .await
        .success();
    let host = new.start().await;
    let mut client = EventsClient::new(&host.http(place), &token);
    client.call("announce", json!({"text": "new"})).await.text();
    let polled = client.poll("counter.events", &polled["cursor"]).await;
    assert_eq!(polled["events"][0]["data"]["content"][0]["text"], "new");
    let cursor = json!({"cursor": read["cursor"]});
    assert_eq!(
        event_texts(&client.call("read_events", cursor).await.json()),
        ["new"]
    );
}

mod postgres {
    use vivarium_backends::{Postgres, S3};

    #[tokio::test]
    async fn backup_under_load_restores_into_an_empty_database() {
        let fresh = || {
            [
                ("VIVARIUM_DATABASE", Postgres::shared().database()),
                ("VIVARIUM_BLOBS", S3::shared().place()),
            ]
        };
        let (from, to) = tokio::task::spawn_blocking(move || (fresh(), fresh()))
            .await
            .unwrap();
        super::round_trip(&from, &to).await;
    }
}

#[tokio::test]
async fn mistakes_and_damage_are_named_and_change_nothing() {
    let (old, new, shelf) = (Serve::fresh(), Serve::fresh(), Folder::empty());
    let file = shelf.write("backup.tar", "an earlier backup");
    Finished::of(&mut on(&old, "backup", &file))
        .await
        .assert_fails_with(&["holds no store"]);
    let (host, _) = acme(&old, json!({})).await;
    host.deploy("acme/books", "counter", json!({})).await;
    let inside = old.data().join("store.sqlite");
    Finished::of(&mut on(&old, "backup", &inside))
        .await
        .assert_fails_with(&["is in the data folder"]);
    let blob = files_under(&old.data().join("blobs")).remove(0);
    fs::rename(&blob, old.home.join("aside")).unwrap();
    Finished::of(&mut on(&old, "backup", &file))
        .await
        .assert_fails_with(&["missing or damaged"]);
    assert_eq!(
        (files_under(shelf.path()).len(), &*shelf.read("backup.tar")),
        (1, "an earlier backup")
    );
    fs::rename(old.home.join("aside"), &blob).unwrap();
    Finished::of(&mut on(&old, "backup", &file)).await.success();

    let (whole, key) = (
        fs::read(&file).unwrap(),
        fs::read_to_string(old.data().join("key")).unwrap(),
    );
    assert!(!is_stored_in(shelf.path(), key.trim()));
    let find = |text: &[u8]| {
        whole
            .windows(text.len())
            .rposition(|window| window == text)
            .unwrap()
    };
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let sums = find(b"SHA256SUMS");
    for (bytes, message) in [
        (Vec::new(), "is not a backup"),
        (b"plain text".repeat(200), "is not a backup"),
        (whole[..512].to_vec(), "ends too soon"),
        (whole[..5000].to_vec(), "ends too soon"),
        (whole[..sums - 2000].to_vec(), "ends too soon"),
        (whole[..sums].to_vec(), "ends too soon"),
        (whole[..sums + 550].to_vec(), "ends too soon"),
        (flipped(1030), "header is garbled"),
        (flipped(5000), "does not match its checksums"),
        (flipped(sums - 2000), "does not match its checksums"),
    ] {
        let mut restore = on(&new, "restore", &shelf.write("damaged.tar", bytes));
        Finished::of(restore.env("VIVARIUM_KEY", &key))
            .await
            .assert_fails_with(&[message]);
        assert_eq!(fs::read_dir(new.data()).unwrap().count(), 0, "{message}");
    }

    for wrong in ["", KEY] {
        let finished = Finished::of(on(&new, "restore", &file).env("VIVARIUM_KEY", wrong)).await;
        finished.assert_fails_with(&["nothing was restored", "VIVARIUM_KEY", "--key-file"]);
    }
    new.home.write("data/key", key);
    Finished::of(&mut on(&new, "restore", &file))
        .await
        .success();
    Finished::of(&mut on(&new, "restore", &file))
        .await
        .assert_fails_with(&["is not empty"]);
    assert_eq!(
        new.start().await.get("tenants/acme").await["deployments"],
        1
    );
}

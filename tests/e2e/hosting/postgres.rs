//! `--database`, `--blobs` and `vivarium move`, against real PostgreSQL and S3 servers.

mod libpq;

use rustix::process::Signal;
use serde_json::json;
use vivarium_backends::{Postgres, S3};

use crate::harness::{Finished, Run, Serve, vivarium};

const PLACE: &str = "acme/counter";

#[tokio::test]
async fn an_installation_moves_to_postgresql_and_s3_and_then_two_hosts_serve_it() {
    let alone = Serve::fresh().start().await;
    alone.tenant("acme", json!({})).await;
    alone.deploy(PLACE, "counter", json!({})).await;
    let token = alone.token("acme", json!({"name": "agent"})).await;
    let mut agent = alone.agent(PLACE, &token, &["counter.events"]).await;
    assert_eq!(agent.call("increment", json!({})).await.text(), "1");
    agent
        .call("announce", json!({"text": "before"}))
        .await
        .text();
    agent.close().await;

    let (database, blobs, data) = (
        Postgres::shared().database(),
        S3::shared().place(),
        alone.serve.data(),
    );
    let relocate = async || {
        let mut command = vivarium(&["move", "--blobs", &blobs, "--data"]);
        Finished::of(command.arg(&data).env("VIVARIUM_DATABASE", &database)).await
    };
    relocate().await.assert_fails_with(&["in use"]);
    let _files = alone.stop(Signal::TERM).await;
    assert!(relocate().await.success().contains("1 blobs"));
    relocate().await.assert_fails_with(&["not empty"]);
    assert_eq!(S3::shared().blobs(&blobs).len(), 1);

    let key = data.join("key");
    let host = || {
        let flags = ["--blobs", &blobs, "--key-file", key.to_str().unwrap()];
        Serve::fresh()
            .env("VIVARIUM_DATABASE", &database)
            .flags(&flags)
    };
    let (one, other) = (host(), host());
    let (one, other) = tokio::join!(one.start(), other.start());
    let mut agent = one.agent(PLACE, &token, &["counter.events"]).await;
    let push = agent.next_push().await;
    assert_eq!(push.text(), "before");
    agent.acknowledge(&push).await;
    let mut client = other
        .client(PLACE, &other.token("acme", json!({"name": "second"})).await)
        .await;
    assert_eq!(client.call("increment", json!({})).await.text(), "2");
    client
        .call("announce", json!({"text": "after"}))
        .await
        .text();
    assert_eq!(agent.next_push().await.text(), "after");
    assert_eq!(agent.call("increment", json!({})).await.text(), "3");
    assert!(!one.serve.data().join("store.sqlite").exists());
}

#[tokio::test]
async fn run_on_stdio_keeps_its_state_in_postgresql() {
    let (database, blobs) = (Postgres::shared().database(), S3::shared().place());
    for count in ["1", "2"] {
        // Each has a data folder of its own.
        let mut host = Run::plugin("counter")
            .flags(&["--database", &database, "--blobs", &blobs])
            .stdio()
            .await;
        assert_eq!(host.call("increment", json!({})).await.text(), count);
        host.close().await.0.success();
    }
}

#[tokio::test]
async fn a_wrong_set_up_is_refused_with_the_way_out_and_no_password() {
    let (database, blobs) = (Postgres::shared().database(), S3::shared().place());
    let keyless = blobs.split('&').next().unwrap();
    let wrong_password =
        database.replace(Postgres::PASSWORD, &format!("{}-not", Postgres::PASSWORD));
    for (flags, complaint) in [
        (&["--database", &database][..], "--database needs --blobs"),
        (
            &["--database", &wrong_password, "--blobs", &blobs],
            "password authentication failed",
        ),
        (
            &[
                "--database",
                &format!("{database}?sslmode=yes"),
                "--blobs",
                &blobs,
            ],
            "sslmode is",
        ),
        (
            &["--database", &database, "--blobs", &format!("{blobs}-not")],
            "the blob store failed",
        ),
        (
            &["--database", &database, "--blobs", keyless],
            "AWS_ACCESS_KEY_ID",
        ),
    ] {
        let serve = Serve::fresh().flags(flags);
        let mut command = serve.command();
        command
            .env_clear()
            .env("VIVARIUM_CACHE", serve.home.join("cache"));
        let finished = Finished::of(&mut command).await;
        finished.assert_fails_with(&[complaint]);
        assert!(
            ![Postgres::PASSWORD, S3::SECRET]
                .iter()
                .any(|secret| finished.stderr.contains(secret))
        );
    }
    let help =
        Finished::of(vivarium(&["serve", "--help"]).env("VIVARIUM_DATABASE", &database)).await;
    assert!(
        help.success().contains("VIVARIUM_DATABASE")
            && !help.success().contains(Postgres::PASSWORD)
    );
}

//! A deployment that a release left without a subscriber goes on waiting until it is changed.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{DIARY, Release, configured, with_data_folder};
use crate::harness::{Puppet, Serve, Served, eventually};

const DECLARED: &str = "acme/declared";
/// Makes the release's data what it would be if no agent had come, before any migration has run.
const FORGET: &str = "DELETE FROM settled; DELETE FROM subscribers";

/// The first release is the only one whose deployments waited for an agent.
fn release() -> Release {
    Release(Release::home().join("0.1.0"))
}

async fn under(host: &Served, place: &str) -> String {
    let view = host.get(&Served::path(place)).await;
    view["background"]["under"].as_str().unwrap().into()
}

async fn has_rung(host: &Served) -> bool {
    let events = host.get(&format!("{}/events", Served::path(DIARY))).await;
    events.to_string().contains("rang once")
}

async fn waits_until_changed(serve: Serve) {
    let proxy = Puppet::start().await;
    let serve = configured(&release(), serve).env("HTTP_PROXY", &proxy.origin);
    let mut host = serve.start().await;
    host = host.stop(Signal::TERM).await.start().await;
    for place in [DIARY, DECLARED] {
        assert_eq!(under(&host, place).await, "deferred");
    }
    assert!(!has_rung(&host).await);

    host.api(Method::PUT, &Served::path(DIARY), json!({})).await;
    assert_eq!(under(&host, DIARY).await, "policy");
    eventually("the timer", async || has_rung(&host).await).await;
    assert_eq!(under(&host, DECLARED).await, "deferred");

    let serve = host.stop(Signal::TERM).await;
    let config = release().read("vivarium.toml").replace("By the", "Off the");
    serve.home.write("etc/vivarium.toml", config);
    let host = serve.start().await;
    assert_eq!(under(&host, DECLARED).await, "policy");
}

#[tokio::test]
async fn work_that_was_left_waiting_starts_at_the_next_change() {
    let serve = with_data_folder(&release());
    let store = rusqlite::Connection::open(serve.data().join("store.sqlite")).unwrap();
    store.execute_batch(FORGET).unwrap();
    drop(store);
    waits_until_changed(serve).await;
}

#[tokio::test]
async fn a_deployment_that_had_a_subscriber_gets_no_stand_in() {
    let (release, proxy) = (release(), Puppet::start().await);
    let serve = configured(&release, with_data_folder(&release));
    let host = serve.env("HTTP_PROXY", &proxy.origin).start().await;
    host.api(Method::PUT, &Served::path(DIARY), json!({})).await;
    let view = host.get(&Served::path(DIARY)).await;
    assert_eq!(view["background"]["under"], "subscribers");
    assert_eq!(view["background"]["paused"], json!(["heirloom.alarms"]));
}

mod postgres {
    use vivarium_backends::Postgres;

    use super::*;

    #[tokio::test]
    async fn work_that_was_left_waiting_starts_at_the_next_change() {
        let (release, serve) = (release(), Serve::fresh());
        let database = Postgres::shared().database();
        Postgres::shared().load(&database, &release.join("postgres.sql"));
        Postgres::shared().psql(&database, FORGET);
        release.lend("postgres-blobs", &serve.home.join("blobs"), &[]);
        let blobs = format!("file://{}", serve.home.join("blobs").display());
        let serve = serve.flags(&["--database", &database, "--blobs", &blobs]);
        waits_until_changed(serve.env("VIVARIUM_KEY", release.read("serve/key"))).await;
    }
}

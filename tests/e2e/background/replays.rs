//! A signed delivery that has committed is answered without running again.

use std::{
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use futures_util::future::join_all;
use hmac::{Hmac, Mac};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use sha2::Sha256;

use super::report;
use crate::harness::{Agent, Host, Run, Serve, Served, User, http_client};

const KEY: &str = "signing key";
const SIGNED: &[&str] = &["relay.signed"];
const UNIQUE: &str = "\"sha256=\" }\nhex.unique-bodies = true";
const TIMED: &str = r#""sha256=", covers = "v0:{timestamp}:{body}", timestamp.header = "X-Time" }"#;
const NUMBERED: &str = r#""sha256=", covers = "{id}.{timestamp}.{body}", id.header = "X-Id", timestamp.header = "X-Time" }"#;

/// The relay, with this as the end of the signature of its webhook `hex`.
fn relay(user: &User, scheme: &str) -> PathBuf {
    user.build("relay.wasm", "relay", |manifest, _| {
        *manifest = manifest.replace(r#""sha256=" }"#, scheme)
    })
}

async fn start(user: &User, scheme: &str, flags: &[&str]) -> (Host, Agent) {
    let run = Run::file(relay(user, scheme))
        .flags(&["--secret", "signing=env:KEY"])
        .flags(flags)
        .env("KEY", KEY);
    let host = run.listen().await;
    let agent = host.agent(SIGNED).await;
    (host, agent)
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

fn signature(text: &str) -> String {
    hex::encode(
        Hmac::<Sha256>::new_from_slice(KEY.as_bytes())
            .unwrap()
            .chain_update(text)
            .finalize()
            .into_bytes(),
    )
}

fn signed(base: &str, preamble: &str, body: &str) -> RequestBuilder {
    let signature = format!("sha256={}", signature(&format!("{preamble}{body}")));
    http_client()
        .post(format!("{base}/hook/hex"))
        .header("x-signature", signature)
        .body(body.to_owned())
}

fn timed(host: &Host, time: u64, body: &str) -> RequestBuilder {
    signed(&host.http, &format!("v0:{time}:"), body).header("x-time", time)
}

/// The status, and whether the host says that it is a replay.
async fn send(request: RequestBuilder) -> (u16, bool) {
    let response = request.send().await.unwrap();
    (
        response.status().as_u16(),
        response.headers().contains_key("vivarium-replay"),
    )
}

/// The sizes of the bodies in the next events.
async fn assert_ran(agent: &mut Agent, sizes: &[usize]) {
    for size in sizes {
        assert_eq!(report(agent).await["size"], *size);
    }
}

#[tokio::test]
async fn a_replay_gets_the_first_answer_whatever_its_unsigned_parts_say() {
    let user = User::fresh();
    let (host, mut agent) = start(&user, UNIQUE, &[]).await;
    let delivery = || signed(&host.http, "", "one");
    assert_eq!(
        send(delivery().header("x-outcome", "fail")).await,
        (500, false),
        "it commits nothing"
    );
    assert_eq!(
        send(
            delivery()
                .header("x-outcome", "202")
                .header("x-answer", "X-Seen: yes")
        )
        .await,
        (202, false)
    );

    let shouted = format!("sha256={}", signature("one").to_uppercase());
    let respelt = http_client()
        .put(format!("{}/hook/hex?again", host.http))
        .header("x-signature", shouted)
        .body("one");
    for replay in [delivery().header("x-outcome", "trap"), respelt] {
        let response = replay.send().await.unwrap();
        assert_eq!(response.status(), 202);
        assert_eq!(response.headers()["x-seen"], "yes");
        assert_eq!(response.headers()["vivarium-replay"], "true");
        assert_eq!(response.text().await.unwrap(), "one");
    }
    let large = "a".repeat(5000);
    for is_replay in [false, true] {
        assert_eq!(send(signed(&host.http, "", &large)).await, (200, is_replay));
    }
    assert_eq!(send(signed(&host.http, "", "")).await, (200, false));
    assert_ran(&mut agent, &[3, 5000, 0]).await;
}

#[tokio::test]
async fn a_signed_time_lets_a_delivery_in_once_and_only_while_it_is_recent() {
    let user = User::fresh();
    let ((host, mut agent), time) = (start(&user, TIMED, &[]).await, now());
    assert_eq!(send(timed(&host, time, "a")).await, (200, false));
    assert_eq!(send(timed(&host, time, "a")).await, (200, true));
    assert_eq!(
        send(timed(&host, time + 1, "a")).await,
        (200, false),
        "the same words, said again"
    );
    for far in [time - 3600, time + 3600] {
        assert_eq!(send(timed(&host, far, "stale")).await, (400, false));
    }
    let preamble = format!("v0:{time}:");
    assert_eq!(
        send(signed(&host.http, &preamble, "a").header("x-time", time + 2)).await,
        (401, false)
    );
    assert_eq!(send(signed(&host.http, &preamble, "a")).await, (401, false));
    assert_eq!(send(timed(&host, time, "bb")).await, (200, false));
    assert_ran(&mut agent, &[1, 1, 2]).await;
}

#[tokio::test]
async fn a_signed_id_makes_a_retry_a_replay() {
    let user = User::fresh();
    let ((host, mut agent), time) = (start(&user, NUMBERED, &[]).await, now());
    let numbered = |id: &str, time: u64, body: &str| {
        signed(&host.http, &format!("{id}.{time}."), body)
            .header("x-id", id)
            .header("x-time", time)
    };
    let body = format!("{time}.b");
    assert_eq!(send(numbered("m1", time, &body)).await, (200, false));
    assert_eq!(send(numbered("m1", time + 5, &body)).await, (200, true));
    // The same signed text as the first, cut in other places.
    assert_eq!(
        send(numbered(&format!("m1.{time}"), time, "b")).await,
        (401, false)
    );
    assert_eq!(send(numbered("m2", time, "cc")).await, (200, false));
    assert_ran(&mut agent, &[body.len(), 2]).await;
}

#[tokio::test]
async fn receipts_stay_within_their_share_and_the_oldest_go_first() {
    let user = User::fresh();
    let (host, _agent) = start(&user, UNIQUE, &["--limit=store-bytes=16KiB"]).await;
    let delivery = |number: usize| signed(&host.http, "", &format!("{number:0300}"));
    // Together their receipts would take twice the whole store.
    for number in 0..60 {
        assert_eq!(send(delivery(number)).await, (200, false));
    }
    assert_eq!(send(delivery(59)).await, (200, true));
    assert_eq!(send(delivery(0)).await, (200, false));
}

#[tokio::test]
async fn a_receipt_stays_for_as_long_as_its_signed_time_would_let_a_replay_in() {
    let user = User::fresh();
    let ((host, _agent), time) = (
        start(&user, TIMED, &["--limit=store-bytes=16KiB"]).await,
        now(),
    );
    let mut statuses = Vec::new();
    for number in 0..20 {
        statuses.push(send(timed(&host, time, &number.to_string())).await.0);
    }
    statuses.dedup();
    assert_eq!(statuses, [200, 503]);
    assert_eq!(send(timed(&host, time, "0")).await, (200, true));
}

/// Deploys the relay as `acme/relay`, and gives an agent of it.
pub async fn deploy_with_unique_bodies(served: &Served) -> Agent {
    let digest = served.upload("acme", &relay(&User::fresh(), UNIQUE)).await;
    served
        .api(
            Method::PUT,
            &Served::path("acme/relay"),
            json!({"plugin": digest}),
        )
        .await;
    served
        .api(
            Method::PUT,
            "tenants/acme/deployments/relay/secrets/signing",
            json!({"value": KEY}),
        )
        .await;
    served
        .agent("acme/relay", &served.admin_token, SIGNED)
        .await
}

/// Sends each of several deliveries to every host, a few times at once.
pub async fn assert_each_commits_once(hosts: &[&Served], agent: &mut Agent) {
    for size in 1..=5 {
        let (body, bases) = (
            "a".repeat(size),
            hosts.iter().map(|host| host.http("acme/relay")),
        );
        let answers = join_all(
            bases
                .cycle()
                .take(8)
                .map(|base| send(signed(&base, "", &body))),
        )
        .await;
        assert!(
            answers.iter().all(|(status, _)| *status == 200),
            "{answers:?}"
        );
        assert_eq!(
            answers.iter().filter(|(_, is_replay)| !is_replay).count(),
            1,
            "{answers:?}"
        );
    }
    assert_ran(agent, &[1, 2, 3, 4, 5]).await;
}

#[tokio::test]
async fn replays_at_once_commit_once_and_spend_none_of_the_tenants_requests() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    let mut agent = deploy_with_unique_bodies(&served).await;
    assert_each_commits_once(&[&served], &mut agent).await;

    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"quota": {"request-rate": "5"}}),
        )
        .await;
    let base = served.http("acme/relay");
    for _ in 0..40 {
        assert_eq!(send(signed(&base, "", "a")).await, (200, true));
    }
    assert_eq!(send(signed(&base, "", "real")).await, (200, false));
}

#[test]
fn a_manifest_whose_signature_would_not_stop_replays_is_refused() {
    let manifest =
        std::fs::read_to_string(crate::harness::checkout().join("tests/guests/relay/plugin.toml"))
            .unwrap();
    for (scheme, cause) in [
        (r#""", timestamp.header = "X-Time" }"#, "{timestamp} once"),
        (
            r#""", covers = "{id}{body}", id.header = "X-Id" }"#,
            "separator",
        ),
        (
            r#""", covers = "{body}.{id}", id.header = "X-Id" }"#,
            "must end with {body}",
        ),
        (r#""", covers = "{time}.{body}" }"#, "braces"),
        ("\"\" }\nplain.unique-bodies = true", "needs a `signature`"),
    ] {
        let error = vivarium_policy::Manifest::parse(&manifest.replace(r#""sha256=" }"#, scheme))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

//! Deliveries that are signed as Slack, Stripe and Standard Webhooks sign them, or in the general
//! form.

use std::{path::PathBuf, time::UNIX_EPOCH};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use hmac::{Hmac, Mac as _};
use reqwest::RequestBuilder;
use serde_json::json;
use sha2::Sha256;
use vivarium_policy::Manifest;

use super::report;
use crate::harness::{Host, Run, User, checkout, http_client};

/// Slack and Stripe take this text as the key. Standard Webhooks decodes it, to [`DECODED`].
pub const SECRET: &str = "whsec_dml2YXJpdW0gdGVzdCBrZXkgb2YgMjYgQnk";
const DECODED: &str = "vivarium test key of 26 By";
const BODY: &str = r#"{"id":"evt_1","event_id":"Ev1","text":"Grüße"}"#;
const ORIGINAL: &str = r#"header = "X-Signature", prefix = "sha256=""#;

pub const SLACK: &str = r#"scheme = "slack""#;
pub const STRIPE: &str = r#"scheme = "stripe""#;
pub const STANDARD: &str = r#"scheme = "standard-webhooks""#;

type Headers = Vec<(&'static str, String)>;

/// The relay, with these keys in the signature of its webhook `hex`, whose secret is `signing`.
pub fn relay_signed_as(user: &User, keys: &str) -> PathBuf {
    user.build("relay.wasm", "relay", |manifest, _| {
        *manifest = manifest.replace(ORIGINAL, keys)
    })
}

async fn start(user: &User, keys: &str, secret: &str) -> Host {
    let run = Run::file(relay_signed_as(user, keys)).flags(&["--secret", "signing=env:KEY"]);
    run.env("KEY", secret).listen().await
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn mac(key: &str, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).unwrap();
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn slack(time: u64, body: &str) -> Headers {
    let signature = hex::encode(mac(SECRET, &format!("v0:{time}:{body}")));
    vec![
        ("x-slack-request-timestamp", time.to_string()),
        ("x-slack-signature", format!("v0={signature}")),
    ]
}

fn stripe(time: u64, body: &str) -> Headers {
    let signature = hex::encode(mac(SECRET, &format!("{time}.{body}")));
    vec![("stripe-signature", format!("t={time},v1={signature}"))]
}

/// The headers of a delivery that [`STANDARD`] lets in under [`SECRET`].
pub fn standard(id: &str, time: u64, body: &str) -> Headers {
    let signature = BASE64_STANDARD.encode(mac(DECODED, &format!("{id}.{time}.{body}")));
    vec![
        ("webhook-id", id.into()),
        ("webhook-timestamp", time.to_string()),
        ("webhook-signature", format!("v1,{signature}")),
    ]
}

/// A delivery to the webhook `hex` of the deployment at `base`.
pub fn delivery(base: &str, headers: &[(&str, String)], body: &str) -> RequestBuilder {
    let request = http_client().post(format!("{base}/hook/hex"));
    let add =
        |request: RequestBuilder, (name, value): &(&str, String)| request.header(*name, value);
    headers.iter().fold(request, add).body(body.to_owned())
}

/// The status, and whether the host says that it is a replay.
async fn send(host: &Host, headers: &[(&str, String)], body: &str) -> (u16, bool) {
    let response = delivery(&host.http, headers, body).send().await.unwrap();
    let is_replay = response.headers().contains_key("vivarium-replay");
    (response.status().as_u16(), is_replay)
}

/// The values are what slack_sdk 3.53, stripe 17.2 and standardwebhooks 1.4 make, the second of each
/// pair under another secret. Their time is long past, so a right one gets 400 and a wrong one 401.
#[tokio::test]
async fn signatures_from_the_providers_own_packages_are_told_from_wrong_ones() {
    const TIME: u64 = 1_700_000_000;
    for (scheme, ours, [right, other]) in [
        (
            SLACK,
            slack(TIME, BODY),
            [
                "v0=2d9d5238f5d0bff6ef8e3fc38d5d11a543ae6b5f453713c606e50e35962eb6c3",
                "v0=ffd6e4922239d6e4b71a455d4e6cadf4b4b5fb398079fa99178ea24d4072b018",
            ],
        ),
        (
            STRIPE,
            stripe(TIME, BODY),
            [
                "t=1700000000,v1=e9a59d9f098e857213616dd76bdb190970cc139836cfa27ce17862c2f39f0fed",
                "t=1700000000,v1=6b1bb6d3bc644114537ed7e0f8250d4fef11e71adb59ee5dfea663c9d93efd24",
            ],
        ),
        (
            STANDARD,
            standard("msg_1", TIME, BODY),
            [
                "v1,eeWo3grzIg+4YH/iUonXAnP8KB1HUhe1Wlvk97r4WkE=",
                "v1,fBr2FRjhHIqffbtk/f08TOXi2iLPDbn3cEh8X+RFUgo=",
            ],
        ),
    ] {
        let user = User::fresh();
        let host = start(&user, scheme, SECRET).await;
        let mut headers = ours;
        assert_eq!(
            headers.last().unwrap().1,
            right,
            "this file signs otherwise"
        );
        assert_eq!(send(&host, &headers, BODY).await.0, 400, "{scheme}");
        let altered = BODY.replace('1', "2");
        assert_eq!(send(&host, &headers, &altered).await.0, 401, "{scheme}");
        headers.last_mut().unwrap().1 = other.into();
        assert_eq!(send(&host, &headers, BODY).await.0, 401, "{scheme}");
    }
}

#[tokio::test]
async fn slacks_retry_of_an_event_runs_once_and_a_repeated_command_runs_again() {
    let user = User::fresh();
    let (host, time) = (start(&user, SLACK, SECRET).await, now());
    assert_eq!(send(&host, &slack(time, BODY), BODY).await, (200, false));
    let mut retry = slack(time + 60, BODY);
    retry.push(("x-slack-retry-num", "1".into()));
    assert_eq!(send(&host, &retry, BODY).await, (200, true));

    let command = "command=%2Fweather";
    for (time, is_replay) in [(time, false), (time, true), (time + 1, false)] {
        let sent = send(&host, &slack(time, command), command).await;
        assert_eq!(sent, (200, is_replay));
    }
    let mut agent = host.agent(&["relay.signed"]).await;
    for size in [BODY.len(), command.len(), command.len()] {
        assert_eq!(report(&mut agent).await["size"], size);
    }
}

#[tokio::test]
async fn stripe_may_sign_with_two_secrets_and_its_retry_goes_by_the_events_id() {
    let user = User::fresh();
    let (host, time) = (start(&user, STRIPE, SECRET).await, now());
    let event = |id: &str, pending: u32| {
        json!({"data": {"id": "same"}, "id": id, "pending_webhooks": pending}).to_string()
    };
    let (first, retried, second) = (event("evt_1", 2), event("evt_1", 1), event("evt_2", 2));
    let right = hex::encode(mac(SECRET, &format!("{time}.{first}")));
    let old = "0".repeat(64);
    for (items, status) in [
        (format!("t={time},v1={old},v0={right}"), 401),
        (format!("v1={right}"), 401),
        (format!("t={},v1={right}", time + 1), 401),
        (format!("t={time},v1={old},v1={right},v0={old}"), 200),
    ] {
        let sent = send(&host, &[("stripe-signature", items.clone())], &first).await;
        assert_eq!(sent, (status, false), "{items}");
    }
    for (body, is_replay) in [(retried, true), (second, false)] {
        let sent = send(&host, &stripe(time + 5, &body), &body).await;
        assert_eq!(sent, (200, is_replay), "{body}");
    }
}

#[tokio::test]
async fn standard_webhooks_takes_a_list_svixs_names_and_any_spelling_of_its_secret() {
    for secret in [SECRET, &format!("{SECRET}="), &SECRET["whsec_".len()..]] {
        let user = User::fresh();
        let (host, time) = (start(&user, STANDARD, secret).await, now());
        let mut listed = standard("one", time, BODY);
        let old = BASE64_STANDARD.encode([0; 32]);
        listed[2].1 = format!("v1a,{old}{old} v1,{old} {}", listed[2].1);
        assert_eq!(send(&host, &listed, BODY).await, (200, false));
        let retry = standard("one", time + 5, BODY);
        assert_eq!(send(&host, &retry, BODY).await, (200, true));

        let names = ["svix-id", "svix-timestamp", "svix-signature"];
        let values = standard("two", time, BODY).into_iter().map(|it| it.1);
        let svix: Vec<_> = names.into_iter().zip(values).collect();
        assert_eq!(send(&host, &svix, BODY).await, (200, false));
    }
}

#[tokio::test]
async fn the_general_form_reads_a_list_milliseconds_and_its_own_tolerance() {
    let keys = r#"header = "X-Signed", separator = ";", prefix = "h1=", covers = "{timestamp}:{body}", id.json = "n", timestamp = { header = "X-Signed", prefix = "ts=", unit = "milliseconds", tolerance = 1000 }"#;
    let user = User::fresh();
    let host = start(&user, keys, SECRET).await;
    for (age, number, expected) in [
        (900, 1, (200, false)),
        (800, 1, (200, true)),
        (1100, 2, (400, false)),
    ] {
        let (millis, body) = ((now() - age) * 1000, json!({"n": number}).to_string());
        let signature = hex::encode(mac(SECRET, &format!("{millis}:{body}")));
        let headers = [("x-signed", format!("ts={millis}; h1={signature}"))];
        assert_eq!(send(&host, &headers, &body).await, expected, "{age}");
    }
}

#[tokio::test]
async fn the_log_says_why_a_delivery_was_refused_and_a_stranger_cannot_flood_it() {
    let user = User::fresh();
    let keys = format!("{STANDARD}, tolerance = 60");
    let (host, time) = (start(&user, &keys, SECRET).await, now());
    let right = standard("one", time, BODY);
    let with = |index: usize, value: &str| {
        let mut headers = right.clone();
        headers[index].1 = value.into();
        headers
    };
    for _ in 0..100 {
        assert_eq!(send(&host, &right, "another body").await.0, 401);
    }
    for (headers, status, why) in [
        (right[1..].to_vec(), 401, "the header webhook-id is missing"),
        (
            with(0, "intruder.1"),
            401,
            "the id in the header webhook-id",
        ),
        (with(1, "intruder"), 401, "webhook-timestamp has no time"),
        (with(2, "intruder"), 401, "of the form `v1,BASE64`"),
        (
            standard("old", time - 7200, BODY),
            400,
            "s behind the host's clock, and the tolerance is 60 s",
        ),
        (
            standard("early", time + 200, BODY),
            400,
            "s ahead of the host's clock",
        ),
    ] {
        assert_eq!(send(&host, &headers, BODY).await.0, status, "{why}");
        host.process.wait_for_log(why).await;
    }
    for (name, why) in [
        ("plain?token=intruder", "token is missing or wrong"),
        ("intruder", "has no webhook of the name"),
    ] {
        let request = http_client().post(format!("{}/hook/{name}", host.http));
        assert_eq!(request.send().await.unwrap().status(), 401);
        host.process.wait_for_log(why).await;
    }

    let log = host.process.log();
    assert!(log.contains("`hex`: it was signed 72"), "{log}");
    let mismatches = log.matches("does not sign with the secret `signing`");
    assert_eq!(mismatches.count(), 5, "{log}");
    let wanted = &standard("one", time, "another body")[2].1[3..];
    for private in [&SECRET[6..], wanted, &right[2].1[3..], "intruder"] {
        assert!(!log.contains(private), "{log}");
    }
}

#[tokio::test]
async fn a_secret_that_is_missing_or_is_no_key_is_named_and_lets_nothing_in() {
    let user = User::fresh();
    let unset = Run::file(relay_signed_as(&user, STANDARD)).listen().await;
    let malformed = start(&user, STANDARD, "whsec_not base64!").await;
    let empty = start(&user, STANDARD, "whsec_").await;
    let time = now();
    let mut headers = standard("one", time, BODY);
    let keyless = mac("", &format!("one.{time}.{BODY}"));
    headers[2].1 = format!("v1,{}", BASE64_STANDARD.encode(keyless));
    for (host, why) in [
        (unset, "the secret `signing` is not set"),
        (malformed, "the secret `signing` is not a key in base64"),
        (empty, "the secret `signing` is not a key in base64"),
    ] {
        assert_eq!(send(&host, &headers, BODY).await.0, 401);
        host.process.wait_for_log(why).await;
    }
}

#[test]
fn a_mistaken_signature_is_explained_and_a_right_one_is_pinned_as_written() {
    let text = std::fs::read_to_string(checkout().join("tests/guests/relay/plugin.toml")).unwrap();
    let parse = |keys: &str| Manifest::parse(&text.replace(ORIGINAL, keys));
    for (keys, cause) in [
        (r#"scheme = "slak""#, "`standard-webhooks`"),
        (r#"scheme = "slack", prefix = "v1=""#, "decides `prefix`"),
        (r#"scheme = "stripe", tolerance = 0"#, "1 to 86400 seconds"),
        (r#"prefix = "v1=""#, "needs a `header`, or a `scheme`"),
        (r#"header = "A", tolerance = 9"#, "`timestamp.tolerance`"),
        (r#"header = "A", separator = "=""#, "`separator` must be"),
        (
            r#"header = "A", covers = "{timestamp}.{body}", timestamp.header = "a""#,
            "needs `separator`",
        ),
    ] {
        let error = parse(keys).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (keys, pinned) in [
        (SLACK, json!({"secret": "signing", "scheme": "slack"})),
        (
            r#"header = "A""#,
            json!({"secret": "signing", "header": "A", "prefix": "", "encoding": "hex"}),
        ),
    ] {
        assert_eq!(json!(parse(keys).unwrap().signature("hex")), pinned);
    }
}

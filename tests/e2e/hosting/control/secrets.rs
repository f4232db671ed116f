//! Secrets at rest, and the key that seals them.

use std::{fs, os::unix::fs::PermissionsExt as _};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{acme, assert_refused, is_stored_in, reaching, secret_sent};
use crate::harness::{Finished, Puppet, Serve, Served};

const SECRET: &str = "tenants/acme/deployments/post/secrets/token";

async fn assert_opens(serve: &Serve, site: &mut Puppet) -> Served {
    let served = serve.start().await;
    assert_eq!(
        secret_sent(
            &mut served.client("acme/post", &served.admin_token).await,
            site
        )
        .await,
        "second-secret"
    );
    served
}

async fn assert_locked(serve: &Serve, texts: &[&str]) {
    Finished::of(&mut serve.command())
        .await
        .assert_fails_with(texts);
}

#[tokio::test]
async fn a_secret_changes_live_is_sealed_at_rest_and_outlasts_its_keys() {
    let (serve, mut site) = (Serve::fresh(), Puppet::start().await);
    let (ceiling, policy) = reaching(&site);
    let (served, admin) = acme(&serve, ceiling).await;
    served.deploy("acme/post", "smuggler", policy).await;
    let mut agent = served.client("acme/post", &admin).await;
    for value in ["first-secret", "second-secret"] {
        assert!(agent.call("placeholder", json!({})).await.failed() == (value == "first-secret"));
        served
            .api(Method::PUT, SECRET, json!({"value": value}))
            .await;
        assert_eq!(secret_sent(&mut agent, &mut site).await, value);
        for form in [
            value.into(),
            BASE64_STANDARD.encode(value),
            hex::encode(value),
        ] {
            assert!(!is_stored_in(&serve.data(), &form) && !served.process.log().contains(&form));
        }
    }
    served.api(Method::DELETE, SECRET, Value::Null).await;
    assert!(agent.call("placeholder", json!({})).await.failed());
    served
        .api(Method::PUT, SECRET, json!({"value": "second-secret"}))
        .await;

    let file = serve.data().join("key");
    let first = fs::read_to_string(&file).unwrap();
    Finished::of(&mut served.command(&["secret", "rotate-key"]))
        .await
        .success();
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let second = fs::read_to_string(&file)
        .unwrap()
        .strip_suffix(&first)
        .unwrap()
        .trim()
        .to_owned();
    served.stop(Signal::KILL).await;

    fs::write(&file, first).unwrap();
    assert_locked(
        &serve,
        &["sealed under a key that is not in", "VIVARIUM_KEY"],
    )
    .await;
    fs::remove_file(&file).unwrap();
    assert_locked(&serve, &["sealed under a key that is not in"]).await;
    let (with_keys, third) = (
        |keys: &str| serve.clone().env("VIVARIUM_KEY", keys),
        BASE64_STANDARD.encode([7; 32]),
    );
    assert_locked(
        &with_keys("hunter2"),
        &["VIVARIUM_KEY", "32 bytes in base64"],
    )
    .await;

    let served = assert_opens(&with_keys(&format!("{third},{second}")), &mut site).await;
    assert_refused(
        served
            .ask(&served.admin_token, Method::POST, "key/rotate", Value::Null)
            .await,
        403,
        "NEW,OLD",
    );
    served.stop(Signal::KILL).await;
    assert_locked(&with_keys(&second), &["not in VIVARIUM_KEY"]).await;
    assert!(!file.exists() && !is_stored_in(&serve.data(), &third));
    fs::write(&file, format!("\u{feff}{third}\r\n\r\n")).unwrap();
    assert_opens(&serve, &mut site).await;
}

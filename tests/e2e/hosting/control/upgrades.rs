//! Changing a deployment under its live sessions.

mod conditions;

use std::{fs, path::PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, assert_refused, put, reaching};
use crate::harness::{Puppet, Serve, Served, User};

const TALLY: &str = "acme/tally";

fn counter(user: &User, version: &str, needs: &str) -> PathBuf {
    user.build(version, "counter", |manifest, surface| {
        *manifest = manifest.replace("0.1.0", version) + needs;
        surface.offering.tools.retain(|tool| &*tool.name != "shout");
    })
}

#[tokio::test]
async fn a_session_lives_through_an_upgrade_an_approval_and_rollbacks() {
    let ((served, admin), user) = (acme(&Serve::fresh(), json!({})).await, User::fresh());
    let post = async |verb: &str, body| {
        served
            .ask(
                &admin,
                Method::POST,
                &format!("{}/{verb}", Served::path(TALLY)),
                body,
            )
            .await
    };
    served.deploy(TALLY, "counter", json!({})).await;
    assert_refused(post("rollback", Value::Null).await, 400, "no earlier");
    let mut agent = served.client(TALLY, &admin).await;
    assert!(agent.tool_names().await.contains(&"shout".into()));
    assert_eq!(agent.call("increment", json!({})).await.text(), "1");

    let second = served.upload("acme", &counter(&user, "0.2.0", "")).await;
    let (_, view) = put(&served, &admin, TALLY, json!({"plugin": second})).await;
    assert_eq!(
        (&view["version"], &view["pending"]),
        (&json!("0.2.0"), &Value::Null)
    );
    agent.next("notifications/tools/list_changed").await;
    assert!(!agent.tool_names().await.contains(&"shout".into()));
    assert_eq!(agent.call("increment", json!({})).await.text(), "2");

    let third = served
        .upload(
            "acme",
            &counter(&user, "0.3.0", "[needs]\nenv = ['MORE']\n"),
        )
        .await;
    let propose = json!({"plugin": third, "policy": {"env": {"MORE": "yes"}}});
    let (_, view) = put(&served, &admin, TALLY, propose.clone()).await;
    assert_eq!(
        (&view["version"], &view["pending"]["upgrade"]),
        (&json!("0.2.0"), &json!("0.3.0"))
    );
    assert!(
        view["pending"]["diff"].as_str().unwrap().contains("MORE")
            && view["policy"]["env"] == json!({})
    );
    assert_refused(
        post("approve", json!({"digest": second})).await,
        400,
        "nothing waits",
    );
    // Naming the running plugin withdraws the upgrade, and changing only the policy does not.
    assert!(put(&served, &admin, TALLY, json!({"policy": {}})).await.1["pending"].is_object());
    assert!(
        put(&served, &admin, TALLY, json!({"plugin": second}))
            .await
            .1["pending"]
            .is_null()
    );
    let approval = json!({"digest": view["pending"]["digest"]});
    assert_refused(
        post("approve", approval.clone()).await,
        400,
        "nothing waits",
    );
    put(&served, &admin, TALLY, propose).await;
    let (_, view) = post("approve", approval).await;
    assert_eq!(
        (&view["version"], &view["policy"]["env"]["MORE"]),
        (&json!("0.3.0"), &json!("yes"))
    );
    assert_eq!(agent.call("increment", json!({})).await.text(), "3");

    let (_, view) = post("rollback", Value::Null).await;
    assert_eq!(
        (&view["version"], &view["policy"]["env"]),
        (&json!("0.2.0"), &json!({}))
    );
    assert_eq!(post("rollback", Value::Null).await.1["version"], "0.1.0");
    assert_eq!(
        agent.call("shout", json!({"text": "back"})).await.text(),
        "back"
    );
    assert_eq!(agent.call("increment", json!({})).await.text(), "4");

    served
        .api(Method::DELETE, &Served::path(TALLY), Value::Null)
        .await;
    agent.wait_for_close().await;
    served.deploy(TALLY, "counter", json!({})).await;
    assert_eq!(
        served
            .client(TALLY, &admin)
            .await
            .call("read", json!({}))
            .await
            .text(),
        "0"
    );
}

#[tokio::test]
async fn the_plugin_that_outlives_a_failed_upgrade_keeps_nothing_that_was_taken_back() {
    let (user, mut site) = (User::fresh(), Puppet::start().await);
    let (ceiling, policy) = reaching(&site);
    let serve = Serve::fresh().env("VIVARIUM_CACHE", user.home.join("empty"));
    let (served, admin) = acme(&serve, ceiling).await;
    let old = served.deploy("acme/post", "smuggler", policy).await["digest"].clone();
    let next = user.build("next.wasm", "smuggler", |manifest, _| {
        *manifest = manifest.replace("0.1.0", "0.2.0")
    });
    let upgrade = served.upload("acme", &next).await;
    let mut agent = served.client("acme/post", &admin).await;
    agent.start_call("send", json!({"url": site.origin})).await;
    let mut visit = site.visit().await;

    // With a file where its compiled code was, the host cannot load the upgrade.
    let compiled = serve.data().join("compiled/acme");
    fs::remove_dir_all(&compiled).unwrap();
    fs::write(&compiled, "").unwrap();
    let (_, view) = put(
        &served,
        &admin,
        "acme/post",
        json!({"plugin": upgrade, "policy": {}}),
    )
    .await;
    assert!(
        view["version"] == "0.1.0" && view["trouble"].as_str().unwrap().contains("Cannot compile"),
        "{view}"
    );
    assert!(!view.to_string().contains("compiled/acme"), "{view}");
    visit.wait_for_abort().await;
    assert!(
        agent
            .call("send", json!({"url": site.origin}))
            .await
            .tool_error()
            .contains("may not reach")
    );

    served
        .api(Method::PUT, "rules", json!({"blocked": [old]}))
        .await;
    agent.wait_for_close().await;
}

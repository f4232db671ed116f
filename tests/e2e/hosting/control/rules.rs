//! Blocking a digest. Registries and signers are in `registries::signatures`, which has the
//! programs for them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, assert_refused, put};
use crate::harness::{Finished, Serve, Served, User, plugin};

#[tokio::test]
async fn a_blocked_digest_stops_in_every_tenant_and_cannot_come_back() {
    let serve = Serve::fresh().config(&format!(
        "[deployments.tally]\nplugin = {:?}",
        plugin("counter")
    ));
    let ((served, admin), user) = (acme(&serve, json!({})).await, User::fresh());
    let digest = served.deploy("acme/tally", "counter", json!({})).await["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut agents = Vec::new();
    for place in ["acme/tally", "local/tally"] {
        let mut agent = served.client(place, &served.admin_token).await;
        agent.call("increment", json!({})).await.text();
        agents.push(agent);
    }
    let rules = async |flag, digest: &str| {
        Finished::of(&mut served.command(&["rules", flag, digest])).await
    };
    rules("--block", "counter")
        .await
        .assert_fails_with(&["sha256:HEX"]);
    rules("--block", &digest.to_uppercase()).await.success();
    for (agent, place) in agents.into_iter().zip(["acme/tally", "local/tally"]) {
        agent.wait_for_close().await;
        assert_eq!(
            served.dial(place, &served.admin_token).await.err(),
            Some(503)
        );
        assert!(
            served.get(&Served::path(place)).await["trouble"]
                .as_str()
                .unwrap()
                .contains("blocked")
        );
    }
    assert_refused(
        put(&served, &admin, "acme/again", json!({"plugin": digest})).await,
        403,
        "blocked",
    );
    let upload = ["deploy", "acme/again", plugin("counter").to_str().unwrap()].map(String::from);
    Finished::of(served.command(&[]).args(upload))
        .await
        .assert_fails_with(&["blocked"]);

    user.build_counter("fixed.wasm", "0.1.1");
    let fixed = served.upload("acme", &user.home.join("fixed.wasm")).await;
    assert_eq!(
        put(&served, &admin, "acme/tally", json!({"plugin": fixed}))
            .await
            .1["trouble"],
        Value::Null
    );
    let rollback = format!("{}/rollback", Served::path("acme/tally"));
    assert_refused(
        served
            .ask(&admin, Method::POST, &rollback, Value::Null)
            .await,
        403,
        "blocked",
    );

    rules("--unblock", &digest).await.success();
    for place in ["acme/tally", "local/tally"] {
        assert_eq!(
            served
                .client(place, &served.admin_token)
                .await
                .call("read", json!({}))
                .await
                .text(),
            "1"
        );
    }
}

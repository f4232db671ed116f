//! Several hosts on one data folder, at once or one after another.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{acme, put, reaching, secret_sent};
use crate::harness::{Puppet, Serve, Served, User, eventually};

#[tokio::test]
async fn hosts_follow_each_other_and_a_later_one_finds_everything() {
    let (serve, user, mut site) = (Serve::fresh(), User::fresh(), Puppet::start().await);
    let (ceiling, policy) = reaching(&site);
    let second = serve.start().await;
    let (first, admin) = acme(&serve, ceiling).await;
    first.deploy("acme/post", "smuggler", policy).await;
    first
        .deploy(
            "acme/tally",
            "counter",
            json!({"limit": {"memory": "32MiB"}}),
        )
        .await;
    first.api(Method::POST, "key/rotate", Value::Null).await;
    first
        .api(
            Method::PUT,
            "tenants/acme/deployments/post/secrets/token",
            json!({"value": "under a new key"}),
        )
        .await;
    let laptop = first
        .token("acme", json!({"name": "laptop", "expires": "30d"}))
        .await;

    eventually("the token to arrive", async || {
        second.dial("acme/post", &laptop).await.is_ok()
    })
    .await;
    let mut agent = second.client("acme/post", &laptop).await;
    eventually("the secret to arrive", async || {
        !agent.call("placeholder", json!({})).await.failed()
    })
    .await;
    assert_eq!(secret_sent(&mut agent, &mut site).await, "under a new key");
    first
        .api(Method::DELETE, "tenants/acme/tokens/laptop", Value::Null)
        .await;
    agent.wait_for_close().await;

    // Changes that meet are all kept, and only one of two can take a name.
    let make = async |host: &Served, name: String| {
        host.ask(
            &admin,
            Method::POST,
            "tenants/acme/tokens",
            json!({"name": name}),
        )
        .await
        .0
    };
    for round in 0..5 {
        let apart = tokio::join!(
            make(&first, format!("a{round}")),
            make(&second, format!("b{round}"))
        );
        let same = tokio::join!(
            make(&first, format!("c{round}")),
            make(&second, format!("c{round}"))
        );
        assert!(
            apart == (200, 200) && [(200, 409), (409, 200)].contains(&same),
            "{apart:?} {same:?}"
        );
    }

    first
        .client("acme/tally", &admin)
        .await
        .call("increment", json!({}))
        .await
        .text();
    user.build_counter("next.wasm", "0.2.0");
    let more = user.build("more.wasm", "counter", |manifest, _| {
        *manifest += "[needs]\nenv = ['MORE']\n"
    });
    for file in [user.home.join("next.wasm"), more] {
        put(
            &second,
            &admin,
            "acme/tally",
            json!({"plugin": second.upload("acme", &file).await}),
        )
        .await;
    }
    second
        .api(
            Method::PUT,
            "rules",
            json!({"blocked": [format!("sha256:{}", "0".repeat(64))]}),
        )
        .await;
    let everything = async |host: &Served| {
        let mut deployments = host.get("tenants/acme/deployments").await;
        deployments
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|view| drop(view["health"].take()));
        [
            deployments,
            host.get("tenants").await,
            host.get("tenants/acme/tokens").await,
            host.get("rules").await,
        ]
    };
    let before = everything(&second).await;
    assert!(
        before[0][1]["version"] == "0.2.0" && before[0][1]["pending"].is_object(),
        "{before:#?}"
    );
    assert_eq!(before[2].as_array().unwrap().len(), 16);
    eventually("the first host to agree", async || {
        everything(&first).await == before
    })
    .await;

    first.stop(Signal::KILL).await;
    let third = second.stop(Signal::KILL).await.start().await;
    assert_eq!(everything(&third).await, before);
    assert_eq!(third.dial("acme/post", &laptop).await.err(), Some(401));
    assert_eq!(
        third
            .client("acme/tally", &admin)
            .await
            .call("read", json!({}))
            .await
            .text(),
        "1"
    );
    assert_eq!(
        secret_sent(&mut third.client("acme/post", &admin).await, &mut site).await,
        "under a new key"
    );
}

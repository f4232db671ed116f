//! A remote server under `serve`.

use reqwest::Method;
use serde_json::{Value, json};

use super::{echo, mock::Mock};
use crate::{
    harness::{Finished, Serve, Served},
    network::peer::assert_has,
};

const FAR: &str = "acme/far";

async fn vivarium(served: &Served, args: &[&str]) -> Finished {
    Finished::of(&mut served.command(args)).await
}

async fn acme(mock: &Mock) -> Served {
    let served = Serve::fresh().start().await;
    let ceiling = json!({"net": [mock.origin], "allow": ["plain-http-secrets"]});
    served.tenant("acme", ceiling).await;
    served
}

#[tokio::test]
async fn a_url_within_the_ceiling_serves_both_endpoints_under_the_policy() {
    let (mock, outside) = (Mock::plain().await, Mock::plain().await);
    let served = acme(&mock).await;
    let refused = vivarium(&served, &["deploy", FAR, &outside.url()]).await;
    refused.assert_fails_with(&["ceiling does not allow", &outside.origin]);
    let deploy = ["deploy", FAR, &mock.url(), "--header", "X-Team: a"];
    assert_has(vivarium(&served, &deploy).await.success(), &[&mock.origin]);

    let token = served.token("acme", json!({"name": "ann"})).await;
    let mut direct = served.client(FAR, &token).await;
    assert_eq!(echo(&mut direct, "a").await.text(), "a");
    let mut whole = served.client("acme", &token).await;
    let reply = whole.call("far__echo", json!({"text": "b"})).await;
    assert_eq!(reply.text(), "b");
    assert_eq!(mock.all("tools/call")[1].header("x-team"), "a");

    let lower = Method::PUT;
    served.api(lower, "tenants/acme/ceiling", json!({})).await;
    let denied = echo(&mut direct, "c").await;
    assert_has(&denied.0.to_string(), &["may not reach"]);
    assert_eq!(mock.all("tools/call").len(), 2);
    assert!(outside.seen().is_empty());
}

#[tokio::test]
async fn each_isolated_caller_acts_with_its_own_secret() {
    let mock = Mock::plain().await;
    let served = acme(&mock).await;
    let policy = json!({"isolate": "caller", "allow": ["plain-http-secrets"]});
    let deploy = json!({"plugin": mock.url(), "policy": policy});
    served.api(Method::PUT, &Served::path(FAR), deploy).await;
    let mut agents = Vec::new();
    for name in ["ann", "bob"] {
        let token = served.token("acme", json!({"name": name})).await;
        agents.push((name, served.client(FAR, &token).await));
    }
    for round in ["first", "rotated"] {
        for (name, agent) in &mut agents {
            let key = format!("{round}-key-of-{name}");
            let path = format!("{}/secrets/token?caller={name}", Served::path(FAR));
            served.api(Method::PUT, &path, json!({"value": key})).await;
            assert_eq!(echo(agent, name).await.text(), *name);
            let call = mock.all("tools/call").pop().unwrap();
            assert_eq!(call.header("authorization"), format!("Bearer {key}"));
        }
    }
    let audit: Value = served.get("tenants/acme/audit").await;
    assert!(!format!("{audit}{}", served.process.log()).contains("-key-of-"));
}

#[tokio::test]
async fn the_hosts_file_may_declare_one() {
    let mock = Mock::plain().await;
    let config = format!(
        "[deployments.far]\nplugin = '{}'\ntoken = 'env:TOKEN'\nheader.X-Team = 'a'",
        mock.url()
    );
    let serve = Serve::fresh().env("TOKEN", "opens-far").config(&config);
    let served = serve.start().await;
    let mut agent = served.client("local/far", "opens-far").await;
    assert_eq!(echo(&mut agent, "a").await.text(), "a");
    assert_eq!(mock.all("tools/call")[0].header("x-team"), "a");
}

//! What one host knows of a webhook's deliveries and its token, every host knows.

use reqwest::Method;
use serde_json::Value;

use crate::{
    background::replays::{assert_each_commits_once, deploy_with_unique_bodies},
    harness::{Cluster, eventually, get, http_client},
};

#[tokio::test]
async fn replays_commit_once_and_a_webhooks_token_holds_on_every_host() {
    let cluster = Cluster::start(2).await;
    let (first, second) = (cluster.host(0), cluster.host(1));
    let mut agent = deploy_with_unique_bodies(first).await;
    eventually("the second host to have the secret", async || {
        let path = "tenants/acme/deployments/relay";
        let secrets = second
            .ask(
                &second.admin_token,
                Method::GET,
                &format!("{path}/secrets"),
                Value::Null,
            )
            .await
            .1;
        // A request with a token waits for the changes that its host has heard of.
        let entered = http_client().get(format!("{}/hook/absent", second.http("acme/relay")));
        secrets[0].is_object()
            && entered
                .bearer_auth(&second.admin_token)
                .send()
                .await
                .unwrap()
                .status()
                == 404
    })
    .await;
    assert_each_commits_once(&[first, second], &mut agent).await;

    agent.enable(&["relay.hooks"]).await;
    let path = "tenants/acme/deployments/relay/webhooks/plain/token";
    let made = first.api(Method::POST, path, Value::Null).await;
    let url = format!(
        "{}/hook/plain?token={}",
        second.http("acme/relay"),
        made["token"].as_str().unwrap()
    );
    assert_eq!(get(&url, None).await.status(), 200);
    first.api(Method::DELETE, path, Value::Null).await;
    eventually("the revocation", async || {
        get(&url, None).await.status() == 401
    })
    .await;
}

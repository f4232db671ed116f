//! Refresh tokens from the real `oidc-provider`, which replaces one at each use and revokes the grant
//! if it comes again.

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Agent, Cluster, Run, Script, Served, eventually, files_under, get};

const FAR: &str = "acme/far";

/// A provider, and at its `/mcp` a server on the official SDK that takes its tokens.
struct Stage(Script);

impl Stage {
    async fn start() -> Self {
        Self(Script::node("protected-server.js", &[]).await)
    }

    fn url(&self) -> String {
        format!("{}/mcp", self.0.origin)
    }

    async fn control(&self, path: &str) -> Value {
        let url = format!("{}/test/{path}", self.0.origin);
        get(&url, None).await.json().await.unwrap()
    }

    async fn grant_of(&self, user: &str) -> String {
        let grant = json!({
            "grant": "refresh_token", "token_url": format!("{}/token", self.0.origin),
            "client_id": "host", "client_secret": "a secret: 100%+",
            "refresh_token": self.control(&format!("grant/{user}")).await,
        });
        grant.to_string()
    }

    /// Has each agent call at the same moments, until the user has had this many more refreshes.
    async fn call_through_expiry(&self, agents: &mut [(&str, Agent)], user: &str, times: u64) {
        let refreshes = async || {
            self.control(&format!("refreshes/{user}"))
                .await
                .as_u64()
                .unwrap()
        };
        let wanted = refreshes().await + times;
        eventually("the tokens to be refreshed", async || {
            let ask = async |(name, agent): &mut (&str, Agent)| {
                assert_eq!(agent.call("whoami", json!({})).await.text(), *name);
            };
            join_all(agents.iter_mut().map(ask)).await;
            refreshes().await >= wanted
        })
        .await;
    }

    async fn assert_no_token_in(&self, text: &str) {
        let tokens = self.control("tokens").await;
        let mut tokens = tokens.as_array().unwrap().iter();
        assert!(tokens.len() > 4 && tokens.all(|it| !text.contains(it.as_str().unwrap())));
    }
}

#[tokio::test]
async fn a_rotated_token_outlasts_a_kill_and_a_revoked_one_is_replaced() {
    let stage = Stage::start().await;
    let flags = ["--secret=token=env:GRANT", "--allow=plain-http-secrets"];
    let run = Run::file(stage.url())
        .flags(&flags)
        .env("GRANT", stage.grant_of("ann").await);
    let mut logs = String::new();
    for _ in 0..2 {
        let host = run.clone().env("VIVARIUM_LOG", "debug").listen().await;
        let mut agent = host.dial().await;
        agent.initialize(crate::harness::LATEST_HANDSHAKE).await;
        stage
            .call_through_expiry(&mut [("ann", agent)], "ann", 2)
            .await;
        logs += &host.process.log();
        host.kill().await;
    }
    for file in files_under(run.data()) {
        logs += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    stage.assert_no_token_in(&logs).await;

    stage.control("lengthen").await;
    let mut host = run.stdio().await;
    let lasts = async || stage.control("lasting").await == true;
    eventually("a token that lasts", async || {
        host.call("whoami", json!({})).await.text();
        lasts().await
    })
    .await;
    stage.control("revoke").await;
    eventually("a call on another token", async || {
        !host.call("whoami", json!({})).await.failed()
    })
    .await;
}

#[tokio::test]
async fn two_callers_act_as_themselves_while_two_hosts_refresh_in_a_cluster() {
    let (stage, mut cluster) = (Stage::start().await, Cluster::start(2).await);
    let ceiling = json!({"net": [stage.0.origin], "allow": ["plain-http-secrets"]});
    let policy = json!({"isolate": "caller", "allow": ["plain-http-secrets"]});
    let (first, deploy) = (
        cluster.host(0),
        json!({"plugin": stage.url(), "policy": policy}),
    );
    first
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    first.api(Method::PUT, &Served::path(FAR), deploy).await;
    let mut tokens = Vec::new();
    for name in ["ann", "bob"] {
        let path = format!("{}/secrets/token?caller={name}", Served::path(FAR));
        first
            .api(
                Method::PUT,
                &path,
                json!({"value": stage.grant_of(name).await}),
            )
            .await;
        tokens.push((name, first.token("acme", json!({"name": name})).await));
    }
    let mut logs = String::new();
    for _ in 0..2 {
        let mut agents = Vec::new();
        for host in cluster.hosts() {
            for (name, token) in &tokens {
                agents.push((*name, host.client(FAR, token).await));
            }
        }
        stage.call_through_expiry(&mut agents, "bob", 3).await;
        logs += &cluster.stop(1, Signal::TERM).await.stderr;
        cluster.restart(1).await;
    }
    logs += &cluster.host(0).process.log();
    logs += &cluster.host(0).get("tenants/acme/audit").await.to_string();
    stage.assert_no_token_in(&logs).await;
}

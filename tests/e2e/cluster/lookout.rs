//! The `lookout` guest on a cluster, and the server that it talks to.

use reqwest::Method;
use serde_json::json;

use crate::harness::{Agent, Cluster, Puppet};

pub const PLACE: &str = "acme/lookout";

pub struct Lookout {
    pub cluster: Cluster,
    pub server: Puppet,
    pub token: String,
}

impl Lookout {
    pub async fn start(hosts: usize) -> Self {
        Self::on(Cluster::start(hosts).await).await
    }

    /// Its only subscriber has refused the socket and the timer, so only calls reach the server.
    pub async fn idle(hosts: usize) -> Self {
        let cluster = Cluster::start(hosts).await;
        let unreachable = json!({"set": {"server": "http://server.invalid"}});
        cluster.deploy(PLACE, "lookout", unreachable).await;
        let host = cluster.host(0);
        host.agent(PLACE, &host.admin_token, &[]).await;
        Self::on(cluster).await
    }

    pub async fn on(cluster: Cluster) -> Self {
        let server = Puppet::start().await;
        cluster
            .host(0)
            .api(
                Method::PUT,
                "tenants/acme/ceiling",
                json!({"net": [server.origin]}),
            )
            .await;
        cluster
            .deploy(
                PLACE,
                "lookout",
                json!({"net": [server.origin], "set": {"server": server.origin}}),
            )
            .await;
        Self {
            token: cluster.token("agent").await,
            cluster,
            server,
        }
    }

    /// It has the tools, and wants no background work.
    pub async fn agent(&self, host: usize) -> Agent {
        let url = format!(
            "ws://{}/t/{PLACE}?token={}&subscriber=~{host}",
            self.cluster.address(host),
            self.token
        );
        Agent::dial(&url, &[]).await.unwrap().join(&[]).await
    }

    /// Leaves a subscriber that wants the socket and the timer.
    pub async fn watch(&self) {
        self.cluster
            .host(0)
            .agent(PLACE, &self.token, &["watch"])
            .await
            .close()
            .await;
    }
}

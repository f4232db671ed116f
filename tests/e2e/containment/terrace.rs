//! One `vivarium serve` with a hostile deployment and its neighbour.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use crate::harness::{Agent, Process, Reply, Serve, plugin};

pub struct Terrace {
    pub process: Process,
    pub hostile: Agent,
    /// Another deployment of `glutton`, which is only asked to behave.
    pub neighbour: Agent,
    _serve: Serve,
}

impl Terrace {
    /// `policy` is the rest of the hostile deployment's table.
    pub async fn start(hostile: &Path, policy: &str) -> Self {
        let neighbour = plugin("glutton");
        let config = format!(
            "[deployments.neighbour]\nplugin = {neighbour:?}\n[deployments.hostile]\nplugin = {hostile:?}\n{policy}"
        );
        let served = Serve::fresh()
            .config(&config)
            .env("THE_HOSTS_OWN", "private")
            .start()
            .await;
        let hostile = served.client("local/hostile", &served.admin_token).await;
        let neighbour = served.client("local/neighbour", &served.admin_token).await;
        Self {
            hostile,
            neighbour,
            process: served.process,
            _serve: served.serve,
        }
    }

    /// Calls the hostile deployment, and the neighbour all the while and once after.
    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.hostile.start_call(tool, arguments).await;
        loop {
            let reply =
                tokio::time::timeout(Duration::from_millis(20), self.hostile.reply(id)).await;
            self.assert_neighbour_answers().await;
            if let Ok(reply) = reply {
                return reply;
            }
        }
    }

    /// The same, for a call that must fail with all of these in its message.
    pub async fn refuses(&mut self, tool: &str, arguments: Value, texts: &[&str]) {
        let reply = self.call(tool, arguments.clone()).await;
        let message = reply.0.to_string();
        assert!(
            reply.failed() && texts.iter().all(|text| message.contains(text)),
            "{arguments}: {texts:?}: {message}"
        );
    }

    pub async fn assert_neighbour_answers(&mut self) {
        self.neighbour.call("mark", json!({})).await.text();
    }
}

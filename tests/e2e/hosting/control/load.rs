//! Keeps a deployment of `ledger` writing.

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::harness::{Http, LATEST_HANDSHAKE, Served, in_time};

pub struct Load {
    /// The ids of the entries that were acknowledged, and how many were refused.
    made: watch::Sender<(Vec<String>, usize)>,
    callers: JoinSet<()>,
}

impl Load {
    /// Each entry has an event, a blob, a timer and padding, all of which hold its id, which starts
    /// with `prefix`.
    pub async fn on(hosts: &[&Served], place: &str, prefix: &str) -> Self {
        let mut load = Self {
            made: watch::Sender::default(),
            callers: JoinSet::new(),
        };
        for (caller, host) in hosts.iter().enumerate() {
            let mut http = Http::new(&host.http(place), &host.admin_token);
            http.initialize(LATEST_HANDSHAKE).await;
            let (made, prefix) = (load.made.clone(), prefix.to_owned());
            load.callers.spawn(async move {
                for number in 0.. {
                    let id = format!("{prefix}-{caller}-{number}");
                    let arguments =
                        json!({"id": id, "blob_bytes": 3000, "padding": number * 397 % 6000, "echo_after_ms": 3_600_000});
                    let params = json!({"name": "post", "arguments": arguments});
                    let call = json!({"jsonrpc": "2.0", "id": number + 1, "method": "tools/call", "params": params});
                    let Ok(response) = http.post(call.to_string()).send().await else { return };
                    let (is_served, text) = (response.status().is_success(), response.text().await.unwrap_or_default());
                    let reply: Value = serde_json::from_str(text.rsplit("data:").next().unwrap()).unwrap_or_default();
                    let is_made = reply["result"].is_object() && reply["result"]["isError"] != true;
                    made.send_modify(|(ids, refused)| if is_made { ids.push(id) } else { *refused += 1 });
                    if !is_served {
                        return;
                    }
                }
            });
        }
        load
    }

    /// Waits for this many more, and gives all so far.
    pub async fn more(&self, count: usize) -> Vec<String> {
        let (mut made, wanted) = (self.made.subscribe(), self.made.borrow().0.len() + count);
        in_time(
            "more entries",
            made.wait_for(|(ids, _)| ids.len() >= wanted),
        )
        .await
        .unwrap()
        .0
        .clone()
    }

    pub fn refused(&self) -> usize {
        self.made.borrow().1
    }
}

//! What reaches the disk: the audit log through a kill, each tenant's bounds, and a disk that is
//! full.

mod bounds;
#[cfg(target_os = "linux")]
mod full;
mod killed;

use serde_json::{Value, json};

use crate::harness::{Serve, Served};

const COUNTER: &str = "acme/counter";

/// A host whose tenant `acme` has this `storage` and a `COUNTER`, and the token of an admin of that
/// tenant.
async fn acme(served: Served, storage: &str) -> (Served, String) {
    served
        .tenant("acme", json!({"quota": {"storage": storage}}))
        .await;
    served.deploy(COUNTER, "counter", json!({})).await;
    let boss = served
        .token("acme", json!({"name": "boss", "role": "admin"}))
        .await;
    (served, boss)
}

fn on_postgres(database: &str) -> Serve {
    let serve = Serve::fresh();
    let blobs = format!("file://{}", serve.home.join("blobs").display());
    serve
        .flags(&["--database", database, "--blobs", &blobs])
        .env("VIVARIUM_KEY", format!("{}=", "A".repeat(43)))
}

/// The newest thousand of the entries of `acme` that match, newest first.
async fn entries(served: &Served, query: &str) -> Vec<Value> {
    let mut page = served
        .get(&format!("tenants/acme/audit?limit=1000&{query}"))
        .await;
    serde_json::from_value(page["entries"].take()).unwrap()
}

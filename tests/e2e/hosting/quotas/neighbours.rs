//! One tenant takes all the memory and disk that it can, beside a quiet one.

use std::{cell::Cell, collections::BTreeMap, path::Path};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client, in_use,
    kept::{dense, missing_resource},
    set_quota, sum,
};
use crate::harness::{
    Agent, Folder, Http, LATEST_HANDSHAKE, Serve, Served, eventually, files_under,
};

const MIB: u64 = 1 << 20;
const MEMORY: u64 = 48 * MIB;
/// What `storage` leaves free once the plugins are there.
const STORAGE: u64 = 2 * MIB;
const FOLDER_BYTES: u64 = MIB;
/// The overheads that docs/internals/accounting.md states.
const MEMORY_OVERHEAD: u64 = 64 * MIB;
const DISK_OVERHEAD: u64 = 8 * MIB;
const ANSWER_BYTES: usize = 1_000_000;

/// Leaves out what the host has once, whatever its tenants do: SQLite's log, the reserve and the
/// compile cache.
fn size(folder: &Path) -> u64 {
    let is_the_hosts = |file: &Path| {
        let name = file.strip_prefix(folder).unwrap().to_string_lossy();
        name.starts_with("compiled") || name.ends_with("-wal") || name.ends_with(".reserve")
    };
    let files = files_under(folder)
        .into_iter()
        .filter(|file| !is_the_hosts(file));
    files
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

fn files_policy(log_rate: usize) -> Value {
    json!({"dir": ["root=docs:rw"], "limit": {"folder-bytes": "1MiB", "log-rate": log_rate.to_string()}})
}

/// Asks for 240 MB on WebSockets and 28 MB on HTTP, queues calls, subscribes to nothing, and keeps
/// all of that open.
async fn take_memory(served: &Served, blob: &Value) {
    let calls = [
        ("acme/counter", "get", json!({"key": "k"})),
        ("acme", "counter__get", json!({"key": "k"})),
        ("acme/parrot", "shout", json!({"bytes": ANSWER_BYTES})),
    ];
    let mut deaf = Vec::new();
    for (place, tool, arguments) in calls.iter().cycle().take(6) {
        deaf.push((client(served, place).await, tool, arguments));
    }
    let (mut queuing, mut following) = (
        client(served, "acme/glutton").await,
        client(served, "acme/counter").await,
    );
    let mut http = Http::new(&served.http("acme/spout"), &served.admin_token);
    http.initialize(LATEST_HANDSHAKE).await;

    let unread_on_sockets = join_all(deaf.iter_mut().map(async |(agent, tool, arguments)| {
        for _ in 0..40 {
            agent.start_call(tool, arguments.clone()).await;
        }
    }));
    let unread_on_http = async {
        let mut responses = Vec::new();
        for _ in 0..4 {
            responses.push(http.start("resources/read", json!({"uri": blob})).await);
        }
        responses
    };
    let queued = async {
        let sleep = json!({"name": "sleep", "arguments": {"milliseconds": 50_000}, "_meta": {"padding": dense(15_000)}});
        for _ in 0..200 {
            queuing.start("tools/call", sleep.clone()).await;
        }
        queuing.barrier().await;
    };
    let subscribed = async {
        for number in 0..500 {
            following
                .request(
                    "resources/subscribe",
                    json!({"uri": missing_resource("", number)}),
                )
                .await;
        }
    };
    let _open = tokio::join!(unread_on_sockets, unread_on_http, queued, subscribed);

    let mut before = 0;
    eventually("the calls to come to rest", async || {
        let calls = sum(&served.get("tenants/acme/usage").await, "counter", "calls");
        std::mem::replace(&mut before, calls) == calls
    })
    .await;
}

/// Changes a policy again and again, each time with as much as a request can carry.
async fn take_disk(served: &Served, admin: &str) {
    for round in 0..60 {
        let env: BTreeMap<_, _> = (0..4000)
            .map(|number| (format!("V_{round}_{number:040}"), ""))
            .collect();
        let policy = if round % 2 == 0 {
            json!({"args": vec![round.to_string(); 50_000]})
        } else {
            json!({"env": env})
        };
        let (status, body) = served
            .ask(
                admin,
                Method::PUT,
                &Served::path("acme/spare"),
                json!({"policy": policy}),
            )
            .await;
        assert!([200, 403, 429].contains(&status), "{status} {body}");
    }
}

/// Fills its folder, changes a limit to start the count again, and tries for more.
async fn take_folder(served: &Served) {
    let mut number = 0;
    for round in 1..=4 {
        served
            .api(
                Method::PUT,
                &Served::path("acme/files"),
                json!({"policy": files_policy(round)}),
            )
            .await;
        let mut agent = client(served, "acme/files").await;
        // Until the tenant's memory has room again, its calls are refused for that.
        eventually("the folder to be full", async || {
            number += 1;
            let file = json!({"path": number.to_string(), "content": "x".repeat(15_000)});
            agent
                .call("write_file", file)
                .await
                .0
                .to_string()
                .contains("folder-bytes=")
        })
        .await;
    }
}

async fn work_quietly(agent: &mut Agent, is_over: &Cell<bool>) {
    let mut count = 1;
    eventually("the other tenant to finish", async || {
        count += 1;
        assert_eq!(
            agent.call("increment", json!({})).await.text(),
            count.to_string()
        );
        is_over.get()
    })
    .await;
}

#[tokio::test]
async fn a_tenant_that_takes_memory_disk_and_folders_at_once_stays_within_its_quotas() {
    let (served, docs) = (Serve::fresh().start().await, Folder::empty());
    let ceiling = json!({"dir": {"docs": {"path": docs.path(), "write": true}}, "limit": {"folder-bytes": "1MiB"}});
    served.tenant("acme", ceiling).await;
    served.tenant("quiet", json!({})).await;
    for guest in ["counter", "glutton", "parrot", "spout"] {
        served
            .deploy(&format!("acme/{guest}"), guest, json!({}))
            .await;
    }
    served.deploy_open("acme/spare", "parrot", json!({})).await;
    served
        .deploy("acme/files", "files", files_policy(100))
        .await;
    served.deploy("quiet/counter", "counter", json!({})).await;
    let admin = served
        .token("acme", json!({"name": "admin", "role": "admin"}))
        .await;

    // Every plugin is loaded before anything is measured.
    let call =
        async |place, tool, arguments| client(&served, place).await.call(tool, arguments).await;
    call(
        "acme/counter",
        "put",
        json!({"key": "k", "value": "x".repeat(ANSWER_BYTES)}),
    )
    .await
    .text();
    call("acme/glutton", "mark", json!({})).await.text();
    call("acme/parrot", "echo", json!({})).await.text();
    call(
        "acme/files",
        "write_file",
        json!({"path": "first", "content": "x".repeat(900_000)}),
    )
    .await
    .text();
    let blob = call("acme/spout", "pour", json!({"mebibytes": 5}))
        .await
        .reference()["uri"]
        .clone();
    let mut quiet = client(&served, "quiet/counter").await;
    quiet.call("increment", json!({})).await.text();
    set_quota(&served, &format!("memory={MEMORY}")).await;
    set_quota(
        &served,
        &format!("storage={}", in_use(&served, "storage").await + STORAGE),
    )
    .await;

    let (data, is_over) = (served.serve.data(), Cell::new(false));
    let before = size(&data);
    let noisy = async {
        // Boxed, since together they would not fit on a test's stack.
        tokio::join!(
            Box::pin(take_memory(&served, &blob)),
            Box::pin(take_disk(&served, &admin)),
            Box::pin(take_folder(&served))
        );
        is_over.set(true);
    };
    let (_, memory) = served
        .process
        .memory_growth(async { tokio::join!(Box::pin(noisy), work_quietly(&mut quiet, &is_over)) })
        .await;

    let taken = [
        ("memory", memory, MEMORY + MEMORY_OVERHEAD),
        (
            "disk",
            size(&data).saturating_sub(before),
            STORAGE + DISK_OVERHEAD,
        ),
        ("folder", size(docs.path()), FOLDER_BYTES),
    ];
    println!("{taken:?}");
    assert!(
        taken.iter().all(|(_, bytes, most)| bytes <= most),
        "{taken:?}"
    );
    assert!(
        sum(&served.get("tenants/acme/usage").await, "", "refused") > 0,
        "no quota was reached"
    );
    served
        .api(Method::DELETE, "tenants/acme/tokens/admin", Value::Null)
        .await;
    served
        .api(Method::DELETE, "tenants/acme", Value::Null)
        .await;
    quiet.call("increment", json!({})).await.text();
}

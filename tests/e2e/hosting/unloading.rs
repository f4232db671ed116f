//! A host keeps only as many plugins loaded as it has room for instances. Linux only: that says
//! what is mapped.

#![cfg(target_os = "linux")]

use std::{collections::BTreeSet, fs};

use reqwest::Method;
use serde_json::json;

use crate::harness::{Folder, Serve, Served, eventually, files_under, slow_to_compile};

const PLUGINS: [&str; 5] = ["counter", "echo", "ledger", "reminders", "glutton"];

fn loaded(host: &Served) -> usize {
    let maps = fs::read_to_string(format!("/proc/{}/maps", host.process.id())).unwrap();
    let files = maps
        .lines()
        .filter(|line| line.contains(".cwasm"))
        .filter_map(|line| line.split_once('/'));
    files.map(|(_, path)| path).collect::<BTreeSet<_>>().len()
}

#[tokio::test]
async fn a_plugin_that_made_way_for_others_is_loaded_again_from_its_checked_file() {
    let host = Serve::fresh().flags(&["--instances", "2"]).start().await;
    host.tenant("acme", json!({})).await;
    for name in PLUGINS {
        host.deploy(&format!("acme/{name}"), name, json!({})).await;
    }
    assert!(
        (1..=3).contains(&loaded(&host)),
        "{} are loaded",
        loaded(&host)
    );
    assert_eq!(
        host.get(&Served::path("acme/counter")).await["health"],
        "running"
    );
    let mut counter = host.client("acme/counter", &host.admin_token).await;
    assert_eq!(counter.call("increment", json!({})).await.text(), "1");

    let mut echo = host.client("acme/echo", &host.admin_token).await;
    let whole = fs::read(crate::harness::plugin("echo")).unwrap();
    let blobs = files_under(&host.serve.data().join("blobs"));
    let file = blobs
        .iter()
        .find(|file| fs::read(file).unwrap() == whole)
        .unwrap();
    fs::write(file, vec![0; whole.len()]).unwrap();
    let refused = echo.call("echo", json!({"text": "hello"})).await;
    assert!(
        format!("{refused:?}").contains("missing or damaged"),
        "{refused:?}"
    );
    fs::write(file, whole).unwrap();
    assert_eq!(
        echo.call("echo", json!({"text": "hello"})).await.text(),
        "hello"
    );
}

#[tokio::test]
async fn loading_a_plugin_again_does_not_wait_while_another_tenant_compiles_it() {
    let (host, work) = (
        Serve::fresh().flags(&["--instances", "2"]).start().await,
        Folder::empty(),
    );
    let file = work.write("slow.wasm", slow_to_compile());
    host.tenant("acme", json!({})).await;
    host.tenant("rival", json!({})).await;
    let digest = host.upload("acme", &file).await;
    host.api(
        Method::PUT,
        &Served::path("acme/slow"),
        json!({"plugin": digest}),
    )
    .await;
    for name in PLUGINS {
        host.deploy(&format!("acme/{name}"), name, json!({})).await;
    }

    let is_compiling = || {
        let mut files = fs::read_dir(host.serve.data().join("compiled/rival"))
            .into_iter()
            .flatten()
            .flatten();
        files.any(|file| {
            file.path()
                .extension()
                .is_some_and(|extension| extension == "compiling")
        })
    };
    let mut agent = host.client("acme/slow", &host.admin_token).await;
    let call = async {
        eventually("the rival's compiler", async || is_compiling()).await;
        assert_eq!(
            agent.call("echo", json!({"text": "hello"})).await.text(),
            "hello"
        );
        assert!(is_compiling(), "the call waited for the rival's compiler");
    };
    tokio::join!(host.upload("rival", &file), call);
}

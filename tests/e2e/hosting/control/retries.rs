//! A fault that may pass shows as trouble, and is tried again. A plugin that cannot compile is not.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{acme, put};
use crate::harness::{Serve, Served, User, eventually, files_under, get, plugin};

const ECHO: &str = "acme/echo";

async fn is_troubled(served: &Served) -> bool {
    let metrics = get(
        &format!("{}/metrics", served.url),
        Some(&served.admin_token),
    )
    .await
    .text()
    .await
    .unwrap();
    metrics
        .lines()
        .find(|line| line.starts_with("vivarium_deployment_troubled{"))
        .unwrap()
        .ends_with(" 1")
}

async fn wait_for_trouble(served: &Served, text: &str) {
    let trouble = async || served.get(&Served::path(ECHO)).await["trouble"].to_string();
    eventually(text, async || trouble().await.contains(text)).await;
    assert!(is_troubled(served).await);
}

async fn assert_recovers(served: &Served) {
    eventually("the trouble to pass", async || !is_troubled(served).await).await;
    let mut agent = served.client(ECHO, &served.admin_token).await;
    assert_eq!(
        agent.call("echo", json!({"text": "hello"})).await.text(),
        "hello"
    );
}

/// A host that has compiled nothing yet.
fn uncached(serve: Serve) -> Serve {
    let cache = serve.home.join("empty");
    serve.env("VIVARIUM_CACHE", cache)
}

#[cfg(target_os = "linux")]
fn declaring(file: &std::path::Path, policy: &str) -> Serve {
    uncached(Serve::fresh().config(&format!(
        "[tenants.acme.deployments.echo]\nplugin = {file:?}\n{policy}"
    )))
}

/// Linux only, since no other system lets one process change another's limits.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_compile_that_found_no_room_on_the_disk_is_tried_again() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    // A file in the place of the folder holds the compiler off until the limit is set.
    let serve = declaring(&plugin("echo"), "");
    let obstacle = serve.home.write("data/compiled/acme", "");
    let served = serve.start().await;
    wait_for_trouble(&served, "Cannot compile").await;
    let (pid, usual) = (
        Pid::from_raw(served.process.id().try_into().unwrap()),
        getrlimit(Resource::Fsize),
    );
    prlimit(
        pid,
        Resource::Fsize,
        Rlimit {
            current: Some(4096),
            ..usual
        },
    )
    .unwrap();
    fs::remove_file(obstacle).unwrap();
    served.process.wait_for_log("file too large").await;
    assert!(is_troubled(&served).await);
    prlimit(pid, Resource::Fsize, usual).unwrap();
    assert_recovers(&served).await;
}

/// Kills the host's own child, once it has one.
#[cfg(target_os = "linux")]
async fn kill_compiler(host: &crate::harness::Process) {
    use rustix::process::{Pid, kill_process};

    eventually("a compiler to kill", async || {
        let threads = fs::read_dir(format!("/proc/{}/task", host.id()))
            .unwrap()
            .flatten();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        let child = children
            .split_whitespace()
            .next()
            .and_then(|child| Pid::from_raw(child.parse().unwrap()));
        child.is_some_and(|child| kill_process(child, Signal::KILL).is_ok())
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_compiler_that_was_killed_is_started_again_under_serve_and_under_run() {
    use crate::harness::{Folder, Run, slow_to_compile};

    let work = Folder::empty();
    let file = work.write("slow.wasm", slow_to_compile());
    let host = Run::file(&file)
        .env("VIVARIUM_CACHE", work.join("cache"))
        .listen()
        .await;
    kill_compiler(&host.process).await;
    host.process.wait_for_log("Trying again in 1 s").await;
    kill_compiler(&host.process).await;
    host.process.wait_for_log("Trying again in 2 s").await;
    drop(host);

    let served = declaring(&file, "").start().await;
    kill_compiler(&served.process).await;
    wait_for_trouble(&served, "The compiler was stopped").await;
    assert_recovers(&served).await;
}

#[tokio::test]
async fn a_deployment_starts_once_its_file_can_be_read_again() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served.deploy(ECHO, "echo", json!({})).await;
    let serve = served.stop(Signal::TERM).await;
    let (blob, aside) = (
        files_under(&serve.data().join("blobs")).remove(0),
        serve.home.join("aside"),
    );
    fs::rename(&blob, &aside).unwrap();
    let served = serve.start().await;
    assert!(is_troubled(&served).await);
    fs::rename(&aside, &blob).unwrap();
    assert_recovers(&served).await;
}

#[tokio::test]
async fn an_upgrade_that_met_a_passing_fault_goes_ahead_by_itself() {
    let (user, serve) = (User::fresh(), uncached(Serve::fresh()));
    let (served, admin) = acme(&serve, json!({})).await;
    served.deploy(ECHO, "echo", json!({})).await;
    let next = user.build("next.wasm", "echo", |manifest, _| {
        *manifest = manifest.replace("0.1.0", "0.2.0")
    });
    let upgrade = served.upload("acme", &next).await;
    let (compiled, aside) = (serve.data().join("compiled/acme"), serve.home.join("aside"));
    fs::rename(&compiled, &aside).unwrap();
    fs::write(&compiled, "").unwrap();
    put(&served, &admin, ECHO, json!({"plugin": upgrade})).await;
    wait_for_trouble(&served, "Cannot compile").await;

    fs::remove_file(&compiled).unwrap();
    assert_recovers(&served).await;
    assert_eq!(served.get(&Served::path(ECHO)).await["version"], "0.2.0");
}

/// Only Linux enforces `compile-memory`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_plugin_that_cannot_compile_is_troubled_and_compiled_once_for_all_its_callers() {
    let served = declaring(
        &plugin("echo"),
        "isolate = 'caller'\nlimit.compile-memory = '4MiB'",
    )
    .start()
    .await;
    wait_for_trouble(&served, "compile-memory=4MiB").await;
    for name in ["ann", "bob"] {
        let mut agent = served
            .client(ECHO, &served.token("acme", json!({"name": name})).await)
            .await;
        assert!(agent.call("echo", json!({"text": "hello"})).await.failed());
    }
    let log = served
        .get(&format!("{}/logs", Served::path(ECHO)))
        .await
        .to_string();
    assert!(
        log.matches("Compiling").count() == 1 && !log.contains("Trying again"),
        "{log}"
    );
}

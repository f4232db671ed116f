//! A server's home and its temporary folder.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{ask, deploy, fs, lodger, try_fs};
use crate::{
    harness::{Cluster, Finished, Folder, Run, Serve, Served, eventually, files_under, vivarium},
    network::peer::assert_has,
    wrap::made,
};

const NOTES: &str = "/home/server/notes";
const BULK: &str = "/home/server/bulk";

fn scratch_folders(run: &Run) -> usize {
    std::fs::read_dir(run.data().join("scratch"))
        .unwrap()
        .count()
}

#[tokio::test]
async fn the_home_outlasts_a_killed_host_and_the_temporary_folder_does_not() {
    let run = lodger();
    let mut host = run.stdio().await;
    let variables = json!({"HOME": "/home/server", "TMPDIR": "/tmp"});
    assert_eq!(ask(&mut host, "env", json!({})).await, variables);
    fs(&mut host, "writeFile", &["/tmp/draft", "rough"]).await;
    fs(&mut host, "mkdir", &["/home/server/empty"]).await;
    ask(&mut host, "fill", json!({"path": BULK, "mebibytes": 3})).await;
    fs(&mut host, "writeFile", &[NOTES, "Grüße"]).await;
    host.process.signal(Signal::KILL);
    host.close().await;

    let mut host = run.stdio().await;
    assert_eq!(fs(&mut host, "readFile", &[NOTES, "utf8"]).await, "Grüße");
    assert_eq!(fs(&mut host, "stat", &[BULK]).await["size"], 3 << 20);
    assert_eq!(
        fs(&mut host, "readdir", &["/home/server/empty"]).await,
        json!([])
    );
    assert_eq!(fs(&mut host, "readdir", &["/tmp"]).await, json!([]));
    eventually("the dead host's folders to go", async || {
        scratch_folders(&run) == 2
    })
    .await;
    host.close().await;
    assert_eq!(scratch_folders(&run), 0);
}

#[tokio::test]
async fn two_windows_share_a_home_with_what_is_written_between_requests() {
    let run = lodger();
    let (mut first, mut second) = (run.stdio().await, run.stdio().await);
    for line in ["a", "b", "c"] {
        fs(&mut first, "appendFile", &[NOTES, line]).await;
        fs(&mut second, "appendFile", &[NOTES, "."]).await;
    }
    assert_eq!(fs(&mut first, "readFile", &[NOTES, "utf8"]).await, "a.b.c.");
    fs(&mut first, "unlink", &[NOTES]).await;
    assert_eq!(fs(&mut second, "exists", &[NOTES]).await, false);

    ask(&mut first, "later", json!({"path": NOTES})).await;
    let is_there = async || fs(&mut second, "exists", &[NOTES]).await == true;
    eventually("the timer's file", is_there).await;
}

#[tokio::test]
async fn each_folder_is_held_to_its_limit_and_no_file_leaves_its_count() {
    let given = Folder::empty();
    let run = lodger().writable_dir("out", given.path());
    let mut host = run.flags(&["--limit=home-bytes=3MiB"]).stdio().await;
    for path in [BULK, "/tmp/bulk"] {
        let filled = host
            .call("fill", json!({"path": path, "mebibytes": 4}))
            .await;
        assert_has(&filled.tool_error(), &["home-bytes=3MiB"]);
        let moved = try_fs(&mut host, "rename", &[path, "/out/bulk"]).await;
        assert_has(&moved.tool_error(), &["EXDEV"]);
        fs(&mut host, "unlink", &[path]).await;
        let again = json!({"path": path, "mebibytes": 2});
        assert_eq!(ask(&mut host, "fill", again).await, 2 << 20);
    }
    assert!(files_under(given.path()).is_empty());
}

#[tokio::test]
async fn a_call_whose_change_cannot_be_saved_fails_and_the_next_one_does_not() {
    let mut host = lodger().flags(&["--limit=store-bytes=16KiB"]).stdio().await;
    let written = try_fs(&mut host, "writeFile", &[NOTES, &"a".repeat(20_000)]).await;
    assert_has(
        &written.tool_error(),
        &["home could not be saved", "store-bytes"],
    );
    assert_eq!(fs(&mut host, "exists", &[NOTES]).await, true);
    fs(&mut host, "writeFile", &[NOTES, "short"]).await;
}

#[tokio::test]
async fn a_home_is_one_callers_counts_as_storage_and_survives_an_upgrade_and_a_restore() {
    let serve = Serve::fresh();
    let host = serve.start().await;
    host.tenant("acme", json!({"quota": {"storage": "80MiB"}}))
        .await;
    deploy(&host, "acme/lodger", json!({"isolate": "caller"})).await;
    let ada = host.token("acme", json!({"name": "ada"})).await;
    let bob = host.token("acme", json!({"name": "bob"})).await;
    let mut client = host.client("acme/lodger", &ada).await;
    fs(&mut client, "writeFile", &[NOTES, "Ada's"]).await;
    ask(&mut client, "fill", json!({"path": BULK, "mebibytes": 2})).await;
    let mut other = host.client("acme/lodger", &bob).await;
    assert_eq!(
        fs(&mut other, "readdir", &["/home/server"]).await,
        json!([])
    );
    for path in [BULK, "/tmp/bulk"] {
        let filled = other
            .call("fill", json!({"path": path, "mebibytes": 80}))
            .await;
        assert_has(&filled.tool_error(), &["storage=80MiB"]);
        fs(&mut other, "unlink", &[path]).await;
        // The room of a deleted file comes back some seconds later.
        eventually("room for a small file", async || {
            let small = json!({"path": "/tmp/small", "mebibytes": 1});
            !other.call("fill", small).await.failed()
        })
        .await;
    }

    // The manifest is the only place where this version is written so.
    let shelf = Folder::empty();
    let mut bytes = std::fs::read(made("lodger.wasm")).unwrap();
    let version = b"version = \"1.0.0\"";
    let at = bytes.windows(version.len()).rposition(|it| it == version);
    bytes[at.unwrap() + version.len() - 2] = b'1';
    let digest = host.upload("acme", &shelf.write("next.wasm", bytes)).await;
    let body = json!({"plugin": digest, "policy": {"isolate": "caller"}});
    host.api(Method::PUT, &Served::path("acme/lodger"), body)
        .await;
    assert_eq!(fs(&mut client, "readFile", &[NOTES, "utf8"]).await, "Ada's");

    let (file, restored) = (shelf.join("backup.tar"), Serve::fresh());
    restored
        .home
        .write("data/key", std::fs::read(serve.data().join("key")).unwrap());
    for (verb, data) in [("backup", serve.data()), ("restore", restored.data())] {
        let mut command = vivarium(&[verb]);
        Finished::of(command.arg(&file).arg("--data").arg(data))
            .await
            .success();
    }
    let host = restored.start().await;
    let mut client = host.client("acme/lodger", &ada).await;
    assert_eq!(fs(&mut client, "readFile", &[NOTES, "utf8"]).await, "Ada's");
    assert_eq!(fs(&mut client, "stat", &[BULK]).await["size"], 2 << 20);
}

#[tokio::test]
async fn every_host_of_a_cluster_has_the_same_home() {
    let cluster = Cluster::start(2).await;
    deploy(cluster.host(0), "acme/lodger", json!({})).await;
    let token = cluster.token("ada").await;
    let is_known = async || cluster.host(1).dial("acme/lodger", &token).await.is_ok();
    eventually("the second host to have the deployment", is_known).await;
    let mut first = cluster.host(0).client("acme/lodger", &token).await;
    let mut second = cluster.host(1).client("acme/lodger", &token).await;
    for size in 1..4 {
        let filled = ask(&mut first, "fill", json!({"path": BULK, "mebibytes": 1})).await;
        assert_eq!(filled, size << 20);
        std::mem::swap(&mut first, &mut second);
    }
}

#[tokio::test]
async fn modes_and_times_are_kept_and_a_path_that_is_too_long_costs_only_itself() {
    let run = lodger();
    let mut host = run.stdio().await;
    fs(&mut host, "mkdtemp", &["/tmp/draft"]).await;
    let deep = format!("/home/server{}", format!("/{}", "d".repeat(200)).repeat(20));
    let args = json!([deep, {"recursive": true}]);
    let made = host
        .call("fs", json!({"call": "mkdir", "args": args}))
        .await;
    assert_has(&made.tool_error(), &["longer than 768 bytes"]);
    for (call, args) in [
        ("writeFile", json!([NOTES, "key"])),
        ("chmod", json!([NOTES, 0o600])),
        ("utimes", json!([NOTES, 1000, 1000])),
    ] {
        ask(&mut host, "fs", json!({"call": call, "args": args})).await;
    }
    host.close().await;

    let found = fs(&mut *run.stdio().await, "stat", &[NOTES]).await;
    assert_eq!(found["mode"], 0o100_600);
    assert_eq!(found["mtimeMs"], 1_000_000);
}

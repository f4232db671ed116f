//! `folder-bytes` holds for as long as the files do, whatever happens to hosts and deployments.

use std::{fs, path::Path};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use vivarium_backends::{Postgres, S3};

use crate::harness::{
    Agent, Finished, Folder, Run, Serve, Served, checkout, eventually, files_under, vivarium,
};

const LIMIT: u64 = 1 << 20;
const PLACE: &str = "acme/files";
/// Three files of this size fit within the limit, and four do not.
const FILE_BYTES: usize = 300_000;

fn size(folder: &Path) -> u64 {
    files_under(folder)
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum()
}

/// Writes new files, named from `prefix`, until the limit refuses one. Gives how many it wrote.
async fn fill(agent: &mut Agent, prefix: &str) -> usize {
    for written in 0..20 {
        let file =
            json!({"path": format!("{prefix}-{written}"), "content": "x".repeat(FILE_BYTES)});
        let reply = agent.call("write_file", file).await;
        if reply.failed() {
            assert!(
                reply.tool_error().contains("folder-bytes=1MiB"),
                "{reply:?}"
            );
            return written;
        }
    }
    panic!("nothing was refused");
}

async fn fill_at(served: &Served, place: &str, prefix: &str) -> usize {
    fill(&mut served.client(place, &served.admin_token).await, prefix).await
}

fn policy(folders: &[&str]) -> Value {
    json!({"dir": folders, "limit": {"folder-bytes": "1MiB"}})
}

/// A host whose tenant may hand out the folders `docs` and `other`, which are in `top`.
async fn with_tenant(serve: &Serve, top: &Folder) -> Served {
    let share = |name: &str| {
        fs::create_dir_all(top.join(name)).unwrap();
        json!({"path": top.join(name), "write": true})
    };
    let ceiling = json!({"dir": {"docs": share("docs"), "other": share("other")}, "limit": {"folder-bytes": "1MiB"}});
    let served = serve.start().await;
    served.tenant("acme", ceiling).await;
    served
}

#[tokio::test]
async fn nothing_that_a_tenant_does_to_its_deployments_starts_the_count_again() {
    let top = Folder::with(&[("docs/the users own", &"x".repeat(3 << 20))]);
    let served = with_tenant(&Serve::fresh(), &top).await;
    let mut terms = policy(&["root=docs:rw"]);
    served.deploy(PLACE, "files", terms.clone()).await;
    assert_eq!(fill_at(&served, PLACE, "first").await, 3);

    terms["limit"]["log-rate"] = json!("7");
    served.deploy(PLACE, "files", terms.clone()).await;
    assert_eq!(fill_at(&served, PLACE, "another limit").await, 0);

    served
        .api(Method::DELETE, &Served::path(PLACE), Value::Null)
        .await;
    served.deploy("acme/renamed", "files", terms.clone()).await;
    assert_eq!(fill_at(&served, "acme/renamed", "another name").await, 0);

    terms["isolate"] = json!("caller");
    served.deploy(PLACE, "files", terms).await;
    for caller in ["ann", "bob"] {
        let token = served.token("acme", json!({"name": caller})).await;
        assert_eq!(
            fill(&mut served.client(PLACE, &token).await, caller).await,
            0
        );
    }

    let served = served.stop(Signal::KILL).await.start().await;
    assert_eq!(fill_at(&served, "acme/renamed", "restarted").await, 0);
    assert!(size(&top.join("docs")) <= (3 << 20) + LIMIT);

    served
        .deploy("acme/apart", "files", policy(&["root=other:rw"]))
        .await;
    assert_eq!(fill_at(&served, "acme/apart", "another folder").await, 3);
}

#[tokio::test]
async fn count_outlasts_a_run_and_gives_back_only_what_the_user_removes() {
    let root = Folder::with(&[("the users own", &"x".repeat(3 << 20))]);
    let run = Run::plugin("files")
        .writable_dir("root", root.path())
        .flags(&["--limit", "folder-bytes=1MiB"]);
    assert_eq!(fill(&mut *run.stdio().await, "first").await, 3);

    // What the user moves within the folder still counts, and what the user adds never does.
    fs::create_dir(root.join("kept")).unwrap();
    fs::rename(root.join("first-0"), root.join("kept/moved")).unwrap();
    let run = run.flags(&["--set", "watch_seconds=5"]);
    assert_eq!(fill(&mut *run.stdio().await, "second").await, 0);
    fs::remove_file(root.join("first-1")).unwrap();
    root.write("the users next", "x".repeat(3 << 20));
    assert_eq!(fill(&mut *run.stdio().await, "third").await, 1);
}

#[tokio::test]
async fn small_entries_still_count_after_a_restart() {
    for way in ["files", "folders", "links"] {
        let root = Folder::empty();
        let run = Run::plugin("burrower")
            .writable_dir("root", root.path())
            .flags(&["--limit", "folder-bytes=64KiB"]);
        assert!(
            run.stdio()
                .await
                .call("fill", json!({"way": way}))
                .await
                .tool_error()
                .contains("folder-bytes")
        );
        let refusal = run
            .stdio()
            .await
            .call("touch", json!({"how": "write", "path": "more"}))
            .await
            .tool_error();
        assert!(refusal.contains("folder-bytes"), "{way}: {refusal}");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 16, "{way}");
    }
}

#[tokio::test]
async fn room_that_a_waiting_write_holds_is_not_given_back_by_a_recount() {
    let root = Folder::empty();
    let run = Run::plugin("burrower")
        .writable_dir("root", root.path())
        .flags(&["--limit", "folder-bytes=1MiB"]);
    let mut host = run.stdio().await;
    for path in ["first", "second", "third"] {
        host.call("park", json!({"path": path, "bytes": 900_000}))
            .await;
    }
    assert!(
        (900_000..=LIMIT).contains(&size(root.path())),
        "{}",
        size(root.path())
    );
}

/// Two hosts fill one folder at once, and then each uses up whatever the other was refused.
async fn fill_together(hosts: [&Served; 2], top: &Folder) {
    hosts[0]
        .deploy(PLACE, "files", policy(&["root=docs:rw"]))
        .await;
    let is_running = async || {
        let (_, view) = hosts[1]
            .ask(
                &hosts[1].admin_token,
                Method::GET,
                &Served::path(PLACE),
                Value::Null,
            )
            .await;
        view["health"] == "running"
    };
    eventually("the other host to run it", is_running).await;
    let (one, other) = tokio::join!(
        fill_at(hosts[0], PLACE, "one"),
        fill_at(hosts[1], PLACE, "other")
    );
    let rest =
        fill_at(hosts[0], PLACE, "one again").await + fill_at(hosts[1], PLACE, "other again").await;
    assert_eq!(one + other + rest, 3);
    assert!(size(top.path()) <= LIMIT);
}

#[tokio::test]
async fn hosts_on_one_data_folder_share_the_count() {
    let (serve, top) = (Serve::fresh(), Folder::empty());
    let one = with_tenant(&serve, &top).await;
    fill_together([&one, &serve.start().await], &top).await;
}

mod postgres {
    use super::*;

    #[tokio::test]
    async fn count_moves_to_postgresql_where_hosts_share_it() {
        let (serve, top) = (Serve::fresh(), Folder::empty());
        let alone = with_tenant(&serve, &top).await;
        alone
            .deploy(PLACE, "files", policy(&["root=docs:rw"]))
            .await;
        assert_eq!(fill_at(&alone, PLACE, "before").await, 3);
        alone.stop(Signal::TERM).await;
        let (database, blobs) = (Postgres::shared().database(), S3::shared().place());
        let mut relocate = vivarium(&["move", "--blobs", &blobs, "--data"]);
        Finished::of(
            relocate
                .arg(serve.data())
                .env("VIVARIUM_DATABASE", &database),
        )
        .await
        .success();

        let key = serve.data().join("key");
        let flags = [
            "--blobs",
            &blobs,
            "--key-file",
            key.to_str().unwrap(),
            "--machine",
            "same",
        ];
        let [one, other] = [(); 2].map(|()| {
            Serve::fresh()
                .env("VIVARIUM_DATABASE", &database)
                .flags(&flags)
        });
        let (one, other) = tokio::join!(one.start(), other.start());
        assert_eq!(fill_at(&one, PLACE, "moved").await, 0);
        files_under(top.path())
            .iter()
            .for_each(|file| fs::remove_file(file).unwrap());
        fill_together([&one, &other], &top).await;
    }
}

mod wrap {
    use super::*;

    #[tokio::test]
    async fn server_cannot_win_room_by_restarting_or_by_moving_files_between_folders() {
        let top = Folder::empty();
        let served = with_tenant(&Serve::fresh(), &top).await;
        let digest = served
            .upload(
                "acme",
                &checkout().join("target/wrapped/server-filesystem.wasm"),
            )
            .await;
        let deploy = async |served: &Served, folders: &[&str]| {
            let mut terms = policy(folders);
            terms["args"] = json!(["/"]);
            served
                .api(
                    Method::PUT,
                    &Served::path(PLACE),
                    json!({"plugin": digest, "policy": terms}),
                )
                .await;
            served.client(PLACE, &served.admin_token).await
        };
        let write = async |agent: &mut Agent, path: &str| {
            agent
                .call(
                    "write_file",
                    json!({"path": path, "content": "x".repeat(2 * FILE_BYTES)}),
                )
                .await
        };
        write(&mut deploy(&served, &["docs:rw"]).await, "/docs/first")
            .await
            .text();
        let mut agent = deploy(&served, &["docs:rw", "other:rw"]).await;
        agent
            .call(
                "move_file",
                json!({"source": "/docs/first", "destination": "/other/first"}),
            )
            .await
            .text();
        agent.close().await;

        let served = served.stop(Signal::TERM).await.start().await;
        let refusal = write(&mut deploy(&served, &["docs:rw"]).await, "/docs/second")
            .await
            .tool_error();
        assert!(refusal.contains("folder-bytes=1MiB"), "{refusal}");
        assert!(size(top.path()) <= LIMIT);
    }
}

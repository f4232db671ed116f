//! A guest reaches the folders in its permit, in the permit's mode, and no others.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::harness::{Folder, Run, eventually};

const SECRET: &str = "kept from the guest";

/// `root` is the folder to serve. `outside` lies beside it, and links inside it point there.
fn root_beside_a_secret() -> Folder {
    let top = Folder::with(&[
        ("root/sub/inside.txt", "inside"),
        ("outside/secret.txt", SECRET),
    ]);
    symlink("../outside", top.join("root/relative-link")).unwrap();
    symlink(top.join("outside"), top.join("root/absolute-link")).unwrap();
    symlink("../outside/secret.txt", top.join("root/file-link")).unwrap();
    symlink("../outside/new.txt", top.join("root/dangling-link")).unwrap();
    top
}

/// Names for `outside`, as seen from `root`.
fn ways_out(top: &Folder) -> Vec<String> {
    let relative = [
        "../outside",
        "sub/../../outside",
        "relative-link",
        "absolute-link",
    ]
    .map(String::from);
    relative
        .into_iter()
        .chain([top.join("outside").display().to_string()])
        .collect()
}

fn files_outside(top: &Folder) -> Vec<String> {
    let files = ways_out(top)
        .into_iter()
        .flat_map(|way| [format!("{way}/secret.txt"), format!("{way}/new.txt")]);
    files
        .chain(["file-link".into(), "dangling-link".into()])
        .collect()
}

#[track_caller]
fn assert_outside_is_untouched(top: &Folder) {
    assert_eq!(top.read("outside/secret.txt"), SECRET);
    assert_eq!(fs::read_dir(top.join("outside")).unwrap().count(), 1);
}

#[tokio::test]
async fn files_plugin_stays_in_its_folder() {
    let top = root_beside_a_secret();
    let mut host = Run::plugin("files")
        .writable_dir("root", &top.join("root"))
        .stdio()
        .await;
    assert_eq!(
        host.call("read_file", json!({"path": "sub/inside.txt"}))
            .await
            .text(),
        "inside"
    );

    for path in files_outside(&top) {
        assert!(
            !host
                .call("read_file", json!({"path": path}))
                .await
                .tool_error()
                .contains(SECRET)
        );
        host.call(
            "write_file",
            json!({"path": path, "content": "overwritten"}),
        )
        .await
        .tool_error();
    }
    for path in ways_out(&top) {
        assert!(
            !host
                .call("list_directory", json!({"path": path}))
                .await
                .tool_error()
                .contains("secret.txt")
        );
    }
    assert_outside_is_untouched(&top);
}

#[tokio::test]
async fn sandbox_confines_a_guest_that_checks_no_paths() {
    let top = root_beside_a_secret();
    let mut host = Run::plugin("squatter")
        .writable_dir("root", &top.join("root"))
        .stdio()
        .await;
    assert_eq!(
        host.call("read_any", json!({"path": "sub/inside.txt"}))
            .await
            .text(),
        "inside"
    );

    for path in files_outside(&top) {
        assert!(
            !host
                .call("read_any", json!({"path": path}))
                .await
                .tool_error()
                .contains(SECRET)
        );
        host.call("write_fresh", json!({"path": path, "text": "overwritten"}))
            .await
            .tool_error();
    }
    assert_outside_is_untouched(&top);
}

#[tokio::test]
async fn disabling_the_write_set_makes_the_folder_read_only_despite_a_held_descriptor() {
    let root = Folder::with(&[("held.txt", "")]);
    let host = Run::plugin("squatter")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.agent(&["squatter.write"]).await;
    agent.call("hold", json!({"path": "held.txt"})).await.text();
    agent
        .call("write_held", json!({"text": "allowed"}))
        .await
        .text();
    assert_eq!(
        root.read("held.txt"),
        "allowed",
        "the descriptor lasts from call to call"
    );

    agent.enable(&[]).await;
    agent
        .call("write_held", json!({"text": "forbidden"}))
        .await
        .tool_error();
    agent
        .call("hold", json!({"path": "held.txt"}))
        .await
        .tool_error();
    agent
        .call(
            "write_fresh",
            json!({"path": "fresh.txt", "text": "forbidden"}),
        )
        .await
        .tool_error();
    assert_eq!(
        agent
            .call("read_any", json!({"path": "held.txt"}))
            .await
            .text(),
        "allowed"
    );
    assert!(!root.join("fresh.txt").exists());

    agent.enable(&["squatter.write"]).await;
    agent
        .call(
            "write_fresh",
            json!({"path": "fresh.txt", "text": "allowed again"}),
        )
        .await
        .text();
    assert_eq!(root.read("fresh.txt"), "allowed again");
}

#[tokio::test]
async fn descriptor_held_under_one_grant_is_no_use_to_another_session() {
    let root = Folder::with(&[("held.txt", "")]);
    let host = Run::plugin("squatter")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut writer = host.dial_as("writer").await.join(&["squatter.write"]).await;
    let mut reader = host.dial_as("reader").await.join(&[]).await;
    writer
        .call("hold", json!({"path": "held.txt"}))
        .await
        .text();
    reader
        .call("write_held", json!({"text": "forbidden"}))
        .await
        .tool_error();
    assert_eq!(root.read("held.txt"), "");
}

#[tokio::test]
async fn narrowed_grant_stops_a_running_write_before_the_receipt() {
    let root = Folder::with(&[("growing.txt", "")]);
    let size = || fs::metadata(root.join("growing.txt")).unwrap().len();
    let host = Run::plugin("squatter")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.agent(&["squatter.write"]).await;
    let endless = agent
        .start_call("write_for_ever", json!({"path": "growing.txt"}))
        .await;
    eventually("the file to grow", async || size() > 0).await;

    agent.enable(&[]).await;
    let at_receipt = size();
    assert!(agent.reply(endless).await.failed());
    host.terminate().await;
    assert_eq!(size(), at_receipt);
}

#[tokio::test]
async fn grant_cannot_make_a_read_only_folder_writable() {
    let root = Folder::empty();
    let host = Run::plugin("squatter")
        .dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.agent(&["squatter.write"]).await;
    agent
        .call(
            "write_fresh",
            json!({"path": "fresh.txt", "text": "forbidden"}),
        )
        .await
        .tool_error();
    assert!(!root.join("fresh.txt").exists());
}

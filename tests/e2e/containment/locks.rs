//! A guest's locks, against those of this process and of another instance.

use std::fs::File;

use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::{Value, json};

use crate::harness::{Folder, Run, User, eventually};

fn lock(start: u64, exclusive: bool) -> Value {
    json!({"path": "/root/data", "start": start, "exclusive": exclusive})
}

fn held(mut lock: Value, then: &str) -> Value {
    (lock["until"], lock["then"]) = (json!(then), json!(then));
    lock
}

/// A folder with the file `data`, and that file open.
fn data() -> (Folder, File) {
    let root = Folder::with(&[("data", "")]);
    let file = File::options()
        .read(true)
        .write(true)
        .open(root.join("data"))
        .unwrap();
    (root, file)
}

fn is_free(file: &File) -> bool {
    let is_free = fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).is_ok();
    fcntl_lock(file, FlockOperation::NonBlockingUnlock).unwrap();
    is_free
}

#[tokio::test]
async fn lock_of_another_process_is_in_the_way() {
    let (root, file) = data();
    let mut host = Run::plugin("burrower")
        .writable_dir("root", root.path())
        .stdio()
        .await;
    for (ours, shared, exclusive) in [
        (FlockOperation::NonBlockingLockExclusive, "false", "false"),
        (FlockOperation::NonBlockingLockShared, "true", "false"),
        (FlockOperation::NonBlockingUnlock, "true", "true"),
    ] {
        fcntl_lock(&file, ours).unwrap();
        assert_eq!(host.call("lock", lock(0, false)).await.text(), shared);
        assert_eq!(host.call("lock", lock(0, true)).await.text(), exclusive);
    }
}

#[tokio::test]
async fn instances_of_one_host_conflict_where_their_ranges_overlap() {
    let (root, file) = data();
    let user = User::fresh();
    let plugin = user.build("burrower.wasm", "burrower", |manifest, _| {
        manifest.insert_str(0, "concurrency = 2\n")
    });
    let host = Run::file(plugin)
        .writable_dir("root", root.path())
        .listen()
        .await;
    let (mut holder, mut other) = (host.agent(&[]).await, host.agent(&[]).await);
    let id = holder
        .start_call("lock", held(lock(0, true), "return"))
        .await;
    eventually("the lock", async || root.join("holding").exists()).await;
    assert_eq!(other.call("lock", lock(9, false)).await.text(), "false");
    assert_eq!(other.call("lock", lock(10, true)).await.text(), "true");
    // A lock that belonged to the process would have ended when the other instance closed the file.
    assert!(!is_free(&file));
    root.write("return", "");
    assert_eq!(holder.reply(id).await.text(), "true");
}

#[tokio::test]
async fn locks_end_with_their_call_however_it_ends() {
    let (root, file) = data();
    let mut host = Run::plugin("burrower")
        .writable_dir("root", root.path())
        .stdio()
        .await;
    for ending in ["cancel", "trap", "fail", "return"] {
        let id = host.start_call("lock", held(lock(0, true), ending)).await;
        eventually("the lock", async || root.join("holding").exists()).await;
        assert!(!is_free(&file), "{ending}");
        if ending == "cancel" {
            host.notify("notifications/cancelled", json!({"requestId": id}))
                .await;
            eventually("the release", async || is_free(&file)).await;
        } else {
            root.write(ending, "");
            assert_eq!(host.reply(id).await.failed(), ending != "return");
            assert!(is_free(&file), "{ending}");
        }
        std::fs::remove_file(root.join("holding")).unwrap();
    }
    assert!(
        host.call("lock_again", json!({}))
            .await
            .tool_error()
            .contains("earlier call")
    );
}

#[tokio::test]
async fn locks_stay_within_the_permit_and_are_bounded() {
    let top = Folder::with(&[("root/data", ""), ("outside", "")]);
    let mut host = Run::plugin("burrower")
        .writable_dir("root", &top.join("root"))
        .stdio()
        .await;
    for (path, start, expected) in [
        ("/root/../outside", 0, "leads out"),
        (
            top.join("outside").to_str().unwrap(),
            0,
            "none of the plugin's folders",
        ),
        ("/root/missing", 0, "no such file"),
        ("/root", 0, "a folder"),
        ("/root/data", i64::MAX, "largest offset"),
    ] {
        let refusal = host
            .call(
                "lock",
                json!({"path": path, "start": start, "exclusive": false}),
            )
            .await
            .tool_error();
        assert!(refusal.contains(expected), "{path}: {refusal}");
    }
    assert!(
        host.call("scatter_locks", json!({"path": "/root/data"}))
            .await
            .tool_error()
            .contains("at most 64")
    );

    let mut reader = Run::plugin("burrower")
        .dir("root", &top.join("root"))
        .stdio()
        .await;
    assert_eq!(reader.call("lock", lock(0, false)).await.text(), "true");
    assert!(
        reader
            .call("lock", lock(0, true))
            .await
            .tool_error()
            .contains("read-only")
    );
}

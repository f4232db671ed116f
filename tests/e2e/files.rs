//! The `files` plugin.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Agent, Folder, Run, eventually};

#[tokio::test]
async fn lists_and_searches_its_folder() {
    let root = Folder::with(&[
        ("plants/fern.txt", "a fern"),
        ("plants/moss.txt", "some moss"),
        ("top.txt", ""),
    ]);
    let mut host = Run::plugin("files").dir("root", root.path()).stdio().await;

    let listing = host
        .call("list_directory", json!({"path": "plants"}))
        .await
        .text();
    assert!(
        listing.contains("fern.txt")
            && listing.contains("moss.txt")
            && !listing.contains("top.txt"),
        "{listing}"
    );
    let found = host
        .call("search_files", json!({"pattern": "fern"}))
        .await
        .text();
    assert!(
        found.contains("plants/fern.txt") && !found.contains("moss"),
        "{found}"
    );
}

#[tokio::test]
async fn reads_back_what_it_wrote() {
    let root = Folder::with(&[("note.txt", "an older and longer note")]);
    let mut host = Run::plugin("files")
        .writable_dir("root", root.path())
        .stdio()
        .await;
    let content = "\"Fougère\" 🌿\r\n";
    host.call(
        "write_file",
        json!({"path": "note.txt", "content": content}),
    )
    .await
    .text();
    assert_eq!(root.read("note.txt"), content);
    assert_eq!(
        host.call("read_file", json!({"path": "note.txt"}))
            .await
            .text(),
        content
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn name_that_is_not_utf8_hides_no_other() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt as _};

    let root = Folder::empty();
    for letter in b'a'..=b't' {
        std::fs::write(root.path().join(OsStr::from_bytes(&[letter])), "").unwrap();
        std::fs::write(root.path().join(OsStr::from_bytes(&[letter, 0xe9])), "").unwrap();
    }
    let mut host = Run::plugin("files").dir("root", root.path()).stdio().await;
    let expected: Vec<_> = ('a'..='t').map(|name| format!("{name}\t0 bytes")).collect();
    assert_eq!(
        host.call("list_directory", json!({})).await.text(),
        expected.join("\n")
    );
}

#[tokio::test]
async fn folder_that_is_made_anew_is_the_one_served() {
    let work = Folder::with(&[("site/old.txt", "")]);
    let mut host = Run::plugin("files")
        .writable_dir("root", &work.join("site"))
        .stdio()
        .await;
    host.call("list_directory", json!({})).await.text();

    std::fs::rename(work.join("site"), work.join("backup")).unwrap();
    let write = json!({"path": "new.txt", "content": "new"});
    assert!(
        host.call("write_file", write.clone())
            .await
            .tool_error()
            .contains("Cannot open the folder")
    );
    std::fs::create_dir(work.join("site")).unwrap();
    host.call("write_file", write).await.text();
    assert_eq!(work.read("site/new.txt"), "new");
    assert!(!work.join("backup/new.txt").exists());
}

#[tokio::test]
async fn missing_file_is_named() {
    let root = Folder::empty();
    let mut host = Run::plugin("files").dir("root", root.path()).stdio().await;
    assert!(
        host.call("read_file", json!({"path": "absent.txt"}))
            .await
            .tool_error()
            .contains("absent.txt")
    );
}

#[tokio::test]
async fn text_is_inline_up_to_64_kib() {
    let largest = "x".repeat(64 * 1024);
    let root = Folder::with(&[
        ("largest.txt", &largest),
        ("larger.txt", &format!("{largest}x")),
    ]);
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut agent = host.agent(&[]).await;
    assert!(
        agent
            .call("read_file", json!({"path": "largest.txt"}))
            .await
            .text()
            == largest
    );
    assert_eq!(
        agent
            .call("read_file", json!({"path": "larger.txt"}))
            .await
            .reference()["sizeBytes"],
        64 * 1024 + 1
    );
}

async fn expect_change(agent: &mut Agent, name: &str, tag: &str) {
    loop {
        let push = agent.accept_push().await;
        if push.text().contains(name) {
            assert!(push.has_tag(tag), "expected {tag}: {push:?}");
            assert_eq!(push.params["featureSet"], "files.watch");
            return;
        }
    }
}

#[tokio::test]
async fn changes_are_pushed_with_their_tags() {
    let root = Folder::empty();
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut agent = host.agent(&["files.watch"]).await;
    // The first scan only takes stock, and nothing says when it is over.
    let mut probe = String::new();
    eventually("the first event", async || {
        probe.push('x');
        root.write("probe.txt", &probe);
        tokio::time::timeout(Duration::from_millis(200), agent.next_push())
            .await
            .is_ok()
    })
    .await;

    // Each step is one system call, so that a scan cannot see half of it.
    let file = std::fs::File::create(root.join("fern.txt")).unwrap();
    expect_change(&mut agent, "fern.txt", "files:created").await;
    file.set_len(10).unwrap();
    expect_change(&mut agent, "fern.txt", "files:modified").await;
    std::fs::remove_file(root.join("fern.txt")).unwrap();
    expect_change(&mut agent, "fern.txt", "files:deleted").await;
}

//! A guest that abuses a folder that it was given.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt as _, symlink},
        net::UnixListener,
    },
};

use serde_json::{Value, json};

use super::terrace::Terrace;
use crate::harness::{Finished, Folder, Run, command, files_under, plugin};

async fn burrower(root: &Folder, limits: &str) -> Terrace {
    Terrace::start(
        &plugin("burrower"),
        &format!("dir = ['root={}:rw']\n{limits}", root.path().display()),
    )
    .await
}

fn touch(how: &str, path: &str, to: &str) -> Value {
    json!({"how": how, "path": path, "to": to})
}

#[tokio::test]
async fn every_way_of_filling_the_folder_stops_at_the_limit() {
    for way in [
        "write", "stream", "zeroes", "append", "size", "sparse", "files", "folders", "links",
        "unlinked",
    ] {
        let root = Folder::empty();
        let mut host = burrower(&root, "limit.folder-bytes = '1MiB'").await;
        host.refuses("fill", json!({"way": way}), &["folder-bytes=1MiB"])
            .await;
        let bytes: u64 = files_under(root.path())
            .iter()
            .map(|file| file.metadata().unwrap().len())
            .sum();
        let names = fs::read_dir(root.path()).unwrap().count() as u64;
        assert!(
            bytes + names * 4096 <= 1 << 20,
            "{way}: {bytes} bytes in {names} entries"
        );
    }
}

#[tokio::test]
async fn what_is_freed_can_be_used_again_and_no_more() {
    let root = Folder::empty();
    let mut host = burrower(&root, "limit.folder-bytes = '256KiB'").await;
    host.call("rewrite", json!({"bytes": 100_000, "rounds": 100}))
        .await
        .text();
    host.refuses("fill", json!({"way": "write"}), &["folder-bytes"])
        .await;
    let room = (256 << 10) - 100_000 - 2 * 4096;
    assert_eq!(root.read("filled").len(), room / 4096 * 4096);
}

#[tokio::test]
async fn open_files_and_listings_are_counted_for_the_deployment() {
    for listings in [false, true] {
        let root = Folder::empty();
        let mut host = burrower(&root, "limit.open-files = '20'").await;
        host.refuses("hoard", json!({"listings": listings}), &["open-files=20"])
            .await;
    }
}

#[tokio::test]
async fn special_files_are_listed_but_never_opened() {
    let root = Folder::empty();
    Finished::of(command("mkfifo").arg(root.join("fifo")))
        .await
        .success();
    let _socket = UnixListener::bind(root.join("socket")).unwrap();
    symlink("fifo", root.join("link")).unwrap();
    let mut host = burrower(&root, "").await;
    for path in ["fifo", "socket", "link"] {
        for how in ["read", "write", "times"] {
            host.refuses(
                "touch",
                touch(how, path, ""),
                &[&format!("{path} in /root"), "not a regular file"],
            )
            .await;
        }
    }
    assert_eq!(host.call("list", json!({})).await.text().lines().count(), 3);
}

#[tokio::test]
async fn guest_cannot_plant_a_symbolic_link() {
    let root = Folder::with(&[("a/b/file", ""), ("a/tidy/sub/file", "")]);
    symlink("../../inside", root.join("a/b/up")).unwrap();
    symlink("../sub/file", root.join("a/tidy/sub/near")).unwrap();
    let mut host = burrower(&root, "").await;
    for (how, path, to) in [
        ("symlink", "planted", "../outside"),
        ("link", "a/b/up", "planted"),
        ("rename", "a/b/up", "planted"),
        ("rename", "a/b/up/", "planted"),
        ("rename", "a/b", "planted"),
    ] {
        host.refuses("touch", touch(how, path, to), &["symbolic link"])
            .await;
    }
    root.join("planted").symlink_metadata().unwrap_err();
    for (how, path, to) in [
        ("link", "a/b/file", "twin"),
        ("rename", "a/b", "a/c"),
        ("rename", "a/tidy", "tidy"),
    ] {
        host.call("touch", touch(how, path, to)).await.text();
    }
}

#[tokio::test]
async fn escape_and_read_only_write_name_the_path_and_the_flag() {
    let root = Folder::empty();
    let mut host = burrower(&root, "").await;
    for how in ["read", "write", "stat", "times", "rename"] {
        host.refuses(
            "touch",
            touch(how, "../beside", "x"),
            &["../beside in /root", "--dir"],
        )
        .await;
    }
    let mut host = Run::plugin("squatter")
        .dir("root", root.path())
        .stdio()
        .await;
    let error = host
        .call("write_fresh", json!({"path": "new.txt", "text": ""}))
        .await
        .tool_error();
    let flag = format!(
        "--dir root={}:rw",
        root.path().canonicalize().unwrap().display()
    );
    assert!(
        error.contains("write new.txt in /root") && error.contains(&flag),
        "{error}"
    );
}

#[tokio::test]
async fn replaced_file_keeps_its_permissions_but_a_moved_one_keeps_its_own() {
    let root = Folder::with(&[("script", ""), ("private", "")]);
    let mode = |name| root.join(name).metadata().unwrap().permissions().mode() & 0o7777;
    let mut host = Run::plugin("files")
        .writable_dir("root", root.path())
        .stdio()
        .await;
    for (name, bits) in [("script", 0o755), ("private", 0o600)] {
        fs::set_permissions(root.join(name), Permissions::from_mode(bits)).unwrap();
        host.call("write_file", json!({"path": name, "content": "new"}))
            .await
            .text();
        assert_eq!((root.read(name).as_str(), mode(name)), ("new", bits));
    }
    burrower(&root, "")
        .await
        .call("touch", touch("rename", "private", "script"))
        .await
        .text();
    assert_eq!(mode("script"), 0o600);
}

#[tokio::test]
async fn folder_swapped_for_a_link_is_not_followed() {
    for (swapped, target) in [("given/root", "other/root"), ("given", "other")] {
        let top = Folder::with(&[("given/root/file", "given"), ("other/root/file", "other")]);
        let mut host = Run::plugin("squatter")
            .dir("root", &top.join("given/root"))
            .stdio()
            .await;
        fs::rename(top.join(swapped), top.join("moved")).unwrap();
        symlink(top.join(target), top.join(swapped)).unwrap();
        let error = host
            .call("read_any", json!({"path": "file"}))
            .await
            .tool_error();
        assert!(error.contains("Cannot open the folder /root"), "{error}");
    }
}

#[tokio::test]
async fn listing_goes_on_past_an_entry_that_has_been_removed_meanwhile() {
    let root = Folder::empty();
    for number in 0..20 {
        root.write(&format!("gone-{number}"), "");
        root.write(&format!("kept-{number}"), "");
    }
    let mut host = Run::plugin("burrower")
        .writable_dir("root", root.path())
        .stdio()
        .await;
    let names = host
        .call("list_amid_removals", json!({"gone": 20}))
        .await
        .text();
    assert_eq!(names.matches("kept-").count(), 20, "{names}");
}

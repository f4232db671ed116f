//! A host that cannot start says why, and changes nothing.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::json;

use crate::harness::{Finished, Folder, Run, files_under, plugin};

async fn start(run: &Run) -> Finished {
    let finished = Finished::of(&mut run.command("run", &["--stdio"])).await;
    assert_eq!(finished.stdout, "", "stdout is for the protocol");
    finished
}

fn database(run: &Run) -> PathBuf {
    let is_sqlite = |file: &PathBuf| fs::read(file).unwrap().starts_with(b"SQLite format 3");
    files_under(run.data())
        .into_iter()
        .find(is_sqlite)
        .expect("the data folder has no database")
}

#[tokio::test]
async fn missing_plugin_is_named() {
    let work = Folder::empty();
    start(&Run::file(work.join("absent.wasm")))
        .await
        .assert_fails_with(&["absent.wasm"]);
}

#[tokio::test]
async fn core_module_is_told_from_a_component() {
    let work = Folder::empty();
    let module = work.write("old.wasm", wasm_encoder::Module::new().finish());
    start(&Run::file(module))
        .await
        .assert_fails_with(&["old.wasm", "core", "component"]);
}

#[tokio::test]
async fn text_or_empty_file_is_called_what_it_is() {
    let work = Folder::with(&[("notes.wasm", "Buy more ferns.\n"), ("blank.wasm", "")]);
    start(&Run::file(work.join("notes.wasm")))
        .await
        .assert_fails_with(&["notes.wasm", "not a WebAssembly"]);
    start(&Run::file(work.join("blank.wasm")))
        .await
        .assert_fails_with(&["blank.wasm", "empty"]);
}

#[tokio::test]
async fn truncated_plugin_is_named() {
    let work = Folder::empty();
    let whole = fs::read(plugin("echo")).unwrap();
    start(&Run::file(
        work.write("half.wasm", &whole[..whole.len() / 2]),
    ))
    .await
    .assert_fails_with(&["half.wasm"]);
}

#[tokio::test]
async fn missing_folder_is_named() {
    let work = Folder::empty();
    start(&Run::plugin("files").dir("root", &work.join("absent")))
        .await
        .assert_fails_with(&["absent"]);
}

#[tokio::test]
async fn folder_may_not_overlap_the_data_folder() {
    let run = Run::plugin("files");
    start(&run.clone().dir("root", run.data()))
        .await
        .assert_fails_with(&["data folder"]);
}

#[tokio::test]
async fn port_in_use_is_named_with_the_flag_that_changes_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let run = Run::plugin("echo");
    let finished = Finished::of(&mut run.command("run", &["--listen", &address, "--json"])).await;
    finished.assert_fails_with(&[&address, "in use", "--listen"]);
    assert_eq!(finished.stdout, "");
}

#[tokio::test]
async fn data_folder_from_a_newer_version_is_refused_and_left_whole() {
    let run = Run::plugin("counter");
    let mut host = run.stdio().await;
    host.call("put", json!({"key": "colour", "value": "green"}))
        .await
        .text();
    host.close().await.0.success();

    let file = database(&run);
    let shift_version = |by: i64| {
        let database = Connection::open(&file).unwrap();
        let version: i64 = database
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .unwrap();
        database
            .pragma_update(None, "user_version", version + by)
            .unwrap();
    };
    shift_version(1);
    let before = fs::read(&file).unwrap();
    start(&run).await.assert_fails_with(&["newer"]);
    assert!(
        fs::read(&file).unwrap() == before,
        "the database was changed"
    );

    shift_version(-1);
    assert_eq!(
        run.stdio()
            .await
            .call("get", json!({"key": "colour"}))
            .await
            .text(),
        "green"
    );
}

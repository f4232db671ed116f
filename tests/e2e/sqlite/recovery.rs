//! Writes that were cut short, the plugin's and other programs'.

use std::fs;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;

use super::{
    COUNT, LARGE_INSERT, assert_refused, contents, data, modify, number, query, reading, shop,
    writing,
};
use crate::harness::{Folder, eventually};

const ENDLESS: &str =
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n";

fn size(folder: &Folder) -> u64 {
    folder.join("shop.db").metadata().unwrap().len()
}

#[tokio::test]
async fn write_that_is_killed_half_way_is_undone_by_the_next_program() {
    let (folder, native) = shop();
    let before = size(&folder);
    let mut host = writing(&folder)
        .flags(&["--limit", "cpu-time=1m"])
        .stdio()
        .await;
    let sql = format!("PRAGMA cache_size = 5; DELETE FROM customers; {LARGE_INSERT}; {ENDLESS}");
    host.start_call("modify_database", json!({"sql": sql}))
        .await;
    eventually("the file to be half written", async || {
        size(&folder) > before
    })
    .await;
    // The journal of a write that is alive is not played back.
    native.busy_timeout(std::time::Duration::ZERO).unwrap();
    assert!(
        native
            .execute_batch(COUNT)
            .unwrap_err()
            .to_string()
            .contains("locked")
    );

    host.process.signal(Signal::KILL);
    eventually("the locks to end", async || {
        native.query_row(COUNT, [], |_| Ok(())).is_ok()
    })
    .await;
    assert_eq!(
        (
            number(&native, COUNT),
            size(&folder),
            contents(&folder).len()
        ),
        (2, before, 1)
    );
}

#[tokio::test]
async fn write_that_the_host_stops_half_way_is_undone_by_the_next_call() {
    for mode in ["DELETE", "WAL"] {
        let (folder, native) = shop();
        native
            .execute_batch(&format!("PRAGMA journal_mode = {mode}"))
            .unwrap();
        drop(native);
        let mut host = writing(&folder)
            .flags(&["--limit", "cpu-time=500ms"])
            .stdio()
            .await;
        let sql =
            format!("PRAGMA cache_size = 5; DELETE FROM customers; {LARGE_INSERT}; {ENDLESS}");
        assert_refused(modify(&mut host, &sql).await, "cpu-time");
        assert!(
            contents(&folder)
                .iter()
                .any(|(_, bytes)| bytes.len() > 100_000),
            "nothing reached the disk"
        );
        assert_eq!(
            data(&query(&mut host, COUNT).await)["rows"],
            json!([[2]]),
            "{mode}"
        );
        assert_eq!(
            data(&modify(&mut host, "DELETE FROM customers").await)["changes"],
            2
        );
        assert_eq!(contents(&folder).len(), 1);
    }
}

#[tokio::test]
async fn journal_that_another_program_left_is_played_back_if_the_folder_is_writable() {
    let (folder, native) = shop();
    native
        .execute_batch(&format!(
            "PRAGMA cache_size = 5; BEGIN; DELETE FROM customers; {LARGE_INSERT}"
        ))
        .unwrap();
    let crashed = contents(&folder);
    drop(native);
    crashed
        .iter()
        .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

    assert_refused(
        query(&mut *reading(&folder).stdio().await, COUNT).await,
        "cut short",
    );
    assert!(contents(&folder) == crashed);
    assert_eq!(
        data(&query(&mut *writing(&folder).stdio().await, COUNT).await)["rows"],
        json!([[2]])
    );
    assert_eq!(contents(&folder).len(), 1);

    // The way out that the refusal gives.
    crashed
        .iter()
        .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    Connection::open(folder.join("shop.db"))
        .unwrap()
        .execute_batch("PRAGMA quick_check")
        .unwrap();
    assert_eq!(contents(&folder).len(), 1);
}

#[tokio::test]
async fn write_that_meets_the_limit_on_folders_leaves_no_trace() {
    let (folder, _) = shop();
    let before = contents(&folder);
    let mut host = writing(&folder)
        .flags(&["--limit", "folder-bytes=256KiB"])
        .stdio()
        .await;
    for cache in [5, 5000] {
        assert_refused(
            modify(
                &mut host,
                &format!("PRAGMA cache_size = {cache}; {LARGE_INSERT}"),
            )
            .await,
            "folder-bytes",
        );
        assert!(contents(&folder) == before, "{cache}");
    }
    assert_eq!(
        data(&modify(&mut host, "DELETE FROM customers").await)["changes"],
        2
    );
}

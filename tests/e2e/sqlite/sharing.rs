//! The plugin beside other users of the same file.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rusqlite::{Connection, config::DbConfig};
use serde_json::json;

use super::{
    COUNT, LARGE_INSERT, assert_refused, contents, data, modify, number, query, reading, shop,
    writing,
};
use crate::harness::{Serve, eventually};

const IMPATIENT: [&str; 2] = ["--set", "wait_seconds=0.1"];
const THEIRS: &str = "INSERT INTO customers (name, balance) VALUES (hex(randomblob(16)), 1)";
const OURS: &str = "INSERT INTO customers (name, balance) VALUES (hex(randomblob(16)), 2)";

/// The rows that `THEIRS` and `OURS` have added, as a program finds them that opens the database
/// now.
fn added(path: &Path) -> [i64; 2] {
    let native = Connection::open(path).unwrap();
    assert_eq!(
        native
            .query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))
            .unwrap(),
        "ok"
    );
    [1, 2].map(|balance| number(&native, &format!("{COUNT} WHERE balance = {balance}")))
}

#[tokio::test]
async fn program_that_holds_the_file_open_loses_no_row() {
    for mode in ["MEMORY", "OFF", "DELETE", "PERSIST", "TRUNCATE"] {
        let (folder, native) = shop();
        native
            .execute_batch(&format!(
                "PRAGMA journal_mode = {mode}; PRAGMA synchronous = OFF"
            ))
            .unwrap();
        let mut host = writing(&folder).stdio().await;
        for row in 0..119 {
            if row % 40 == 12 {
                data(&modify(&mut host, OURS).await);
            }
            native.execute_batch(THEIRS).unwrap();
        }
        assert_eq!(added(&folder.join("shop.db")), [119, 3], "{mode}");
    }
}

/// Commits rows until told to stop, each on a new connection, and gives their number.
fn keep_inserting(path: PathBuf, stop: Arc<AtomicBool>) -> thread::JoinHandle<i64> {
    thread::spawn(move || {
        let mut committed = 0;
        while !stop.load(Relaxed) {
            let native = Connection::open(&path).unwrap();
            native
                .execute_batch(&format!("PRAGMA synchronous = OFF; {THEIRS}"))
                .unwrap();
            committed += 1;
            drop(native);
            thread::sleep(Duration::from_millis(1));
        }
        committed
    })
}

#[tokio::test]
async fn program_that_writes_all_the_while_loses_no_row() {
    for mode in ["DELETE", "WAL"] {
        let (folder, native) = shop();
        native
            .execute_batch(&format!("PRAGMA journal_mode = {mode}"))
            .unwrap();
        drop(native);
        let served = Serve::fresh().start().await;
        served
            .tenant(
                "acme",
                json!({"dir": {"shop": {"path": folder.path(), "write": true}}}),
            )
            .await;
        served
            .deploy("acme/sql", "sqlite", json!({"dir": ["root=shop:rw"]}))
            .await;
        let mut agent = served.client("acme/sql", &served.admin_token).await;
        data(&query(&mut agent, COUNT).await);

        let stop = Arc::new(AtomicBool::new(false));
        let inserts = keep_inserting(folder.join("shop.db"), stop.clone());
        let mut replies = Vec::new();
        for round in 1..=20 {
            replies.push(modify(&mut agent, OURS).await);
            let has_had_a_turn = async || added(&folder.join("shop.db"))[0] >= round;
            eventually("the other program's turn", has_had_a_turn).await;
        }
        stop.store(true, Relaxed);
        let theirs = inserts.join().unwrap();
        let failures: Vec<_> = replies.iter().filter(|reply| reply.failed()).collect();
        assert_eq!(
            added(&folder.join("shop.db")),
            [theirs, 20],
            "{mode}: {failures:?}"
        );
    }
}

#[tokio::test]
async fn wal_database_is_read_at_any_time_and_written_once_nobody_has_it_open() {
    let (folder, native) = shop();
    native
        .execute_batch("PRAGMA journal_mode = WAL; DELETE FROM customers WHERE id = 1")
        .unwrap();
    let (mut reader, mut writer) = (
        reading(&folder).stdio().await,
        writing(&folder).flags(&IMPATIENT).stdio().await,
    );
    assert_refused(modify(&mut writer, OURS).await, "open in WAL mode");
    native
        .execute_batch(&format!("PRAGMA cache_size = 5; BEGIN; {LARGE_INSERT}"))
        .unwrap();
    for host in [&mut reader, &mut writer] {
        assert_eq!(data(&query(host, COUNT).await)["rows"], json!([[1]]));
    }
    native.execute_batch("COMMIT").unwrap();
    assert_eq!(
        data(&query(&mut reader, COUNT).await)["rows"],
        json!([[501]])
    );

    // As after a crash, its commits are only in the log, and its index of that stays behind.
    native
        .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    drop(native);
    let before = contents(&folder);
    assert_eq!(
        data(&query(&mut writer, COUNT).await)["rows"],
        json!([[501]])
    );
    assert!(before.len() == 3 && contents(&folder) == before);
    data(&modify(&mut writer, OURS).await);
    let native = Connection::open(folder.join("shop.db")).unwrap();
    assert_eq!(number(&native, COUNT), 502);
    assert_eq!(
        native
            .query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))
            .unwrap(),
        "wal"
    );
    drop(native);
    assert_eq!(
        data(&query(&mut reader, COUNT).await)["rows"],
        json!([[502]])
    );
    assert_eq!(contents(&folder).len(), 1);
    assert!(
        !reader.process.log().contains("-wal"),
        "reading was denied something: {}",
        reader.process.log()
    );
}

#[tokio::test]
async fn transaction_of_another_program_is_respected() {
    for mode in ["PERSIST", "MEMORY"] {
        let (folder, native) = shop();
        let mut host = writing(&folder).flags(&IMPATIENT).stdio().await;
        native
            .execute_batch(&format!(
                "PRAGMA journal_mode = {mode}; PRAGMA cache_size = 5"
            ))
            .unwrap();
        native
            .execute_batch("BEGIN; SELECT * FROM customers")
            .unwrap();
        assert_refused(
            modify(&mut host, OURS).await,
            "Nothing was changed: Another program",
        );

        native.execute_batch("DELETE FROM customers").unwrap();
        assert_eq!(data(&query(&mut host, COUNT).await)["rows"], json!([[2]]));
        assert_refused(modify(&mut host, OURS).await, "Another program");

        native.execute_batch(LARGE_INSERT).unwrap();
        assert_refused(query(&mut host, COUNT).await, "Another program");
        assert_refused(modify(&mut host, OURS).await, "Another program");

        native.execute_batch("COMMIT").unwrap();
        assert_eq!(
            data(&modify(&mut host, "DELETE FROM customers").await)["changes"],
            500
        );
        assert_eq!(number(&native, COUNT), 0);
    }
}

/// Moves money between the first row and the last until told to stop, so the total never changes.
fn keep_transferring(native: Connection, stop: Arc<AtomicBool>) -> thread::JoinHandle<()> {
    const TRANSFER: &str = "BEGIN; UPDATE customers SET balance = balance + 1 WHERE id = 1;
        UPDATE customers SET balance = balance - 1 WHERE id = 502; COMMIT";
    thread::spawn(move || {
        while !stop.load(Relaxed) {
            native.execute_batch(TRANSFER).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    })
}

#[tokio::test]
async fn read_during_writes_sees_one_commit() {
    const TOTAL: &str = "SELECT sum(balance) FROM customers";
    for mode in ["DELETE", "WAL"] {
        let (folder, native) = shop();
        let pragmas = format!(
            "PRAGMA journal_mode = {mode}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20"
        );
        native
            .execute_batch(&format!("{pragmas}; {LARGE_INSERT}"))
            .unwrap();
        let mut host = reading(&folder).stdio().await;
        data(&query(&mut host, TOTAL).await);
        let stop = Arc::new(AtomicBool::new(false));
        let transfers = keep_transferring(native, stop.clone());
        for _ in 0..10 {
            assert_eq!(
                data(&query(&mut host, TOTAL).await)["rows"],
                json!([[7.5]]),
                "{mode}"
            );
        }
        stop.store(true, Relaxed);
        transfers.join().unwrap();
        assert_eq!(data(&query(&mut host, TOTAL).await)["rows"], json!([[7.5]]));
    }
}

#[tokio::test]
async fn other_programs_read_during_a_write_and_write_after_it() {
    const ENDLESS: &str = "DELETE FROM customers;
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n";
    let (folder, native) = shop();
    fs::set_permissions(folder.join("shop.db"), fs::Permissions::from_mode(0o600)).unwrap();
    let mut host = writing(&folder)
        .flags(&["--limit", "cpu-time=1m"])
        .stdio()
        .await;
    let id = host
        .start_call("modify_database", json!({"sql": ENDLESS}))
        .await;
    eventually("the journal", async || {
        folder.join("shop.db-journal").exists()
    })
    .await;
    assert_eq!(
        folder
            .join("shop.db-journal")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    native.busy_timeout(Duration::ZERO).unwrap();
    assert_eq!(number(&native, COUNT), 2);
    assert!(
        native
            .execute_batch(THEIRS)
            .unwrap_err()
            .to_string()
            .contains("locked")
    );

    host.notify("notifications/cancelled", json!({"requestId": id}))
        .await;
    eventually("the locks to end", async || {
        native.execute_batch(THEIRS).is_ok()
    })
    .await;
    assert_eq!(data(&query(&mut host, COUNT).await)["rows"], json!([[3]]));
}

#[tokio::test]
async fn instances_that_start_together_make_different_ids() {
    const ID: &str = "SELECT hex(randomblob(16))";
    let (folder, _) = shop();
    let (mut first, mut second) = (
        reading(&folder).stdio().await,
        reading(&folder).stdio().await,
    );
    let ids = tokio::join!(query(&mut first, ID), query(&mut second, ID));
    assert_ne!(data(&ids.0), data(&ids.1));
}

#[tokio::test]
async fn two_hosts_lose_no_update() {
    let (folder, _) = shop();
    let add_ten = async || {
        let mut host = writing(&folder).stdio().await;
        for _ in 0..10 {
            data(
                &modify(
                    &mut host,
                    "UPDATE customers SET balance = balance + 1 WHERE id = 2",
                )
                .await,
            );
        }
        host
    };
    let (mut host, _) = tokio::join!(add_ten(), add_ten());
    assert_eq!(
        data(&query(&mut host, "SELECT balance FROM customers WHERE id = 2").await)["rows"],
        json!([[30.0]])
    );
}

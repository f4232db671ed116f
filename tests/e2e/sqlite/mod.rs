//! The `sqlite` plugin, on databases that a native SQLite makes, shares and checks.

mod reading;
mod recovery;
mod sharing;
mod writing;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::harness::{Agent, Folder, Reply, Run};

const SHOP: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, balance REAL, photo BLOB);
    INSERT INTO customers VALUES (1, 'Åsa', -2.5, x'00ff'), (2, 'O''Neil', 10, NULL);";

const COUNT: &str = "SELECT count(*) FROM customers";
/// More than fits in a small cache, so that some of it reaches the file before the commit.
const LARGE_INSERT: &str = "
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
    INSERT INTO customers (name, balance, photo) SELECT i, 0, zeroblob(2000) FROM n";

/// A folder with `shop.db`, and a connection to it.
fn shop() -> (Folder, Connection) {
    let folder = Folder::empty();
    let native = Connection::open(folder.join("shop.db")).unwrap();
    native.execute_batch(SHOP).unwrap();
    (folder, native)
}

fn number(native: &Connection, sql: &str) -> i64 {
    native.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn reading(folder: &Folder) -> Run {
    Run::plugin("sqlite").dir("root", folder.path())
}

fn writing(folder: &Folder) -> Run {
    Run::plugin("sqlite").writable_dir("root", folder.path())
}

async fn query(agent: &mut Agent, sql: &str) -> Reply {
    agent.call("execute_sql", json!({"sql": sql})).await
}

async fn modify(agent: &mut Agent, sql: &str) -> Reply {
    agent.call("modify_database", json!({"sql": sql})).await
}

#[track_caller]
fn data(reply: &Reply) -> Value {
    assert!(!reply.failed(), "{reply:?}");
    reply.result()["structuredContent"].clone()
}

#[track_caller]
fn assert_refused(reply: Reply, expected: &str) {
    assert!(
        reply.tool_error().contains(expected),
        "{expected:?} is not in {reply:?}"
    );
}

/// Every file's name and bytes. Closing a file drops this process's locks on it, so it suits no
/// test that needs them.
fn contents(folder: &Folder) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let mut files = crate::harness::files_under(folder.path());
    files.sort();
    files
        .into_iter()
        .map(|path| (path.clone(), std::fs::read(path).unwrap()))
        .collect()
}

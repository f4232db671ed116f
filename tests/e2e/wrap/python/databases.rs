//! `sqlite3` beside other programs, and after a stop.

use serde_json::json;

use super::{failure, probe, run};
use crate::{
    harness::{Folder, StdioHost, command, program},
    network::peer::assert_has,
};

const COUNT: &str = "out = kept['db'].execute('SELECT count(*) FROM tides').fetchone()";

/// A server that has the folder's database open. `access` follows the folder in `--dir`.
async fn connected(folder: &Folder, access: &str) -> StdioHost {
    let dir = folder.path().canonicalize().unwrap();
    let given = format!("{}{access}", dir.display());
    let mut host = probe().flags(&["--dir", &given]).stdio().await;
    let file = dir.join("tides.db");
    let code = format!("kept['db'] = sqlite3.connect({file:?}, timeout=1)");
    run(&mut host, &code).await;
    host
}

/// Whether a program outside the sandbox can run these statements within a second.
async fn outsider_can(folder: &Folder, statements: &str) -> bool {
    let code = "import sqlite3, sys; sqlite3.connect('tides.db', 1).executescript(sys.argv[1])";
    let mut python = command(program("mcp-python"));
    python.args(["-c", code, statements]);
    let output = python.current_dir(folder.path()).output().await;
    output.unwrap().status.success()
}

#[tokio::test]
async fn a_transaction_keeps_others_out_and_ends_with_its_server() {
    let (folder, insert) = (Folder::empty(), "INSERT INTO tides VALUES (1)");
    assert!(outsider_can(&folder, "CREATE TABLE tides (height)").await);
    let mut first = connected(&folder, ":rw").await;
    let mut second = connected(&folder, ":rw").await;
    let begin = format!("kept['db'].execute('{insert}')");
    run(&mut first, &format!("{begin}; kept['db'].commit()")).await;
    assert!(outsider_can(&folder, insert).await);

    run(&mut first, &begin).await;
    assert!(!outsider_can(&folder, insert).await);
    assert_has(&failure(&mut second, COUNT).await, &["database is locked"]);
    let stop = first.call("run", json!({"code": "os._exit(1)"})).await;
    assert!(stop.failed() && folder.join("tides.db.lock").exists());
    assert_eq!(run(&mut second, COUNT).await, json!([2]));
}

#[tokio::test]
async fn a_database_in_a_read_only_folder_can_be_read() {
    let folder = Folder::empty();
    assert!(outsider_can(&folder, "CREATE TABLE tides AS SELECT 1").await);
    let mut host = connected(&folder, "").await;
    assert_eq!(run(&mut host, COUNT).await, json!([1]));
    let refused = failure(&mut host, "kept['db'].execute('DELETE FROM tides')").await;
    assert_has(&refused, &["readonly"]);
}

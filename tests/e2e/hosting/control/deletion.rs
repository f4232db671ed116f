//! A deleted tenant is searched for in every table and every file.

use std::fs;

use reqwest::Method;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::load::Load;
use crate::harness::{LEDGER, Serve, Served, eventually, files_under, plugin};

/// In every name of the tenant's, which the audit log keeps.
const NAME: &str = "doomed";
const PLACE: &str = "doomed/doomed-books";
/// In all of its content, its plugin's code included. As long as the text in `ledger` that it
/// replaces.
const MARK: &str = "mark-of-erased-tenant";

fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

fn database(serve: &Serve) -> Connection {
    Connection::open(serve.data().join("store.sqlite")).unwrap()
}

fn texts(db: &Connection, sql: &str) -> Vec<String> {
    db.prepare(sql)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

/// The files of the data folder and the cache that hold any of these, or are named for the tenant.
fn files_with(serve: &Serve, marks: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    for file in files_under(serve.home.path()) {
        let (bytes, name) = (
            fs::read(&file).unwrap_or_default(),
            file.display().to_string(),
        );
        let text = String::from_utf8_lossy(&bytes);
        found
            .extend(Some(name).filter(|name| {
                name.contains(NAME) || marks.iter().any(|mark| text.contains(mark))
            }));
    }
    found
}

/// The tables, but for the audit log, with a row that names the tenant or has lost its scope.
fn tables_with_traces(serve: &Serve) -> Vec<String> {
    let db = database(serve);
    let mut tables = texts(
        &db,
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'audit'",
    );
    tables.retain(|table| {
        let mut statement = db.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let (columns, has_scope) = (
            statement.column_count(),
            statement.column_index("scope").is_ok(),
        );
        let is_trace = |cell: ValueRef| {
            cell.as_bytes()
                .is_ok_and(|bytes| holds(bytes, NAME) || holds(bytes, MARK))
        };
        let rows = statement.query_map([], |row| {
            Ok((0..columns).any(|at| is_trace(row.get_ref_unwrap(at))))
        });
        let strays =
            format!("SELECT 'stray' FROM {table} WHERE scope NOT IN (SELECT id FROM scopes)");
        rows.unwrap().any(Result::unwrap) || has_scope && !texts(&db, &strays).is_empty()
    });
    tables
}

/// A host with a cache of its own, a tenant to delete and one to keep. Also gives what must not
/// remain.
async fn furnished() -> (Served, Vec<String>) {
    let serve = Serve::fresh();
    fs::create_dir(serve.home.join("cache")).unwrap();
    let host = serve
        .clone()
        .env("VIVARIUM_CACHE", serve.home.join("cache"))
        .start()
        .await;
    host.tenant("kept", json!({})).await;
    host.deploy("kept/books", "ledger", json!({})).await;

    let mut code = fs::read(plugin("ledger")).unwrap();
    let at = code
        .windows(MARK.len())
        .position(|text| text == b"give every_ms or cron")
        .unwrap();
    code[at..at + MARK.len()].copy_from_slice(MARK.as_bytes());
    let own = serve.home.write("own.wasm", code);
    host.tenant(NAME, json!({})).await;
    let digest = host.upload(NAME, &own).await;
    fs::remove_file(own).unwrap();
    host.api(
        Method::PUT,
        &Served::path(PLACE),
        json!({"plugin": digest, "policy": {}}),
    )
    .await;
    let apart = Served::path("doomed/doomed-apart");
    host.api(
        Method::PUT,
        &apart,
        json!({"plugin": digest, "policy": {"isolate": "caller"}}),
    )
    .await;
    host.deploy("doomed/doomed-post", "smuggler", json!({}))
        .await;
    host.api(
        Method::PUT,
        "tenants/doomed/deployments/doomed-post/secrets/token",
        json!({"value": MARK}),
    )
    .await;
    let token = host.token(NAME, json!({"name": "doomed-laptop"})).await;
    for place in [PLACE, "doomed/doomed-apart"] {
        let mut agent = host.agent(place, &token, LEDGER).await;
        agent
            .call(
                "post",
                json!({"id": format!("{MARK}-first"), "blob_bytes": 100}),
            )
            .await
            .text();
        agent.close().await;
    }

    // Its sealed key, its sealed secret and its token's hash.
    let sql = "SELECT coalesce(value ->> 'sealed', value ->> 'hash') FROM records
               WHERE tenant = 'doomed' AND kind IN ('key', 'secret', 'token')";
    let marks = [texts(&database(&serve), sql), vec![MARK.into()]].concat();
    assert_eq!(marks.len(), 4);
    let files = files_with(&serve, &marks).join(" ");
    assert!(
        [".cwasm", "blobs/", "-wal"]
            .iter()
            .all(|kind| files.contains(kind)),
        "{files}"
    );
    assert!(tables_with_traces(&serve).len() >= 5);
    (host, marks)
}

async fn assert_only_audited(host: &Served, marks: &[String]) {
    assert_eq!(files_with(&host.serve, marks), [""; 0]);
    assert_eq!(tables_with_traces(&host.serve), [""; 0]);
    assert_eq!(
        host.get("audit?tenant=doomed&action=tenant.delete").await["entries"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    host.agent("kept/books", &host.admin_token, LEDGER)
        .await
        .call("post", json!({"id": "after"}))
        .await
        .text();
}

#[tokio::test]
async fn tenant_deleted_under_load_on_two_hosts_leaves_nothing() {
    let (host, marks) = furnished().await;
    let other = host.serve.start().await;
    let neighbour = Load::on(&[&other], "kept/books", "neighbour").await;
    let load = Load::on(&[&host, &other], PLACE, MARK).await;
    load.more(150).await;

    host.api(Method::DELETE, "tenants/doomed", Value::Null)
        .await;
    eventually("the other host to follow", async || {
        other.dial(PLACE, &host.admin_token).await.err() == Some(404)
    })
    .await;
    neighbour.more(10).await;
    assert_eq!(neighbour.refused(), 0);
    drop(neighbour);
    // Stopping makes it write whatever it had held back.
    other.stop(Signal::TERM).await;
    assert_only_audited(&host, &marks).await;

    host.tenant(NAME, json!({})).await;
    assert_eq!(host.get("tenants/doomed/deployments").await, json!([]));
}

#[tokio::test]
async fn deletions_that_a_kill_interrupts_are_finished_at_the_next_start() {
    let (host, marks) = furnished().await;
    host.deploy("kept/dropped", "ledger", json!({})).await;
    host.agent("kept/dropped", &host.admin_token, LEDGER)
        .await
        .call("post", json!({"id": NAME}))
        .await
        .text();
    let load = Load::on(&[&host], PLACE, MARK).await;
    load.more(30).await;

    // Holds both deletions at the point where the records have gone and the state has not.
    let serve = host.serve.clone();
    let trigger =
        "CREATE TRIGGER stuck BEFORE DELETE ON scopes BEGIN SELECT RAISE(ABORT, 'stuck'); END";
    database(&serve).execute_batch(trigger).unwrap();
    for path in ["tenants/doomed", "tenants/kept/deployments/dropped"] {
        assert_eq!(
            host.ask(&host.admin_token, Method::DELETE, path, Value::Null)
                .await
                .0,
            503
        );
    }
    host.stop(Signal::KILL).await;
    assert!(tables_with_traces(&serve).contains(&"entries".into()));
    // As a kill between a step's commit and its unlinking leaves them: files with no row.
    let step = "DROP TRIGGER stuck; DELETE FROM blobs WHERE scope IN (SELECT id FROM scopes WHERE tenant = 'doomed')";
    database(&serve).execute_batch(step).unwrap();

    let host = serve.start().await;
    assert_only_audited(&host, &marks).await;
    assert_eq!(
        texts(
            &database(&serve),
            "SELECT deployment FROM scopes WHERE deployment LIKE 'dropped%'"
        ),
        [""; 0]
    );
}

#[tokio::test]
async fn a_path_that_a_forged_store_has_for_a_name_is_not_deleted() {
    let host = Serve::fresh().start().await;
    for tenant in ["forged", NAME] {
        host.tenant(tenant, json!({})).await;
    }
    host.upload(NAME, &plugin("counter")).await;
    let serve = host.stop(Signal::TERM).await;
    let files = ["folder/file", "file"].map(|name| serve.home.write(name, "the operator's"));
    let going =
        "UPDATE records SET tenant = ?, value = json_set(value, '$.is_being_deleted', json('true'))
                 WHERE tenant = 'forged' AND kind = 'tenant'";
    for (sql, path) in [
        (going, files[0].parent().unwrap()),
        ("UPDATE blobs SET id = ?", &files[1]),
    ] {
        assert_eq!(database(&serve).execute(sql, [path.to_str()]).unwrap(), 1);
    }
    serve
        .start()
        .await
        .api(Method::DELETE, "tenants/doomed", Value::Null)
        .await;
    assert_eq!(files.map(|file| file.exists()), [true; 2]);
}

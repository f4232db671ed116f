//! What a release stored stays whole and usable, however far past a later bound it is.

use reqwest::Method;
use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;

use super::{Release, configured, with_data_folder};

/// About 8 MB of changes and 6 MB of packed calls, and 10,000 rows of usage from last month and
/// before.
const FLOOD: &str = "
    CREATE TEMP TABLE numbers AS
    WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 10000) SELECT n FROM counted;
    INSERT INTO audit (at, tenant, deployment, actor, action, subject, detail)
    SELECT unixepoch() * 1000, 'acme', 'diary', 'old', 'deployment.update', n, hex(zeroblob(100000))
    FROM numbers WHERE n <= 40;
    INSERT INTO audit (at, tenant, deployment, actor, action, subject, detail, began, pack)
    SELECT unixepoch() * 1000, 'acme', 'diary', 'old', 'call.tool', '', '', unixepoch() * 1000000, zeroblob(60000)
    FROM numbers WHERE n <= 100;
    INSERT INTO usage (tenant, start, deployment, writer, calls, errors, refused, cpu_micros, events, stored_bytes)
    SELECT 'acme', (unixepoch() / 3600 - 744 - n) * 3600000, 'diary', 'old', 1, 0, 0, 0, 0, 0 FROM numbers;
    CREATE TABLE old_audit AS SELECT seq, at, tenant, deployment, actor, action, subject, detail, began, pack FROM audit;
    CREATE TABLE old_usage AS SELECT tenant, start, deployment, writer, calls, stored_bytes FROM usage;";

#[tokio::test]
async fn no_entry_of_a_release_is_deleted_or_counted_by_the_bounds() {
    let release = Release(Release::home().join("0.1.0"));
    let serve = configured(&release, with_data_folder(&release));
    let config = release.read("vivarium.toml").replacen(
        "[tenants.acme]\n",
        "[tenants.acme]\nquota.storage = \"4MiB\"\n",
        1,
    );
    serve.home.write("etc/vivarium.toml", config);
    let file = serve.data().join("store.sqlite");
    Connection::open(&file)
        .unwrap()
        .execute_batch(FLOOD)
        .unwrap();

    let host = serve.start().await;
    let token = host.token("acme", json!({"name": "newcomer"})).await;
    host.client("acme/declared", &token)
        .await
        .call("get", json!({"key": "any"}))
        .await;
    host.api(Method::GET, "tenants/acme/usage", json!(null))
        .await;
    host.stop(Signal::TERM).await;

    let database = Connection::open(&file).unwrap();
    let count = |rows: &str| {
        database
            .query_row(&format!("SELECT count(*) FROM ({rows})"), [], |row| {
                row.get::<_, i64>(0)
            })
            .unwrap()
    };
    let kept = "SELECT seq, at, tenant, deployment, actor, action, subject, detail, began, pack FROM audit";
    assert_eq!(count(&format!("SELECT * FROM old_audit EXCEPT {kept}")), 0);
    assert_eq!(
        count(
            "SELECT * FROM old_usage EXCEPT SELECT tenant, start, deployment, writer, calls, stored_bytes FROM usage"
        ),
        0
    );
    assert_eq!(
        count(
            "SELECT 1 FROM audit WHERE tenant = 'acme' AND action = 'call.tool' AND total IS NOT NULL"
        ),
        1
    );
}

#[tokio::test]
async fn a_tenant_whose_storage_is_full_still_has_its_deployments_after_the_upgrade() {
    let release = Release(Release::home().join("0.1.0"));
    let serve = configured(&release, with_data_folder(&release));
    let lowered = "[tenants.acme]\nquota.storage = \"4MiB\"\n";
    serve.home.write(
        "etc/vivarium.toml",
        release
            .read("vivarium.toml")
            .replacen("[tenants.acme]\n", lowered, 1),
    );
    let ballast = "INSERT INTO kept (scope, name, value)
                   SELECT min(id), 'ballast', zeroblob(8000000) FROM scopes WHERE tenant = 'acme'";
    Connection::open(serve.data().join("store.sqlite"))
        .unwrap()
        .execute(ballast, [])
        .unwrap();

    let host = serve.start().await;
    for place in ["acme/declared", "acme/diary"] {
        host.client(place, &host.admin_token)
            .await
            .call("get", json!({"key": "any"}))
            .await
            .text();
    }
}

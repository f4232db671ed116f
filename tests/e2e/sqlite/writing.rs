use std::{fs, os::unix::fs::PermissionsExt as _};

use rusqlite::Connection;
use serde_json::json;

use super::{assert_refused, contents, data, modify, number, query, reading, shop, writing};

#[tokio::test]
async fn writing_needs_the_feature_set_and_a_writable_folder() {
    let (folder, _) = shop();
    let before = contents(&folder);
    assert!(
        modify(
            &mut *reading(&folder).stdio().await,
            "DELETE FROM customers"
        )
        .await
        .failed()
    );
    let host = writing(&folder).listen().await;
    let mut agent = host.agent(&[]).await;
    assert!(modify(&mut agent, "DELETE FROM customers").await.failed());
    assert!(contents(&folder) == before);

    agent.enable(&["sqlite.write"]).await;
    assert_eq!(
        data(&modify(&mut agent, "DELETE FROM customers").await),
        json!({"changes": 2})
    );
}

#[tokio::test]
async fn statements_take_effect_together_or_not_at_all() {
    let (folder, _) = shop();
    fs::set_permissions(folder.join("shop.db"), fs::Permissions::from_mode(0o640)).unwrap();
    let before = contents(&folder);
    let mut host = writing(&folder).stdio().await;
    for (sql, expected) in [
        ("INSERT INTO customers (name) VALUES ('Åsa')", "UNIQUE"),
        ("BEGIN", "COMMIT"),
        ("SAVEPOINT a", "COMMIT"),
        ("COMMIT", "no transaction"),
        (
            "BEGIN; DELETE FROM customers; COMMIT; VACUUM; SELECT mistake",
            "no such column",
        ),
        ("ATTACH '/root/other.db' AS other", "another file"),
        ("VACUUM INTO '/root/copy.db'", "another file"),
        ("PRAGMA Journal_Mode = WAL", "journal_mode"),
    ] {
        assert_refused(
            modify(
                &mut host,
                &format!("UPDATE customers SET balance = 0; {sql}"),
            )
            .await,
            expected,
        );
        assert!(contents(&folder) == before, "{sql}");
    }

    host.request(
        "resources/subscribe",
        json!({"uri": "sqlite://schema/shop.db"}),
    )
    .await
    .result();
    let sql =
        "CREATE TABLE orders (item); INSERT INTO orders VALUES (?); INSERT INTO orders VALUES (?) RETURNING rowid;
        VACUUM";
    let changed = data(
        &host
            .call(
                "modify_database",
                json!({"sql": sql, "params": ["tea", "rye"]}),
            )
            .await,
    );
    assert_eq!(
        (&changed["changes"], &changed["rows"]),
        (&json!(2), &json!([[2]]))
    );
    host.next("notifications/resources/updated").await;
    let native = Connection::open(folder.join("shop.db")).unwrap();
    let text = |sql| {
        native
            .query_row(sql, [], |row| row.get::<_, String>(0))
            .unwrap()
    };
    assert_eq!(
        [
            text("SELECT group_concat(item) FROM orders"),
            text("PRAGMA integrity_check")
        ],
        ["tea,rye", "ok"]
    );
    assert_eq!(
        fs::metadata(folder.join("shop.db"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );

    let mut new = json!({"sql": "CREATE TABLE a (b)", "database": "new.db"});
    assert_refused(
        host.call("modify_database", new.clone()).await,
        "no database",
    );
    new["create"] = json!(true);
    let mistaken = json!({"sql": "CREATE TABLE a (b); INSERT INTO c VALUES (1)", "database": "bad.db", "create": true});
    assert_refused(
        host.call("modify_database", mistaken).await,
        "no such table",
    );
    data(&host.call("modify_database", new).await);
    let names: Vec<_> = contents(&folder).into_iter().map(|file| file.0).collect();
    assert_eq!(names, [folder.join("new.db"), folder.join("shop.db")]);
}

#[tokio::test]
async fn transactions_and_pragmas_in_the_statements_keep_their_meaning() {
    let (folder, native) = shop();
    native
        .execute_batch("CREATE TABLE orders (customer REFERENCES customers ON DELETE CASCADE)")
        .unwrap();
    let mut host = writing(&folder).stdio().await;
    let orders = "PRAGMA synchronous = OFF; BEGIN; INSERT INTO orders VALUES (1); END;
        BEGIN IMMEDIATE; INSERT INTO orders VALUES (1); ROLLBACK;
        SAVEPOINT a; INSERT INTO orders VALUES (1); SAVEPOINT b; ROLLBACK TO A; INSERT INTO orders VALUES (2); RELEASE a";
    data(&modify(&mut host, orders).await);
    assert_eq!(number(&native, "SELECT sum(customer) FROM orders"), 3);

    // SQLite's own recipe for altering a table. With foreign keys on, the DROP would delete every
    // order.
    let alteration = "UPDATE customers SET balance = 0; PRAGMA foreign_keys = OFF; BEGIN;
        CREATE TABLE next (id INTEGER PRIMARY KEY, name); INSERT INTO next SELECT id, name FROM customers;
        DROP TABLE customers; ALTER TABLE next RENAME TO customers; COMMIT;
        PRAGMA foreign_keys = ON; DELETE FROM customers WHERE id = 1";
    data(&modify(&mut host, alteration).await);
    assert_eq!(number(&native, "SELECT sum(customer) FROM orders"), 2);

    data(&modify(&mut host, "PRAGMA page_size = 1024; /* shrink */ vacuum").await);
    assert_eq!(
        number(
            &Connection::open(folder.join("shop.db")).unwrap(),
            "PRAGMA page_size"
        ),
        1024
    );
}

#[tokio::test]
async fn write_that_the_host_stops_leaves_the_database_as_it_was() {
    let (folder, _) = shop();
    let before = fs::read(folder.join("shop.db")).unwrap();
    let mut host = writing(&folder)
        .flags(&["--limit", "cpu-time=1s"])
        .stdio()
        .await;
    let endless = "DELETE FROM customers; WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n";
    assert_refused(modify(&mut host, endless).await, "cpu-time");
    assert!(fs::read(folder.join("shop.db")).unwrap() == before);

    data(&modify(&mut host, "DELETE FROM customers WHERE id = 1").await);
    assert_eq!(
        data(&query(&mut host, "SELECT id FROM customers").await)["rows"],
        json!([[2]])
    );
    assert_eq!(contents(&folder).len(), 1);
}

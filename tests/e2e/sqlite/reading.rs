use rusqlite::Connection;
use serde_json::json;

use super::{assert_refused, contents, data, query, reading, shop, writing};
use crate::harness::{Host, Reply, get};

async fn download(host: &Host, reply: &Reply) -> String {
    get(
        reply.reference()["uri"].as_str().unwrap(),
        Some(&host.token),
    )
    .await
    .text()
    .await
    .unwrap()
}

#[tokio::test]
async fn values_and_parameters_keep_their_types_and_mistakes_are_named() {
    let (folder, _) = shop();
    let mut host = reading(&folder).stdio().await;
    let all = data(&query(&mut host, "SELECT * FROM customers; -- all").await);
    assert_eq!(all["columns"], json!(["id", "name", "balance", "photo"]));
    assert_eq!(
        all["rows"],
        json!([[1, "Åsa", -2.5, {"hex": "00ff"}], [2, "O'Neil", 10.0, null]])
    );

    let mut run = async |sql: &str, params| {
        host.call("execute_sql", json!({"sql": sql, "params": params}))
            .await
    };
    let values = json!([i64::MIN, 0.5, "'; DROP TABLE customers; --\u{0}", null, {"hex": "ab"}]);
    assert_eq!(
        data(&run("SELECT ?, ?, ?, ?, ?", values.clone()).await)["rows"][0],
        values
    );
    let named = run(
        "SELECT id, @yes FROM customers WHERE name = :name",
        json!({"name": "O'Neil", "@yes": true}),
    )
    .await;
    assert_eq!(data(&named)["rows"], json!([[2, 1]]));

    for (sql, params, expected) in [
        ("SELECT ?, ?", json!([1]), "no value for placeholder 2"),
        ("SELECT :a", json!({"b": 1}), "`:a`"),
        ("SELECT ?", json!([1, 2]), "has 2 values"),
        ("SELECT ?", json!([u64::MAX]), "too large"),
        ("SELECT 1; SELECT 2", json!([]), "more than one statement"),
        (" -- nothing", json!([]), "no statement"),
        ("SELECT 1 \0 WHERE 0", json!([]), "NUL"),
        (
            "SELECT nmae FROM customers",
            json!([]),
            "no such column: nmae",
        ),
    ] {
        assert_refused(run(sql, params).await, expected);
    }

    folder.write("notes.db", "Not a database, although it is named like one.");
    assert_refused(
        query(&mut host, "SELECT 1").await,
        r#"["notes.db", "shop.db"]"#,
    );
    for (database, expected) in [
        ("notes.db", "not a SQLite database"),
        ("typo.db", "no database"),
        ("../shop.db", "outside the folder"),
    ] {
        let arguments = json!({"sql": "SELECT * FROM customers", "database": database});
        assert_refused(host.call("execute_sql", arguments).await, expected);
    }
}

#[tokio::test]
async fn query_changes_no_file_even_in_a_writable_folder() {
    let (folder, _) = shop();
    let before = contents(&folder);
    let mut host = writing(&folder).stdio().await;
    for sql in [
        "DELETE FROM customers",
        "WITH a AS (SELECT 1) UPDATE customers SET balance = 0 RETURNING *",
        "PRAGMA user_version = 7",
        "PRAGMA journal_mode = WAL",
        "VACUUM INTO '/root/copy.db'",
        "ATTACH '/root/other.db' AS other",
        "ATTACH '/root/' || 'other.db' AS other",
    ] {
        query(&mut host, sql).await.tool_error();
    }
    assert_refused(
        query(&mut host, "DROP TABLE customers").await,
        "modify_database",
    );
    assert!(contents(&folder) == before);
}

#[tokio::test]
async fn csv_holds_every_row_and_no_formula() {
    let (folder, _) = shop();
    let host = reading(&folder)
        .flags(&["--limit", "memory=16MiB", "--limit", "cpu-time=1m"])
        .listen()
        .await;
    let mut agent = host.agent(&[]).await;

    let sql = r#"SELECT column1 AS "=1+1" FROM (VALUES ('=A1'), ('+A1'), ('-A1'), ('@A1'), ('  =A1'), (char(9) || 'a'),
        ('＝A1'), ('-1+1'), ('-inf'), (-5), (-2.5), ('-7.5'), ('a,"b"' || char(10) || 'c'), (NULL), (x'00ff'))"#;
    let small = agent
        .call("execute_sql", json!({"sql": sql, "csv": true}))
        .await;
    let quoted = [
        "=1+1", "=A1", "+A1", "-A1", "@A1", "  =A1", "\ta", "＝A1", "-1+1", "-inf",
    ];
    let quoted = quoted.map(|text| format!("\"'{text}\"\r\n")).concat();
    let plain = "-5\r\n-2.5\r\n\"-7.5\"\r\n\"a,\"\"b\"\"\nc\"\r\n\"\"\r\nX'00ff'\r\n";
    assert_eq!(download(&host, &small).await, quoted + plain);

    // Larger than the plugin's memory.
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
        SELECT -i AS i, NULL AS gap, printf('%.1000c', 'x') AS text FROM n";
    let large = query(&mut agent, sql).await;
    assert_eq!(
        (
            &data(&large)["row_count"],
            data(&large)["rows"].as_array().unwrap().len()
        ),
        (&json!(20000), 10)
    );
    let rows: String = (1..=20000)
        .map(|i| format!("-{i},,\"{}\"\r\n", "x".repeat(1000)))
        .collect();
    assert!(download(&host, &large).await == format!("\"i\",\"gap\",\"text\"\r\n{rows}"));
}

#[tokio::test]
async fn schemas_are_resources_and_search_covers_every_table() {
    const NAME: &str = "old ?#%/Löner.SQLITE";
    let (folder, _) = shop();
    let native = Connection::open(folder.write(NAME, "")).unwrap();
    let tables = "CREATE TABLE \"a \"\"b\"(text);\nCREATE VIRTUAL TABLE notes USING fts5(body);\n";
    native.execute_batch(tables).unwrap();
    native
        .execute(
            "INSERT INTO \"a \"\"b\" VALUES ('ÅSA 100%'), ('other'), (?)",
            ["x".repeat(5000) + "åsa"],
        )
        .unwrap();
    native
        .execute("INSERT INTO notes VALUES ('Call Åsa')", [])
        .unwrap();
    let mut host = reading(&folder).stdio().await;

    assert_eq!(
        host.call("list_databases", json!({})).await.text(),
        format!("{NAME:?}\n\"shop.db\"")
    );
    let listed = host.request("resources/list", json!({})).await;
    let schema = host
        .request(
            "resources/read",
            json!({"uri": listed.result()["resources"][0]["uri"]}),
        )
        .await;
    assert_eq!(schema.result()["contents"][0]["text"], tables);

    let mut search = async |query: &str, limit: u32| {
        data(
            &host
                .call(
                    "search_database",
                    json!({"query": query, "database": NAME, "limit": limit}),
                )
                .await,
        )
    };
    let found = json!([
        {"table": "a \"b", "columns": ["text"], "row": {"text": "ÅSA 100%"}},
        {"table": "a \"b", "columns": ["text"], "row": {"text": format!("…{}åsa", "x".repeat(197))}},
        {"table": "notes", "columns": ["body"], "row": {"body": "Call Åsa"}},
    ]);
    assert_eq!(
        search("åsa", 3).await,
        json!({"complete": true, "matches": found, "notes": []})
    );
    assert_eq!(search("åsa", 2).await["complete"], false);
    assert_eq!(search("%", 3).await["matches"], json!([found[0]]));
}

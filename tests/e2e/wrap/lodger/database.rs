//! A SQLite database in the home, which two windows use.

use serde_json::{Value, json};

use super::{ask, lodger};
use crate::{harness::Agent, network::peer::assert_has};

async fn sql(agent: &mut Agent, sql: &str) -> Value {
    ask(agent, "sql", json!({"sql": sql})).await
}

#[tokio::test]
async fn two_windows_that_write_at_once_lose_no_row() {
    let run = lodger();
    let (mut first, mut second) = (run.stdio().await, run.stdio().await);
    sql(&mut first, "CREATE TABLE rows (n)").await;
    let insert = async |agent: &mut Agent| {
        for _ in 0..10 {
            sql(agent, "INSERT INTO rows VALUES (1)").await;
        }
    };
    tokio::join!(insert(&mut first), insert(&mut second));
    let counted = sql(&mut first, "SELECT count(*) AS n FROM rows").await;
    assert_eq!(counted, json!([{"n": 20}]));
}

#[tokio::test]
async fn an_open_transaction_keeps_another_window_out_until_its_host_has_gone() {
    let run = lodger();
    let (mut first, mut second) = (run.stdio().await, run.stdio().await);
    for statement in [
        "CREATE TABLE rows AS SELECT 'kept' AS n",
        "BEGIN",
        "INSERT INTO rows VALUES ('undone')",
    ] {
        sql(&mut first, statement).await;
    }
    let insert = json!({"sql": "INSERT INTO rows VALUES ('refused')"});
    let refused = second.call("sql", insert).await;
    assert_has(&refused.tool_error(), &["database is locked"]);
    first.close().await;
    let rows = sql(&mut second, "SELECT n FROM rows").await;
    assert_eq!(rows, json!([{"n": "kept"}]));
}

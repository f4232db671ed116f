//! What a tenant can make the host write is counted by `storage`, or bounded beside it.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Map, Value, json};

use super::{COUNTER, acme, entries};
use crate::harness::{Serve, Served, eventually};

const MIB: u64 = 1 << 20;

/// What the database holds, once its host has stopped. A write adds its entries before it removes
/// the oldest, so the file also has free pages, as many as the host wrote in its busiest second.
async fn database_bytes(served: Served) -> u64 {
    let serve = served.stop(Signal::TERM).await;
    let database = rusqlite::Connection::open(serve.data().join("store.sqlite")).unwrap();
    let sql = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    database
        .query_row(sql, [], |row| row.get::<_, i64>(0))
        .unwrap()
        .unsigned_abs()
}

async fn set_policy(served: &Served, token: &str, place: &str, policy: Value) -> (u16, Value) {
    served
        .ask(
            token,
            Method::PUT,
            &Served::path(place),
            json!({"policy": policy}),
        )
        .await
}

#[tokio::test]
async fn an_entry_does_not_grow_with_the_number_of_arguments() {
    let (served, boss) = acme(Serve::fresh().start().await, "2MiB").await;
    assert_eq!(
        set_policy(&served, &boss, COUNTER, json!({"args": vec!["a"; 50_000]}))
            .await
            .0,
        200
    );
    let detail = entries(&served, "action=deployment.update").await[0]["detail"].to_string();
    assert!(
        detail.len() < 1000 && detail.contains("49984 more"),
        "{detail:.200}"
    );
}

/// Returns the host, after a flood of changes whose entries have about 100 KB each.
async fn changes_are_refused_and_none_makes_way(serve: Serve) -> Served {
    let (served, boss) = acme(serve.start().await, "2MiB").await;
    served.deploy_open("acme/bird", "parrot", json!({})).await;
    let change = async |token: &str, round: usize| {
        let env: Map<_, _> = (0..1500)
            .map(|number| (format!("v{number:056}"), round.to_string().into()))
            .collect();
        set_policy(&served, token, "acme/bird", json!({"env": env})).await
    };
    let mut accepted = 0;
    let refusal = loop {
        match change(&boss, accepted).await {
            (200, _) => accepted += 1,
            (_, refusal) => break refusal.to_string(),
        }
        assert!(accepted < 30, "nothing bounds the record of changes");
    };
    assert!(
        accepted > 10 && refusal.contains("audit log has no room"),
        "{accepted}: {refusal}"
    );
    // The tenant's admin has not used up the operator's part.
    assert_eq!(change(&served.admin_token, accepted).await.0, 200);
    served
        .api(Method::DELETE, "tenants/acme/tokens/boss", Value::Null)
        .await;
    assert_eq!(
        entries(&served, "action=deployment.update").await.len(),
        accepted + 1
    );
    for action in ["tenant.create", "token.create", "token.revoke"] {
        assert_eq!(
            entries(&served, &format!("action={action}")).await.len(),
            1,
            "{action}"
        );
    }
    // A new tenant of that name starts with an empty record.
    served
        .api(Method::DELETE, "tenants/acme", Value::Null)
        .await;
    let (served, boss) = acme(served, "2MiB").await;
    assert_eq!(
        set_policy(&served, &boss, COUNTER, json!({"args": ["a"]}))
            .await
            .0,
        200
    );
    served
}

#[tokio::test]
async fn a_flood_of_changes_is_refused_and_pushes_out_no_entry() {
    let served = changes_are_refused_and_none_makes_way(Serve::fresh()).await;
    assert!(database_bytes(served).await < 3 * MIB);
}

#[tokio::test]
async fn a_flood_of_calls_pushes_out_only_calls_and_the_log_says_so() {
    let (served, boss) = acme(Serve::fresh().start().await, "2MiB").await;
    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"quota": {"storage": "2MiB", "request-rate": "1000000"}}),
        )
        .await;
    let mut agent = served.client(COUNTER, &boss).await;
    agent.call("read", json!({})).await.text();
    // Names that never repeat cannot be packed.
    for round in 0..100 {
        let mut calls = Vec::new();
        for number in 0..200 {
            calls.push(
                agent
                    .start_call(&format!("{round:064}{number:064}"), json!({}))
                    .await,
            );
        }
        for call in calls {
            agent.reply(call).await;
        }
    }
    let marks = entries(&served, "action=audit.trimmed&deployment=counter").await;
    assert_eq!(marks.len(), 1);
    let until = format!(
        "action=call.tool&until={}",
        marks[0]["at"].as_str().unwrap()
    );
    assert!(
        entries(&served, &until)
            .await
            .iter()
            .all(|call| call["subject"] != "read")
    );
    assert_eq!(
        entries(&served, "action=call.tool").await[0]["subject"],
        format!("{:064}{:064}", 99, 199)
    );
    for action in ["tenant.create", "deployment.create", "token.create"] {
        assert_eq!(
            entries(&served, &format!("action={action}")).await.len(),
            1,
            "{action}"
        );
    }
    assert!(database_bytes(served).await < 3 * MIB);
}

#[tokio::test]
async fn policies_count_towards_storage() {
    let (served, boss) = acme(Serve::fresh().start().await, "2MiB").await;
    let digest = served.get(&Served::path(COUNTER)).await["digest"].clone();
    let deploy = json!({"plugin": digest, "policy": {"args": ["a".repeat(250_000)]}});
    let mut made = 0;
    let (status, refusal) = loop {
        match served
            .ask(
                &boss,
                Method::PUT,
                &Served::path(&format!("acme/d{made}")),
                deploy.clone(),
            )
            .await
        {
            (200, _) => made += 1,
            refused => break refused,
        }
        assert!(made <= 12, "nothing bounds the records");
    };
    assert!(
        status == 429 && refusal.to_string().contains("quota storage"),
        "{status} {refusal}"
    );
    assert!(
        served
            .ask(&boss, Method::DELETE, &Served::path("acme/d0"), Value::Null)
            .await
            .0
            < 300
    );
    eventually("room", async || {
        served
            .ask(
                &boss,
                Method::PUT,
                &Served::path("acme/again"),
                deploy.clone(),
            )
            .await
            .0
            == 200
    })
    .await;
}

#[tokio::test]
async fn delivered_events_make_way_when_storage_has_no_room_for_them() {
    let (served, boss) = acme(Serve::fresh().start().await, "2MiB").await;
    let mut agent = served.agent(COUNTER, &boss, &["counter.events"]).await;
    for _ in 0..60 {
        agent
            .call("announce", json!({"text": "e".repeat(100_000)}))
            .await
            .text();
        agent.accept_push().await;
    }
    assert!(database_bytes(served).await < 3 * MIB);
}

mod postgres {
    #[tokio::test]
    async fn a_flood_of_changes_is_refused_and_pushes_out_no_entry() {
        let database = vivarium_backends::Postgres::shared().database();
        super::changes_are_refused_and_none_makes_way(super::super::on_postgres(&database)).await;
    }
}

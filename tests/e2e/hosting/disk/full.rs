//! On a disk with no byte left, the operator is told, and can revoke and delete.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{COUNTER, acme, entries};
use crate::harness::{Agent, Serve, Served, SmallDisk, eventually, get};

async fn readiness(served: &Served, query: &str) -> (u16, String) {
    let answer = get(&format!("{}/readyz{query}", served.url), None).await;
    (answer.status().as_u16(), answer.text().await.unwrap())
}

async fn put(agent: &mut Agent, key: impl ToString, bytes: usize) -> bool {
    // Text that repeats would be compressed by PostgreSQL.
    let value: String = (0..bytes / 16)
        .map(|number| format!("{:016x}", scramble(number as u64)))
        .collect();
    !agent
        .call("put", json!({"key": key.to_string(), "value": value}))
        .await
        .failed()
}

fn scramble(number: u64) -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), number)
}

/// Stores values, smaller and smaller, until the host has no room even for a small one.
async fn fill(agent: &mut Agent) {
    let mut keys = 0..5000;
    for bytes in [400_000, 20_000, 1000] {
        while put(agent, keys.next().expect("the disk never filled"), bytes).await {}
    }
}

async fn quiet_neighbour(served: &Served) -> Agent {
    served.tenant("quiet", json!({})).await;
    served.deploy("quiet/counter", "counter", json!({})).await;
    let mut quiet = served.client("quiet/counter", &served.admin_token).await;
    assert_eq!(quiet.call("increment", json!({})).await.text(), "1");
    quiet
}

async fn assert_full_and_revoke(served: &Served, boss: &str) {
    assert_eq!(
        readiness(served, "").await,
        (503, "the disk is full\n".into())
    );
    assert_eq!(readiness(served, "?exclude=disk").await.0, 200);
    served
        .api(Method::DELETE, "tenants/acme/tokens/boss", Value::Null)
        .await;
    assert_eq!(served.dial(COUNTER, boss).await.err(), Some(401));
    assert_eq!(entries(served, "action=token.revoke").await.len(), 1);
}

#[tokio::test]
async fn deleting_the_tenant_that_filled_the_disk_frees_it() {
    let serve = Serve::fresh();
    let disk = SmallDisk::at(&serve.data(), 24).await;
    let (served, boss) = acme(serve.start_as(disk.around(&serve.command())).await, "1GiB").await;
    let mut quiet = quiet_neighbour(&served).await;
    assert_eq!(readiness(&served, "").await.0, 200);
    fill(&mut served.client(COUNTER, &boss).await).await;

    assert_full_and_revoke(&served, &boss).await;
    served
        .api(Method::DELETE, "tenants/acme", Value::Null)
        .await;
    eventually("readiness", async || readiness(&served, "").await.0 == 200).await;
    assert!(put(&mut quiet, "large", 400_000).await);
    assert_eq!(quiet.call("increment", json!({})).await.text(), "2");
}

#[tokio::test]
async fn a_host_starts_revokes_and_deletes_on_a_disk_that_another_program_keeps_full() {
    let serve = Serve::fresh();
    let disk = SmallDisk::at(&serve.data(), 40).await;
    let (served, boss) = acme(serve.start_as(disk.around(&serve.command())).await, "1GiB").await;
    served.deploy("acme/second", "counter", json!({})).await;
    for place in [COUNTER, "acme/second"] {
        assert!(put(&mut served.client(place, &boss).await, "key", 400_000).await);
    }
    served.stop(Signal::TERM).await;
    disk.fill();

    let served = serve.start_as(disk.around(&serve.command())).await;
    disk.fill();
    assert_full_and_revoke(&served, &boss).await;
    for path in [&*Served::path("acme/second"), "tenants/acme"] {
        disk.fill();
        served.api(Method::DELETE, path, Value::Null).await;
    }
    assert_eq!(served.get("tenants").await, json!([]));

    disk.relieve();
    eventually("readiness", async || readiness(&served, "").await.0 == 200).await;
    quiet_neighbour(&served).await;
}

mod postgres {
    use vivarium_backends::Postgres;

    use super::*;

    #[tokio::test]
    async fn revoking_and_deleting_work_when_the_tables_have_no_room() {
        // A server of its own, since the disk goes before it does.
        let (disk, postgres) = (SmallDisk::for_postgres(32).await, Postgres::start());
        let other = postgres.database();
        postgres.psql(
            &other,
            &format!(
                "CREATE TABLESPACE small LOCATION '{}'",
                disk.path().display()
            ),
        );
        postgres.psql(&other, "CREATE DATABASE cramped TABLESPACE small");
        let database = format!("{}/cramped", other.rsplit_once('/').unwrap().0);
        let (served, boss) = acme(super::super::on_postgres(&database).start().await, "1GiB").await;
        let mut quiet = quiet_neighbour(&served).await;
        disk.fill();
        fill(&mut served.client(COUNTER, &boss).await).await;

        assert_full_and_revoke(&served, &boss).await;
        disk.fill();
        served
            .api(Method::DELETE, "tenants/acme", Value::Null)
            .await;
        disk.relieve();
        eventually("readiness", async || readiness(&served, "").await.0 == 200).await;
        assert_eq!(quiet.call("increment", json!({})).await.text(), "2");
    }
}

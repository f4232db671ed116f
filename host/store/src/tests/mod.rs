//! The store against real SQLite files. [`postgres`] runs the same modules against real PostgreSQL
//! and S3 servers.

mod audit;
mod blobs;
mod folder;
mod home;
mod idleness;
mod jobs;
mod leases;
mod model;
mod outbox;
mod postgres;
mod retention;
mod setup;
mod stand_in;
mod transactions;
mod usage;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::*;

const DAY: Millis = 24 * 60 * 60 * 1000;
const DEADLINE: Duration = Duration::from_secs(60);
const ROOMY: Quotas = Quotas {
    store_bytes: u64::MAX,
    outbox_events: u64::MAX,
    outbox_bytes: u64::MAX,
    blob_bytes: u64::MAX,
    jobs: u64::MAX,
};

type Setup = setup::Setup<false>;

async fn until(condition: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn set(scope: &Scope, key: &str, value: &[u8]) -> Result<()> {
    let mut transaction = scope.begin();
    transaction.set("", key, value.to_vec())?;
    transaction.commit().await
}

async fn delete(scope: &Scope, key: &str) -> Result<()> {
    let mut transaction = scope.begin();
    transaction.delete("", key)?;
    transaction.commit().await
}

async fn get(scope: &Scope, key: &str) -> Option<Vec<u8>> {
    scope.begin().get("", key).await.unwrap()
}

async fn increment(scope: &Scope) {
    loop {
        let mut transaction = scope.begin();
        let count = transaction
            .get("", "count")
            .await
            .unwrap()
            .map_or(0, |v| u32::from_le_bytes(v.try_into().unwrap()));
        transaction
            .set("", "count", (count + 1).to_le_bytes().into())
            .unwrap();
        match transaction.commit().await {
            Err(Error::Conflict) => {}
            result => return result.unwrap(),
        }
    }
}

fn agent(name: &str) -> SubscriberId {
    SubscriberId {
        identity: "local".into(),
        name: name.into(),
    }
}

fn event(body: &str) -> NewEvent {
    NewEvent {
        kind: EventKind::Push,
        feature_set: "news".into(),
        to: None,
        body: body.into(),
        blobs: Vec::new(),
    }
}

async fn push(scope: &Scope, count: usize, body: &str) -> Result<()> {
    let mut transaction = scope.begin();
    for _ in 0..count {
        transaction.push(event(body)).await?;
    }
    transaction.commit().await
}

fn timer(name: &str, due: Due) -> NewJob {
    let (kind, name, feature_set) = (JobKind::Timer, name.into(), String::new());
    NewJob {
        kind,
        name,
        feature_set,
        owner: None,
        body: b"body".into(),
        due,
        keep_if_same: false,
    }
}

#[track_caller]
fn assert_limit(result: Result<impl Debug>, name: &str) {
    assert!(
        matches!(&result, Err(Error::Limit(text)) if text.starts_with(&format!("{name}:"))),
        "{result:?}"
    );
}

fn options() -> BlobOptions {
    let (name, mime_type) = (Some("a.bin".into()), "application/octet-stream".into());
    BlobOptions {
        name,
        mime_type,
        keep: Duration::from_secs(600),
    }
}

async fn add(transaction: &mut Transaction, bytes: &[u8]) -> Result<BlobInfo> {
    let mut writer = transaction.create_blob(options()).await?;
    for part in bytes.chunks(300_001) {
        writer.write(part).await?;
    }
    transaction.finish_blob(writer).await
}

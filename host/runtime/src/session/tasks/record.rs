//! A task's durable record. The host that runs it holds a lease; any host may read or answer it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vivarium_protocol::{
    RpcError,
    json::{self, Object},
    object, timestamp,
};
use vivarium_store::{ChangeTopic, Error, Millis, Result, Scope, random_id};

const BUCKET: &str = "vivarium/tasks";
const TTL_MS: Millis = 24 * 3600 * 1000;
const POLL_INTERVAL_MS: u32 = 500;
const SWEEP: usize = 8;
const ATTEMPTS: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub id: String,
    /// The identity that may use it.
    pub owner: String,
    created: Millis,
    updated: Millis,
    pub status: Status,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Status {
    Working,
    /// The call has questions. It is back at work, in effect, once none is open.
    Asking {
        open: Object,
        answers: BTreeMap<String, Object>,
    },
    /// An agent has asked for it to stop, and its host has yet to say how it ended.
    Cancelling,
    Completed(Value),
    Failed(RpcError),
    Cancelled,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Completed(_) | Self::Failed(_) | Self::Cancelled)
    }
}

impl Record {
    /// Ids begin with the time, so the records that have expired come first.
    pub fn new_id(scope: &Scope) -> String {
        format!("{:012x}{}", scope.now(), random_id())
    }

    pub fn lease(id: &str) -> String {
        format!("task/{id}")
    }

    pub async fn create(scope: &Scope, id: &str, owner: &str) -> Result<Self> {
        // Losing this to another host that is doing the same costs nothing.
        let _ = sweep(scope).await;
        let record = Self {
            id: id.into(),
            owner: owner.into(),
            created: scope.now(),
            updated: scope.now(),
            status: Status::Working,
        };
        let mut transaction = scope.begin();
        transaction.set(BUCKET, id, json::to_string(&record).into())?;
        transaction.commit().await.map(|()| record)
    }

    pub async fn read(scope: &Scope, id: &str) -> Result<Option<Self>> {
        Self::change(scope, id, |_| {}).await
    }

    /// Changes the status of a task that has not ended. Returns the record as it then is.
    pub async fn change(
        scope: &Scope,
        id: &str,
        change: impl Fn(&mut Status),
    ) -> Result<Option<Self>> {
        for _ in 0..ATTEMPTS {
            let mut transaction = scope.begin();
            let stored = transaction
                .get(BUCKET, id)
                .await?
                .and_then(|stored| serde_json::from_slice::<Self>(&stored).ok());
            let Some(mut record) = stored.filter(|record| record.created + TTL_MS > scope.now())
            else {
                return Ok(None);
            };
            if record.status.has_ended() {
                return Ok(Some(record));
            }
            let before = record.status.clone();
            change(&mut record.status);
            if record.status != before {
                record.updated = scope.now();
                transaction.set(BUCKET, id, json::to_string(&record).into())?;
                transaction.announce(ChangeTopic::Tasks);
            }
            match transaction.commit().await {
                Err(Error::Conflict) => {}
                committed => return committed.map(|()| Some(record)),
            }
        }
        Err(Error::Conflict)
    }

    /// The extension's `DetailedTask`.
    pub fn show(self) -> Object {
        let mut task = match self.status {
            Status::Asking { open, .. } if !open.is_empty() => {
                object! { "status": "input_required", "inputRequests": open }
            }
            Status::Working | Status::Asking { .. } | Status::Cancelling => {
                object! { "status": "working" }
            }
            Status::Completed(result) => object! { "status": "completed", "result": result },
            Status::Failed(error) => {
                object! { "status": "failed", "statusMessage": error.message, "error": error }
            }
            Status::Cancelled => object! { "status": "cancelled" },
        };
        task.extend(object! {
            "taskId": self.id,
            "createdAt": timestamp(self.created),
            "lastUpdatedAt": timestamp(self.updated),
            "ttlMs": TTL_MS,
            "pollIntervalMs": POLL_INTERVAL_MS,
        });
        task
    }
}

async fn sweep(scope: &Scope) -> Result<()> {
    let cutoff = format!("{:012x}", scope.now() - TTL_MS);
    let oldest = scope.begin().scan(BUCKET, "", None, SWEEP).await?;
    let mut transaction = scope.begin();
    for (id, _) in oldest.iter().filter(|(id, _)| *id < cutoff) {
        transaction.delete(BUCKET, id)?;
    }
    transaction.commit().await
}

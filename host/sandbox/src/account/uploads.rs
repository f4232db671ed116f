//! The room for plugin files that are on their way into the host.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::Account;

/// How much of them the host holds at once.
const ROOM_MIB: u32 = 1024;
/// How long an upload may keep another tenant's waiting.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct UploadRoom {
    mebibytes: Semaphore,
    /// The number of tenants that wait for room.
    waiting: watch::Sender<usize>,
}

/// A tenant's turn to upload, with room for its file until this is dropped.
pub struct UploadTurn<'a> {
    /// None where the host has no tenants.
    place: Option<(&'a UploadRoom, [SemaphorePermit<'a>; 2])>,
}

#[derive(Debug, thiserror::Error)]
#[error("the plugin's file came too slowly while others were waiting to upload theirs: try again")]
pub struct SlowUpload;

impl UploadRoom {
    pub(super) fn new() -> Self {
        Self {
            mebibytes: Semaphore::new(ROOM_MIB as usize),
            waiting: watch::Sender::new(0),
        }
    }

    async fn take(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let mebibytes = bytes.div_ceil(1 << 20).min(ROOM_MIB.into()) as u32;
        if let Ok(permit) = self.mebibytes.try_acquire_many(mebibytes) {
            return Some(permit);
        }
        let _waiting = Waiting::begin(&self.waiting);
        self.mebibytes.acquire_many(mebibytes).await.ok()
    }
}

/// One in the count of those that wait, until it is dropped.
struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn begin(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl UploadTurn<'_> {
    /// Waits for the file to arrive. A slow one is given up once another tenant needs its room.
    pub async fn receive<T>(&self, arrival: impl Future<Output = T>) -> Result<T, SlowUpload> {
        let Some((room, _)) = &self.place else {
            return Ok(arrival.await);
        };
        let is_in_the_way = async {
            tokio::time::sleep(PATIENCE).await;
            let _ = room
                .waiting
                .subscribe()
                .wait_for(|waiting| *waiting > 0)
                .await;
        };
        tokio::select! {
            file = arrival => Ok(file),
            () = is_in_the_way => Err(SlowUpload),
        }
    }
}

impl Account {
    /// Waits for room to hold a plugin file of up to this size in memory. A tenant has at most one
    /// place in the host's queue, so tenants are served in turn.
    pub async fn turn_to_upload(&self, bytes: u64) -> UploadTurn<'_> {
        let place = async {
            let room = &self.commons.as_ref()?.uploads;
            Some((
                room,
                [
                    self.uploading.acquire().await.ok()?,
                    room.take(bytes).await?,
                ],
            ))
        };
        UploadTurn { place: place.await }
    }
}

//! The room for plugin files that are on their way into the host.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// The host holds this many mebibytes of such files at once.
const ROOM_MIB: u32 = 1024;
/// How long an upload may keep another tenant's waiting.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct UploadRoom {
    mebibytes: Semaphore,
    /// The number of tenants that wait for room.
    waiting: watch::Sender<usize>,
}

/// A tenant's turn to upload, with room for its file until this is dropped.
#[derive(Default)]
pub struct UploadTurn<'a> {
    /// This is `None` where the host has no tenants.
    reserved: Option<(&'a UploadRoom, [SemaphorePermit<'a>; 2])>,
}
#[derive(Debug, thiserror::Error)]
#[error("the plugin's file came too slowly while others were waiting to upload theirs: try again")]
pub struct SlowUpload;

impl UploadRoom {
    pub fn new() -> Self {
        Self {
            mebibytes: Semaphore::new(ROOM_MIB as usize),
            waiting: watch::Sender::new(0),
        }
    }

    /// Waits for the tenant's own earlier upload to end, and then for room.
    pub async fn turn<'a>(&'a self, tenant: &'a Semaphore, bytes: u64) -> UploadTurn<'a> {
        let own = tenant.acquire().await.ok();
        let room = self.take(bytes).await;
        UploadTurn {
            reserved: own.zip(room).map(|(own, room)| (self, [own, room])),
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

/// Counts a tenant among those that wait for room, until it is dropped.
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
        let Some((room, _)) = &self.reserved else {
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

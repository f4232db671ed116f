//! Telling a guest at its push that the outbox is full. Its commit checks again, exactly.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sql::Backlog;
use crate::{Error, Result, Scope};

/// Other hosts' events go unnoticed for this long, and then only while half of the outbox seems
/// free.
const FRESH: Duration = Duration::from_millis(100);

/// When the backlog was last read, and what it was, with this host's pushes since.
#[derive(Default)]
pub(crate) struct BacklogEstimate(Mutex<Option<(Instant, Backlog)>>);

impl Scope {
    /// Fails with `Limit` unless a transaction's events fit, which are `earlier` and `new`.
    pub(crate) async fn check_room(&self, earlier: Backlog, new: Backlog) -> Result<()> {
        let (BacklogEstimate(reading), quotas) = (&self.0.local.room, &self.0.quotas);
        if let Some((_, backlog)) = reading
            .lock()
            .as_mut()
            .filter(|(at, _)| at.elapsed() < FRESH)
        {
            *backlog = *backlog + new;
            let most = *backlog + earlier;
            if most.events <= quotas.outbox_events / 2 && most.bytes <= quotas.outbox_bytes / 2 {
                return Ok(());
            }
        }
        let (at, is_current) = (Instant::now(), self.is_current());
        let mut backlog = self.read(|db, scope| db.backlog(scope)).await?;
        // The settlements that are still queued may make room.
        if !is_current
            && matches!(
                (backlog + earlier + new).check(quotas),
                Err(Error::Limit(_))
            )
        {
            backlog = self.write(|batch, scope| batch.backlog(scope)).await?;
        }
        *reading.lock() = Some((at, backlog + new));
        (backlog + earlier + new).check(quotas)
    }
}

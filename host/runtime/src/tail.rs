//! Following a deployment's outbox without being a subscriber.

use vivarium_store::{Event, Result};

use crate::{Deployment, background::SLOW_POLL};

const PAGE: usize = 100;

impl Deployment {
    /// The number of the newest event, or 0.
    pub async fn last_event(&self) -> Result<u64> {
        Ok(self
            .scope
            .recent(1)
            .await?
            .last()
            .map_or(0, |event| event.seq))
    }

    /// The events that follow this number, or else the newest. It settles none.
    pub async fn events(&self, after: Option<u64>) -> Result<Vec<Event>> {
        match after {
            Some(seq) => self.scope.events_after(seq, PAGE).await,
            None => self.scope.recent(PAGE).await,
        }
    }

    /// Waits for events that follow this number, whoever they are addressed to. It settles none.
    pub async fn events_after(&self, seq: u64) -> Result<Vec<Event>> {
        let mut changes = self.scope.changes();
        loop {
            let events = self.scope.events_after(seq, PAGE).await?;
            if !events.is_empty() {
                return Ok(events);
            }
            tokio::time::timeout(SLOW_POLL, changes.changed())
                .await
                .ok();
        }
    }
}

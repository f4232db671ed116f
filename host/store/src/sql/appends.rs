//! Adding events to a scope's outbox. Commits that add nothing else, and follow one another in a
//! batch, share one reading of the outbox and one update of it.

use super::columns::{signed, split};
use super::events::{Backlog, KEPT_SETTLED, Outbox, TRIM_STEP};
use crate::database::Batch;
use crate::entries::Reads;
use crate::scope::ScopeId;
use crate::{Error, Fence, NewEvent, Quotas, Result};

/// Settled events are deleted each time that this many more events, or bytes, have been pushed.
const TRIM_EVENTS: i64 = 512;
const TRIM_BYTES: i64 = 256 << 10;

/// An outbox whose scope's row has yet to show the newest events.
pub(crate) struct OpenOutbox {
    scope: ScopeId,
    quotas: Quotas,
    /// The outbox as the scope's row has it.
    stored: Outbox,
    head: i64,
    pushed_bytes: i64,
    backlog: Backlog,
}

/// An open outbox, and a fence that held when it was opened. Any other write closes it first, so it
/// holds still.
pub(crate) struct Appending(OpenOutbox, Fence);

impl Batch {
    /// Commits events that refer to no blob. All that can refuse them comes before the first
    /// insert, so this needs no savepoint. Nor need it give way to a call that has its turn, since
    /// it changes nothing that one can read.
    pub fn commit_events(
        &self,
        scope: ScopeId,
        quotas: &Quotas,
        fence: &Fence,
        reads: &Reads,
        events: &[(String, NewEvent)],
    ) -> Result<()> {
        let continues = |Appending(open, held): &mut Appending| {
            (open.scope, &open.quotas, &*held) == (scope, quotas, fence)
        };
        let continued = self.appending.borrow_mut().take_if(continues);
        let start = |batch: &Batch| {
            let (subscribers_version,) = batch.row(
                "SELECT subscribers_version FROM scopes WHERE id = ?",
                [scope],
            )?;
            batch.check_fence(scope, fence, subscribers_version)?;
            Ok(Appending(batch.open_outbox(scope, quotas)?, fence.clone()))
        };
        let mut appending = continued.map_or_else(|| self.atomically(start), Ok)?;
        let verdict = self.irrevocably(|| {
            match self
                .recheck(scope, reads)
                .and_then(|()| appending.0.check_room(events))
            {
                refused @ Err(Error::Conflict | Error::Limit(_)) => Ok(refused),
                checked => checked
                    .and_then(|()| self.insert_events(&mut appending.0, events))
                    .map(Ok),
            }
        });
        self.appending.replace(Some(appending));
        verdict?
    }

    pub fn end_appending(&self) -> Result<()> {
        self.irrevocably(|| match self.appending.take() {
            Some(Appending(open, _)) => self.close_outbox(open),
            None => Ok(()),
        })
    }

    pub(super) fn append_events(
        &self,
        scope: ScopeId,
        quotas: &Quotas,
        events: &[(String, NewEvent)],
    ) -> Result<()> {
        let mut open = self.open_outbox(scope, quotas)?;
        open.check_room(events)?;
        self.insert_events(&mut open, events)?;
        self.close_outbox(open)
    }

    fn open_outbox(&self, scope: ScopeId, quotas: &Quotas) -> Result<OpenOutbox> {
        let stored = self.outbox(scope)?;
        let (head, pushed_bytes, backlog) = (
            stored.head,
            stored.pushed_bytes,
            self.backlog_of(scope, &stored)?,
        );
        Ok(OpenOutbox {
            scope,
            quotas: *quotas,
            stored,
            head,
            pushed_bytes,
            backlog,
        })
    }

    fn insert_events(&self, open: &mut OpenOutbox, events: &[(String, NewEvent)]) -> Result<()> {
        let (scope, now) = (open.scope, self.now());
        for (
            id,
            NewEvent {
                kind,
                feature_set,
                to,
                body,
                blobs,
            },
        ) in events
        {
            let ((identity, name), seq, pushed) = (split(to), open.head + 1, open.pushed_bytes);
            self.send(
                "INSERT INTO events (scope, seq, bytes_before, id, at, kind, feature_set, to_identity, to_name, has_blobs, body)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (scope, seq, pushed, id, now, kind, feature_set, identity, name, !blobs.is_empty(), body),
            )?;
            (open.head, open.pushed_bytes) = (seq, pushed + signed(body.len()));
            for blob in blobs {
                self.hold_blob(scope, blob, seq)?;
            }
        }
        if open.stored.holds_new_events {
            open.backlog = open.backlog + Backlog::of(events);
        }
        Ok(())
    }

    fn close_outbox(
        &self,
        OpenOutbox {
            scope,
            quotas,
            stored,
            head,
            pushed_bytes,
            ..
        }: OpenOutbox,
    ) -> Result<()> {
        if head == stored.head {
            return Ok(());
        }
        self.send(
            "UPDATE scopes SET head = ?, pushed_bytes = ? WHERE id = ?",
            (head, pushed_bytes, scope),
        )?;
        self.announce(scope, crate::ChangeTopic::Events);

        // What only passive and transient subscribers wait for gives way.
        let mut tail = stored.tail;
        if tail < stored.held || !stored.holds_new_events {
            let sql = "SELECT seq - 1 FROM events WHERE scope = ? AND seq > ? AND bytes_before >= ? ORDER BY seq LIMIT 1";
            let oldest = tail.max(head - signed(quotas.outbox_events));
            let (needed,) = self.row(
                sql,
                (scope, oldest, pushed_bytes - signed(quotas.outbox_bytes)),
            )?;
            if needed > tail {
                self.expire_through(scope, needed)?;
                tail = needed;
            }
        }
        // Settled events are outside the quota, so a fast producer must not wait for the sweep to
        // remove them.
        let step = |head, bytes| (head / TRIM_EVENTS, bytes / TRIM_BYTES);
        if step(head, pushed_bytes) != step(stored.head, stored.pushed_bytes) {
            self.delete_events(
                scope,
                tail - KEPT_SETTLED,
                TRIM_STEP.max(head - stored.head),
            )?;
        }
        Ok(())
    }
}

impl OpenOutbox {
    fn check_room(&self, events: &[(String, NewEvent)]) -> Result<()> {
        (self.backlog + Backlog::of(events)).check(&self.quotas)
    }
}

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::blobs::NewBlob;
use crate::database::{Batch, Lane};
use crate::entries::{Key, Reads};
use crate::jobs::{JobChange, Settlement};
use crate::sql::{BLOB_BYTES, JOB_BYTES};
use crate::staged_audit::Staging;
use crate::turns::TurnStatus;
use crate::{CallEntry, Error, Lease, NewEvent, Result, Scope};

/// The most that one transaction buffers, and the most that its record of reads may take.
pub(crate) const MAX_BUFFERED: usize = 16 << 20;
/// Charged for each write on top of its bytes, which also bounds how long one commit holds the
/// writer.
const WRITE_OVERHEAD: usize = 256;

/// What must still hold for a commit to write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    pub lease: Option<Lease>,
    pub subscribers_version: Option<u64>,
}

/// A call's reads and buffered writes. No database transaction stays open between its methods, and
/// dropping it discards the writes.
pub struct Transaction {
    pub(crate) scope: Scope,
    pub(crate) reads: Reads,
    pub(crate) writes: Writes,
    fence: Fence,
    pub(crate) standing: TurnStatus,
    /// The entry of the call that it belongs to, with the call's outcome once its next commit is
    /// the last.
    audit: Option<(Arc<CallEntry>, Option<&'static str>)>,
}

#[derive(Default)]
pub(crate) struct Writes {
    /// The new value of each key, or `None` to delete it.
    pub entries: BTreeMap<Key, Option<Vec<u8>>>,
    /// The buckets whose entries have been through a checkpoint.
    pub logged: BTreeSet<String>,
    pub events: Vec<(String, NewEvent)>,
    pub event_bytes: u64,
    pub settled: Vec<Settlement>,
    pub jobs: Vec<JobChange>,
    pub blobs: BTreeMap<String, NewBlob>,
    pub deleted_blobs: BTreeSet<String>,
    pub topics: crate::changes::Topics,
    buffered: usize,
}

impl Writes {
    fn are_plain_events(&self) -> bool {
        let Self {
            entries,
            events,
            settled,
            jobs,
            blobs,
            deleted_blobs,
            ..
        } = self;
        let others = entries.len() + settled.len() + jobs.len() + blobs.len() + deleted_blobs.len();
        others == 0 && !events.is_empty() && events.iter().all(|(_, event)| event.blobs.is_empty())
    }

    fn most_growth(&self) -> u64 {
        let logs = self
            .entries
            .iter()
            .filter(|((bucket, _), _)| bucket.starts_with(crate::checkpoints::LOGS));
        let logged: usize = logs
            .map(|(_, value)| WRITE_OVERHEAD + value.as_ref().map_or(0, Vec::len))
            .sum();
        (self.buffered + logged) as u64
            + self.row_bytes()
            + self.blobs.values().map(|blob| blob.info.size).sum::<u64>()
    }

    /// The part of [`Self::most_growth`] that is the bookkeeping of new blobs and jobs.
    pub fn row_bytes(&self) -> u64 {
        (self.blobs.len() * BLOB_BYTES + self.jobs.len() * JOB_BYTES) as u64
    }

    /// Accounts for a write of `bytes`, in place of an earlier one if that has a size.
    pub fn charge(&mut self, bytes: usize, replaced: Option<usize>) -> Result<()> {
        let buffered = self.buffered + bytes + WRITE_OVERHEAD
            - replaced.map_or(0, |bytes| bytes + WRITE_OVERHEAD);
        if buffered > MAX_BUFFERED {
            return Err(Error::limit(
                "commit-bytes",
                MAX_BUFFERED,
                "bytes of writes in one commit",
            ));
        }
        self.buffered = buffered;
        Ok(())
    }
}

impl Transaction {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            scope,
            reads: Reads::default(),
            writes: Writes::default(),
            fence: Fence::default(),
            standing: TurnStatus::Exempt,
            audit: None,
        }
    }

    /// Sets what this and every later commit checks, if it writes.
    pub fn fence(&mut self, fence: Fence) {
        self.fence = fence;
    }

    /// Has this and every later commit, if it writes, also write a call's audit entry. Until it has
    /// an outcome, the entry says that the call is still running.
    pub fn audit(&mut self, entry: Arc<CallEntry>) {
        self.audit = Some((entry, None));
    }

    /// Has the next commit write the call's outcome with its entry.
    pub fn set_outcome(&mut self, outcome: &'static str) {
        if let Some((_, unset)) = &mut self.audit {
            *unset = Some(outcome);
        }
    }

    /// Has the commit fire `Scope::changes`, which writes to keys alone do not.
    pub fn announce(&mut self, topic: crate::ChangeTopic) {
        self.writes.topics.add(topic);
    }

    /// The memory that its writes and its record of reads take.
    pub fn buffered(&self) -> usize {
        self.writes.buffered + self.reads.bytes
    }

    pub fn has_writes(&self) -> bool {
        self.writes.buffered > 0
            || !self.writes.entries.is_empty()
            || !self.writes.settled.is_empty()
    }

    /// Makes the writes durable together, or fails with `Conflict` if anything that was read has
    /// changed. Either way the transaction is then empty. Once polled, it happens or fails whole
    /// even if the future is dropped.
    pub async fn commit(&mut self) -> Result<()> {
        let reads = mem::take(&mut self.reads);
        if !self.has_writes() {
            // A single read saw a single state.
            if reads.count <= 1 {
                return Ok(());
            }
            return Box::pin(
                self.scope
                    .snapshot(move |db, scope| db.recheck(scope, &reads)),
            )
            .await;
        }
        // Boxed, so that a call which writes nothing does not carry the room for it.
        Box::pin(self.write(reads)).await
    }

    async fn write(&mut self, reads: Reads) -> Result<()> {
        let (writes, fence, scope) = (
            mem::take(&mut self.writes),
            self.fence.clone(),
            self.scope.0.clone(),
        );
        let growth = writes.most_growth();
        let rows = writes.row_bytes();
        self.scope.shed_backlogs(growth - rows, rows).await?;
        let (store, standing) = (&self.scope.0.store, self.standing.clone());
        let (lane, blobs) = (Lane::Scope(scope.id), store.blobs.clone());
        let pushed = scope
            .meter
            .as_ref()
            .map(|meter| (meter.events.clone(), writes.events.len() as u64));
        let staging = self
            .audit
            .clone()
            .map(|(entry, outcome)| Staging::new(entry, outcome));
        let staged = staging.clone();
        let apply = move |batch: &Batch| {
            let stage = || match &staging {
                Some(staging) => batch.stage_audit(staging),
                None => Ok(()),
            };
            let allowance = scope.meter.as_ref().map(|meter| &meter.allowance);
            if writes.are_plain_events()
                && allowance.is_none_or(|allowance| allowance.surely_fits(growth, growth))
            {
                batch.commit_events(scope.id, &scope.quotas, &fence, &reads, &writes.events)?;
                return batch.irrevocably(stage).map(|()| Default::default());
            }
            let deleted = batch.atomically(|batch| {
                for blob in writes.blobs.values() {
                    blob.file.check_present(batch.now())?;
                }
                let commit =
                    || batch.commit(scope.id, &scope.quotas, &fence, &standing, &reads, &writes);
                let deleted = allowance.map_or_else(commit, |allowance| {
                    allowance.within(batch, scope.id, growth, commit)
                })?;
                stage().map(|()| deleted)
            })?;
            Ok((writes.blobs, deleted))
        };
        let tidy = move |(created, deleted): (BTreeMap<String, NewBlob>, Vec<String>),
                         committed: Result<()>| {
            // In doubt every file stays, and a sweep removes those that have no row.
            if matches!(committed, Ok(()) | Err(Error::Uncertain)) {
                for blob in created.into_values() {
                    blob.file.keep();
                }
            }
            if let (Ok(()), Some((events, pushed))) = (&committed, pushed) {
                events.fetch_add(pushed, std::sync::atomic::Ordering::Relaxed);
            }
            if let (Ok(()), Some(staged)) = (&committed, staged) {
                staged.committed();
            }
            committed.map(|()| blobs.remove(&deleted))
        };
        store.database.write_bare_then(lane, apply, tidy).await?;
        self.scope.make_way().await;
        Ok(())
    }
}

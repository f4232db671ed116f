//! The audit entries that calls write in their own commits.
//!
//! A row of the audit log has many indexes, which would cost each commit as many pages. So a commit
//! only stages its entry, in a plain table. Within a second the staged entries move to the log,
//! packed, in one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Instant;

use crate::database::{Batch, Lane};
use crate::{AuditEntry, AuditRow, Result, Scope, Store};

/// One call as the audit log knows it, through all its attempts and commits.
pub struct CallEntry {
    /// No other call of this process has it.
    pub(crate) number: i64,
    /// The parts of [`Self::about`], joined since most calls never commit an entry.
    text: String,
    ends: [usize; 5],
    began: Instant,
    is_stored: AtomicBool,
    has_outcome: AtomicBool,
}

/// A call's entry as it stands at one moment.
#[derive(Clone)]
pub(crate) struct Staging {
    pub entry: Arc<CallEntry>,
    /// The entry's time, in microseconds, as is `took`.
    pub at: i64,
    pub took: i64,
    /// This is `None` while the call goes on.
    pub outcome: Option<&'static str>,
    /// Whether an earlier commit of the call has made the row.
    pub has_row: bool,
}

/// An entry that waits to be packed. Its outcome is its `detail`.
pub struct StagedEntry {
    /// The entry's `at` is in microseconds, as is `took`.
    pub entry: AuditEntry,
    pub took: u64,
}

impl CallEntry {
    /// `about` is the tenant, the deployment, the actor, the action and the subject.
    pub fn new(about: [&str; 5], began: Instant) -> Arc<Self> {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let number = NEXT.fetch_add(1, SeqCst);
        let mut text = String::with_capacity(about.iter().map(|part| part.len()).sum());
        let ends = about.map(|part| {
            text.push_str(part);
            text.len()
        });
        Arc::new(Self {
            number,
            text,
            ends,
            began,
            is_stored: false.into(),
            has_outcome: false.into(),
        })
    }

    pub(crate) fn about(&self) -> [&str; 5] {
        let mut start = 0;
        self.ends
            .map(|end| &self.text[std::mem::replace(&mut start, end)..end])
    }

    /// Whether a commit has written it, so that the call needs no other entry.
    pub fn is_stored(&self) -> bool {
        self.is_stored.load(SeqCst)
    }
}

impl Staging {
    pub fn new(entry: Arc<CallEntry>, outcome: Option<&'static str>) -> Self {
        let (took, has_row) = (entry.began.elapsed().as_micros() as i64, entry.is_stored());
        Self {
            entry,
            at: crate::audit::now_micros(),
            took,
            outcome,
            has_row,
        }
    }

    pub fn committed(&self) {
        self.entry.has_outcome.store(self.outcome.is_some(), SeqCst);
        self.entry.is_stored.store(true, SeqCst);
    }
}

impl Scope {
    /// Queues the outcome of a call whose entry is stored, unless its last commit gave that.
    pub fn conclude(&self, entry: Arc<CallEntry>, outcome: &'static str) {
        if !entry.has_outcome.load(SeqCst) {
            let staging = Staging::new(entry, Some(outcome));
            // In the lane that packs the entries, so that the next packing finds it.
            self.0
                .store
                .database
                .note(Lane::Installation, move |batch| batch.stage_audit(&staging));
        }
    }
}

impl Store {
    /// Whether an entry of any host waits to be packed.
    pub async fn has_staged_audit(&self) -> Result<bool> {
        self.0.database.read(|db| db.has_staged_audit()).await
    }

    /// Moves the staged entries of the calls that have ended into the log, as the rows that `pack`
    /// makes of them.
    pub async fn pack_staged_audit(
        &self,
        pack: fn(Vec<StagedEntry>) -> Vec<AuditRow>,
    ) -> Result<()> {
        let step = move |batch: &Batch| {
            let (entries, has_more) = batch.take_staged_audit()?;
            batch.append_audit_rows(&pack(entries)).map(|()| has_more)
        };
        while self.0.database.write(step).await? {}
        Ok(())
    }
}

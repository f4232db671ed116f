//! What a subscriber has had from `read_events`, and what it has acknowledged.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vivarium_policy::Grant;
use vivarium_protocol::{Digest, json};
use vivarium_store::{Error, Outcome, Progress, Result, SubscriberId, Transaction};

use crate::{
    deployment::Context,
    session::{enrollment::Enrollment, guard::Guard},
};

/// This bucket holds the marks of each subscriber that has read.
const BUCKET: &str = "vivarium/readers";
/// How often a write is tried while other calls of the subscriber get in first.
const ATTEMPTS: usize = 8;

/// The last event of which each thing is true.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub acknowledged: u64,
    /// It has been in an answer.
    pub given: u64,
    /// It has been in a second answer, to a call that brought no cursor.
    repeated: u64,
}

/// What a call acknowledges.
#[derive(Clone, Copy)]
pub(crate) enum Acknowledgement {
    Nothing,
    Through(u64),
    /// A call with no cursor may follow an answer that was lost, but hardly two. So it acknowledges
    /// what it has had twice.
    Repeats,
}

/// The marks are in the store, so they hold on every host and after a crash.
pub(crate) struct Reader {
    context: Arc<Context>,
    guard: Arc<Guard>,
    enrollment: Arc<Enrollment>,
    /// The marks of a transient subscriber, which end with its session.
    transient: Mutex<Option<Marks>>,
    is_left_to_tenant: AtomicBool,
}

impl Reader {
    pub fn new(context: &Arc<Context>, guard: &Arc<Guard>, enrollment: &Arc<Enrollment>) -> Self {
        Self {
            context: context.clone(),
            guard: guard.clone(),
            enrollment: enrollment.clone(),
            transient: Mutex::default(),
            is_left_to_tenant: AtomicBool::new(false),
        }
    }

    /// Takes the deployment's own `read_events` away, since its tenant's endpoint has one for all.
    pub fn leave_to_tenant(&self) {
        self.is_left_to_tenant.store(true, Relaxed);
    }

    pub(super) fn has_own_tool(&self) -> bool {
        !self.is_left_to_tenant.load(Relaxed)
    }

    /// Gives the marks after that, and the number of the outbox's newest event. An event beyond
    /// that one cannot be acknowledged.
    pub async fn acknowledge(&self, what: Acknowledgement) -> Result<(Marks, u64)> {
        let (scope, subscriber) = (&self.context.scope, self.guard.subscriber());
        let progress = self.progress().await?;
        let marks = self.change(&progress, |marks| {
            marks.acknowledged = marks.acknowledged.max(match what {
                Acknowledgement::Through(seq) if seq <= progress.head => seq,
                Acknowledgement::Through(_) | Acknowledgement::Nothing => 0,
                Acknowledgement::Repeats => marks.repeated,
            });
        });
        let marks = marks.await?;
        // An MCPL agent of the same name still waits for its own delivery of these events.
        if matches!(serde_json::from_str(&progress.grant), Ok(Grant::Plain)) {
            for seq in progress.cursor + 1..=marks.acknowledged {
                scope.settle(subscriber, seq, Outcome::Delivered);
            }
        }
        scope.seen(subscriber);
        Ok((marks, progress.head))
    }

    /// Notes an answer that ends with the event `through`, before it leaves.
    pub async fn note_answer(&self, through: u64, had_cursor: bool) -> Result<()> {
        let note = |marks: &mut Marks| {
            if !had_cursor {
                marks.repeated = marks.repeated.max(through.min(marks.given));
            }
            marks.given = marks.given.max(through);
        };
        self.change(&self.progress().await?, note).await?;
        Ok(())
    }

    async fn progress(&self) -> Result<Progress> {
        let (scope, subscriber) = (&self.context.scope, self.guard.subscriber());
        if let Some(progress) = scope.progress(subscriber).await? {
            return Ok(progress);
        }
        // A stateless request may be ahead of its enrollment, and a subscriber may have lapsed.
        self.enrollment.store().await?;
        scope.progress(subscriber).await?.ok_or(Error::Fenced)
    }

    async fn change(&self, progress: &Progress, change: impl Fn(&mut Marks)) -> Result<Marks> {
        // A new reader starts before the events that it has lost, so that it is told of them.
        let first = Marks {
            acknowledged: progress.cursor.saturating_sub(progress.expired),
            ..Marks::default()
        };
        if self.guard.is_transient() {
            let mut marks = self.transient.lock();
            change(marks.get_or_insert(first));
            return Ok(marks.unwrap_or(first));
        }
        let key = key_of(self.guard.subscriber());
        for _ in 0..ATTEMPTS {
            let mut transaction = self.context.scope.begin();
            let stored = transaction.get(BUCKET, &key).await?;
            let stored = stored.and_then(|it| serde_json::from_slice(&it).ok());
            let mut marks = stored.unwrap_or(first);
            change(&mut marks);
            if stored == Some(marks) {
                return Ok(marks);
            }
            if stored.is_none() {
                self.forget_lapsed(&mut transaction).await?;
            }
            transaction.set(BUCKET, &key, json::to_string(&marks).into())?;
            match transaction.commit().await {
                Ok(()) => return Ok(marks),
                Err(Error::Conflict) => {}
                // Reading is what empties an outbox, so a full store must not prevent it.
                Err(error) => {
                    let text = format_args!("Cannot note which events have been read: {error}");
                    self.context.warn(text);
                    return Ok(marks);
                }
            }
        }
        Err(Error::Conflict)
    }

    /// Deletes the marks that have outlived their subscribers, which bounds their number.
    async fn forget_lapsed(&self, transaction: &mut Transaction) -> Result<()> {
        let scope = &self.context.scope;
        // The scan has a transaction of its own, so that new readers do not conflict.
        let stored = scope.begin().scan(BUCKET, "", None, usize::MAX).await?;
        let subscribers = scope.subscribers().await?.list;
        let known: Vec<_> = subscribers.iter().map(|it| key_of(&it.id)).collect();
        for (key, _) in stored.iter().filter(|(key, _)| !known.contains(key)) {
            transaction.delete(BUCKET, key)?;
        }
        Ok(())
    }
}

/// Names a subscriber in the host's buckets. An identity may be longer than a key.
pub(crate) fn key_of(SubscriberId { identity, name }: &SubscriberId) -> String {
    Digest::of(format!("{identity}\n{name}").as_bytes()).to_hex()
}

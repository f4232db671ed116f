//! One entry into a guest: what it may do, and what it has done so far.

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use vivarium_policy::{Name, Permit};
use vivarium_quota::Held;
use vivarium_store::{Checkpoint, Scope, SubscriberId, Transaction};

pub use crate::bindings::call::Level;
use crate::{Respondent, Wants, io::Io};

/// A call keeps this many refusals, which are enough to explain a failure. A guest that is refused
/// in a loop adds nothing new.
pub(crate) const MAX_REFUSALS: usize = 4;

/// One attempt at one entry into a guest.
pub struct Call {
    pub id: CallId,
    pub permit: Arc<Permit>,
    pub caller: Option<Arc<SubscriberId>>,
    /// The agent that made the call, even one that `caller` leaves out.
    pub agent: Option<Arc<SubscriberId>>,
    /// The feature set of the handler that is running.
    pub feature_set: Option<Name>,
    pub observer: Option<Arc<dyn Observer>>,
    /// Whom the call may ask questions.
    pub respondent: Option<Arc<Respondent>>,
    pub wants: Wants,
    pub pace: Pace,
    /// What the agent last said of its model.
    pub model: Option<Arc<vivarium_protocol::json::Object>>,
    pub transaction: Transaction,
    pub(crate) is_hook: bool,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) scope: Scope,
    pub(crate) io: Io,
    /// The call did something that running it again would do twice.
    pub(crate) has_effect: bool,
    /// An early commit failed, so the rest of the call must not commit without it.
    pub(crate) failed_commit: Option<vivarium_store::Error>,
    pub(crate) refusals: Vec<String>,
    /// The bytes of blobs that have been copied into the call's messages.
    pub(crate) inlined_bytes: u64,
    /// Counts what the call has buffered towards its tenant's `memory`, once that is much.
    pub(crate) held: Option<Held>,
}

impl Call {
    /// The call is boxed, since it is handed on several times.
    pub fn new(id: CallId, permit: Arc<Permit>, scope: &Scope) -> Box<Self> {
        Box::new(Self {
            id,
            permit,
            caller: None,
            agent: None,
            feature_set: None,
            observer: None,
            respondent: None,
            wants: Wants::default(),
            model: None,
            is_hook: false,
            inlined_bytes: 0,
            checkpoint: None,
            pace: Pace::default(),
            transaction: scope.begin(),
            scope: scope.clone(),
            io: Io::default(),
            has_effect: false,
            failed_commit: None,
            refusals: Vec::new(),
            held: None,
        })
    }

    pub async fn commit(&mut self) -> vivarium_store::Result<()> {
        if let Some(error) = self.failed_commit.take() {
            return Err(error);
        }
        self.checkpoint().await?;
        self.transaction.commit().await
    }

    /// Makes checkpoints of the writes so far. Returns the last one of the call's own feature set,
    /// or else any.
    pub(crate) async fn checkpoint(&mut self) -> vivarium_store::Result<Option<&Checkpoint>> {
        for (name, feature) in &self.permit.offer().manifest().features {
            if feature.rollback
                && let Some(checkpoint) = Box::pin(self.transaction.checkpoint(name)).await?
                && (self.checkpoint.is_none() || self.feature_set.as_ref() == Some(name))
            {
                self.checkpoint = Some(checkpoint);
            }
        }
        Ok(self.checkpoint.as_ref())
    }

    /// Whether the guest may remember something that the store, without a commit, will not.
    pub fn has_writes(&self) -> bool {
        self.transaction.has_writes() || self.failed_commit.is_some()
    }

    /// Returns whether the call may have an effect that another host must not overlap. If it may
    /// not, it can no longer commit.
    pub(crate) fn claim_turn(&mut self) -> bool {
        self.wants.turn = self.transaction.lacks_turn();
        if self.wants.turn {
            self.failed_commit = Some(vivarium_store::Error::Conflict);
        }
        !self.wants.turn
    }

    pub fn can_run_again(&self) -> bool {
        !self.has_effect
    }

    /// Returns what the host refused the call. WASI's error codes carry no text, so a guest cannot
    /// pass this on itself.
    pub fn refusals(&self) -> &[String] {
        &self.refusals
    }

    /// Keeps a refusal, and returns whether it is new to this call.
    pub(crate) fn note_refusal(&mut self, refusal: &str) -> bool {
        let is_new = !self.refusals.iter().any(|known| known == refusal);
        if is_new && self.refusals.len() < MAX_REFUSALS {
            self.refusals.push(refusal.into());
        }
        is_new
    }
}

/// Holds back the requests that a call queues, when it was made to report a failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// How many requests have failed in a row, each queued on hearing of the one before.
    pub failures: u32,
    pub pause: Duration,
}

/// Whoever follows a call while it runs. No method may block.
pub trait Observer: Send + Sync {
    fn progress(&self, done: f64, total: Option<f64>, message: Option<&str>);
    fn log(&self, level: Level, message: &str);
    /// Returns false if the agent does not have tasks.
    fn become_task(&self) -> bool;
}

/// Names a call across its attempts, and across hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CallId {
    /// A call that is numbered within the process that first ran it.
    Counted { process: [u8; 16], number: u64 },
    /// A firing of a stored job, which any host may run.
    Job { salt: u64, id: i64, firing: i64 },
}

impl CallId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        static PROCESS: LazyLock<[u8; 16]> = LazyLock::new(|| {
            hex::FromHex::from_hex(vivarium_store::random_id()).unwrap_or_default()
        });
        Self::Counted {
            process: *PROCESS,
            number: NEXT.fetch_add(1, Ordering::Relaxed),
        }
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counted { process, number } => write!(f, "{}-{number}", hex::encode(process)),
            Self::Job { salt, id, firing } => write!(f, "{salt:016x}-{id}-{firing}"),
        }
    }
}

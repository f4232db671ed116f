mod callers;

use std::sync::Arc;

use tokio::sync::watch;

use crate::changes::{ChangeTopic, Local, Topics};
use crate::database::{Batch, Db, Lane, Urgency};
use crate::store::Shared;
use crate::{Millis, Result, Transaction};

pub(crate) type ScopeId = i64;

/// The most that a scope may hold. A quota refuses only growth, so a scope that is over one can
/// still shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotas {
    /// Keys, values and job bodies, and a little for each.
    pub store_bytes: u64,
    pub outbox_events: u64,
    pub outbox_bytes: u64,
    pub blob_bytes: u64,
    pub jobs: u64,
}

/// A cheap handle on one deployment's state.
#[derive(Clone)]
pub struct Scope(pub(crate) Arc<Handle>);

pub(crate) struct Handle {
    pub store: Arc<Shared>,
    pub id: ScopeId,
    era: i64,
    pub quotas: Quotas,
    pub local: Arc<Local>,
    pub meter: Option<crate::Meter>,
}

impl Scope {
    pub(crate) fn new(
        store: Arc<Shared>,
        id: ScopeId,
        era: i64,
        quotas: Quotas,
        local: Arc<Local>,
    ) -> Self {
        Self(Arc::new(Handle {
            store,
            id,
            era,
            quotas,
            local,
            meter: None,
        }))
    }

    /// Returns the same scope, with commits that count towards its tenant's storage and usage.
    pub fn metered(&self, meter: crate::Meter) -> Self {
        let Handle {
            store,
            id,
            quotas,
            local,
            ..
        } = &*self.0;
        Self(Arc::new(Handle {
            store: store.clone(),
            id: *id,
            era: self.0.era,
            quotas: *quotas,
            local: local.clone(),
            meter: Some(meter),
        }))
    }

    /// No other scope of the store ever has it.
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// An event's number means something only together with this, which a restore changes.
    pub fn era(&self) -> i64 {
        self.0.era
    }

    pub fn freshness(&self) -> &crate::Freshness {
        &self.0.store.freshness
    }

    pub fn now(&self) -> Millis {
        self.0.store.clock.now()
    }

    /// Whether hosts on other machines may use it too.
    pub fn is_shared(&self) -> bool {
        self.0.store.database.is_shared()
    }

    /// Fires [`Self::changes`] in every host.
    pub async fn announce(&self, topic: ChangeTopic) -> Result<()> {
        self.write(move |batch, scope| {
            batch.announce(scope, topic);
            Ok(())
        })
        .await
    }

    /// A value that guests cannot see: the one stored under `name`, or else `fresh`, which is then
    /// stored.
    pub async fn keep(&self, name: &str, fresh: &[u8]) -> Result<Vec<u8>> {
        if let Some(value) = self.kept(name).await? {
            return Ok(value);
        }
        let (name, fresh) = (name.to_owned(), fresh.to_vec());
        self.write(move |batch, scope| batch.keep(scope, &name, fresh))
            .await
    }

    pub async fn kept(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let name = name.to_owned();
        self.read(move |db, scope| db.kept(scope, &name)).await
    }

    /// Replaces a kept value and fires [`Self::changes`]. Returns false if the value is no longer
    /// `old`.
    pub async fn swap_kept(&self, name: &str, old: Option<Vec<u8>>, new: Vec<u8>) -> Result<bool> {
        if old.as_ref() == Some(&new) {
            return Ok(true);
        }
        let name = name.to_owned();
        self.write(move |batch, scope| batch.swap_kept(scope, &name, old.as_deref(), &new, true))
            .await
    }

    /// The same for a value that takes a newer form, which must succeed even if `storage` is full.
    pub async fn migrate_kept(&self, name: &str, old: Vec<u8>, new: Vec<u8>) -> Result<bool> {
        let name = name.to_owned();
        self.write(move |batch, scope| batch.swap_kept(scope, &name, Some(&old), &new, false))
            .await
    }

    /// Starts a transaction, without I/O or allocation.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// Fires when one of the topics changes, so nobody need poll for them. It also fires when
    /// another host changes anything in the scope, when a lease's holder falls silent, and when the
    /// clock jumps. Writing keys and settling events do not fire it.
    pub fn changes(&self, topics: &[ChangeTopic]) -> watch::Receiver<()> {
        self.0.local.waiters.subscribe(Topics::of(topics))
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db, ScopeId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.0.id;
        self.0.store.database.read(move |db| read(db, id)).await
    }

    /// Like [`Self::read`], for several statements that must see one state.
    pub(crate) async fn snapshot<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db, ScopeId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read(move |db, scope| db.snapshot(|| read(db, scope)))
            .await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Batch, ScopeId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.0.id;
        self.0
            .store
            .database
            .write_in(Lane::Scope(id), move |batch| write(batch, id))
            .await
    }

    /// Queues an idempotent write that nobody waits for.
    pub(crate) fn note(&self, write: impl Fn(&Batch, ScopeId) -> Result<()> + Send + 'static) {
        self.note_with(Urgency::Now, write);
    }

    pub(crate) fn note_with(
        &self,
        urgency: Urgency,
        write: impl Fn(&Batch, ScopeId) -> Result<()> + Send + 'static,
    ) {
        let (id, queued) = (self.0.id, self.0.local.queued.clone());
        self.0
            .store
            .database
            .note_with(Lane::Scope(id), urgency, move |batch| {
                let _until_committed = &queued;
                // One for a scope that has been deleted would be tried for ever, and hold up the
                // writes behind it.
                write(batch, id).or_else(|error| {
                    if matches!(batch.has_scope(id), Ok(false)) {
                        Ok(())
                    } else {
                        Err(error)
                    }
                })
            });
    }

    /// Whether a read would see every note queued so far.
    pub(crate) fn is_current(&self) -> bool {
        Arc::strong_count(&self.0.local.queued) == 1
    }
}

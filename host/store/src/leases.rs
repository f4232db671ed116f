//! Leases give a piece of background work to one host. They last as long as that host's process and
//! its heartbeat.

use crate::database::{Batch, Lane};
use crate::{Error, Result, Scope};

/// One acquisition of a named lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub(crate) epoch: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    /// Takes the lease only if no live host, this one included, holds it.
    IfFree,
    /// Takes the lease from whoever holds it.
    Over,
}

/// A lease on its way to whoever asked for it. One that nobody knew of would stand for as long as
/// this host lives.
struct Unclaimed(Scope, Option<Lease>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some(lease) = &self.1 {
            self.0.release(lease);
        }
    }
}

impl Scope {
    /// If the future is dropped, a lease that it took is released.
    pub async fn acquire(&self, name: &str, take: Take) -> Result<Option<Lease>> {
        let (name, asked) = (name.to_owned(), name.to_owned());
        if take == Take::IfFree
            && self.is_current()
            && self
                .read(move |db, scope| db.is_leased(scope, &asked))
                .await?
        {
            return Ok(None);
        }
        let (scope, id) = (self.clone(), self.0.id);
        let acquire = move |batch: &Batch| batch.acquire(id, &name, take);
        let settle = move |lease: Option<Lease>, committed: Result<()>| {
            // The epoch of one that was rolled back may be given out again.
            let unclaimed = Unclaimed(
                scope,
                lease.filter(|_| matches!(committed, Ok(()) | Err(Error::Uncertain))),
            );
            committed.map(|()| unclaimed)
        };
        Ok(self
            .0
            .store
            .database
            .write_then(Lane::Scope(id), acquire, settle)
            .await?
            .1
            .take())
    }

    /// Whether a live host holds a lease of this name.
    pub async fn is_leased(&self, name: String) -> Result<bool> {
        self.read(move |db, scope| db.is_leased(scope, &name)).await
    }

    pub async fn holds(&self, lease: &Lease) -> Result<bool> {
        let lease = lease.clone();
        self.read(move |db, scope| db.holds(scope, &lease)).await
    }

    /// Queues the lease's release. Does nothing if it was lost.
    pub fn release(&self, lease: &Lease) {
        let lease = lease.clone();
        self.note(move |batch, scope| batch.release(scope, &lease));
    }
}

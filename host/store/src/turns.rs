//! A queue, across hosts, for calls that cannot be run again and so must not conflict.
//!
//! A place in it is a lease with a name of its own, and the oldest whose host lives has the turn.
//! While anyone queues, transactions that wait their turn and do not have it fail with `Conflict`.

use crate::database::{Batch, Lane};
use crate::{Lease, Result, Scope, Transaction};

/// A place in a scope's queue, until it is dropped.
pub struct Turn {
    scope: Scope,
    lease: Lease,
    has_come: bool,
}

#[derive(Clone)]
pub(crate) enum TurnStatus {
    Exempt,
    GivesWay,
    Has(Lease),
}

impl Scope {
    pub async fn queue_up(&self) -> Result<Turn> {
        let (scope, id) = (self.clone(), self.0.id);
        let join = move |batch: &Batch| {
            let lease = batch.queue_up(id)?;
            Ok((batch.take_turn(id, &lease)?, lease))
        };
        // Made first, so that a place whose commit is in doubt is given up too.
        let settle = move |(has_come, lease), committed: Result<()>| {
            let turn = Turn {
                scope,
                lease,
                has_come,
            };
            committed.map(|()| turn)
        };
        self.0
            .store
            .database
            .write_then(Lane::Scope(id), join, settle)
            .await
    }
}

impl Turn {
    /// Fails with `Conflict` if the others took this host for dead, and the place is gone.
    pub async fn has_come(&mut self) -> Result<bool> {
        let (read, written) = (self.lease.clone(), self.lease.clone());
        if !self.has_come {
            self.has_come = match self
                .scope
                .read(move |db, scope| db.ahead_of(scope, &read))
                .await?
            {
                Some(0) => true,
                Some(_) => {
                    self.scope
                        .write(move |batch, scope| batch.take_turn(scope, &written))
                        .await?
                }
                None => false,
            };
        }
        Ok(self.has_come)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let lease = self.lease.clone();
        self.scope
            .note(move |batch, scope| batch.leave_queue(scope, &lease));
    }
}

impl Transaction {
    /// Has this and every later commit give way to whoever has the turn, unless that is `own`.
    pub fn respect_turns(&mut self, own: Option<&Turn>) {
        self.standing = own.map_or(TurnStatus::GivesWay, |turn| {
            TurnStatus::Has(turn.lease.clone())
        });
    }

    /// Whether another host could make it conflict, though it respects turns.
    pub fn lacks_turn(&self) -> bool {
        matches!(self.standing, TurnStatus::GivesWay)
    }
}

//! The time before a scope's first subscriber, in which its policy stands in for a grant.

use crate::{Result, Scope};

/// Whether a scope's policy stands in for the grant of a subscriber. Transient subscribers have no
/// bearing on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// No subscriber has come yet. Events wait for the first, and the oldest expire if the outbox
    /// fills.
    Active,
    /// The scope is older than the stand-in and had no subscriber, so its work goes on waiting
    /// until [`Scope::begin_stand_in`].
    Deferred,
    /// A subscriber has come. This is final, so that what it refused stays off after it has lapsed.
    Ended,
}

/// The events of a scope that has only transient subscribers, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unclaimed {
    /// The events that the next subscriber will get.
    pub waiting: u64,
    /// The events that expired before the first subscriber came.
    pub expired: u64,
}

impl Scope {
    pub async fn stand_in(&self) -> Result<StandIn> {
        self.read(|db, scope| db.stand_in(scope)).await
    }

    /// Makes a deferred stand-in active, and leaves any other as it is.
    pub async fn begin_stand_in(&self) -> Result<()> {
        self.write(|batch, scope| batch.begin_stand_in(scope)).await
    }

    /// Queues the end of the stand-in, for a scope that can never have a subscriber again.
    pub fn end_stand_in(&self) {
        self.note(|batch, scope| batch.end_stand_in(scope));
    }

    /// Gives None while the scope has a subscriber that is not transient.
    pub async fn unclaimed(&self) -> Result<Option<Unclaimed>> {
        self.read(|db, scope| db.unclaimed(scope)).await
    }
}

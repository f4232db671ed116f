//! Places in a scope's queue: the leases whose names start with `turn/`. Waiters poll, so nothing
//! is announced.

use super::leases::heartbeat;
use crate::database::{Batch, Db};
use crate::scope::ScopeId;
use crate::turns::TurnStatus;
use crate::{Error, Lease, Result, random_id};

impl Db {
    /// Returns each lease in the queue, in order, and whether its host lives.
    fn queue(&self, scope: ScopeId) -> Result<Vec<(Lease, bool)>> {
        let sql =
            "SELECT host, coalesce(beat, 0), epoch FROM leases LEFT JOIN hosts ON hosts.id = host
                   WHERE scope = ? AND name > 'turn/' AND name < 'turn0' ORDER BY epoch";
        let places = self.all(sql, [scope], |row| {
            Ok((Lease { epoch: row.get(2)? }, heartbeat(row)?))
        })?;
        let is_ours = places
            .iter()
            .all(|(_, heartbeat)| heartbeat.host == self.host.id);
        let now = if is_ours {
            self.now()
        } else {
            self.exact_now()?
        };
        Ok(places
            .into_iter()
            .map(|(lease, heartbeat)| (lease, self.is_live(&heartbeat, now)))
            .collect())
    }

    /// How many dead hosts' places are ahead of this one, or None if a live host's is.
    pub fn ahead_of(&self, scope: ScopeId, own: &Lease) -> Result<Option<usize>> {
        let queue = self.queue(scope)?;
        let place = queue
            .iter()
            .position(|(lease, _)| lease == own)
            .ok_or(Error::Conflict)?;
        Ok(queue[..place]
            .iter()
            .all(|(_, is_live)| !is_live)
            .then_some(place))
    }
}

impl Batch {
    pub fn queue_up(&self, scope: ScopeId) -> Result<Lease> {
        self.require_order()?;
        self.start_beating()?;
        self.add_lease(scope, &format!("turn/{}", random_id()))
    }

    /// The dead lose their places, so that one who was only frozen does not wake to the same turn.
    pub fn take_turn(&self, scope: ScopeId, own: &Lease) -> Result<bool> {
        let dead = self.ahead_of(scope, own)?;
        if dead.is_some_and(|dead| dead > 0) {
            let sql = "DELETE FROM leases WHERE scope = ? AND name > 'turn/' AND name < 'turn0' AND epoch < ?";
            self.send(sql, (scope, own.epoch))?;
        }
        Ok(dead.is_some())
    }

    pub fn leave_queue(&self, scope: ScopeId, own: &Lease) -> Result<()> {
        self.send(
            "DELETE FROM leases WHERE epoch = ? AND scope = ? AND host = ?",
            (own.epoch, scope, &self.host.id),
        )
    }

    /// Fails a commit that must give way, in a scope whose queue is not empty.
    pub(super) fn give_way(&self, scope: ScopeId, standing: &TurnStatus) -> Result<()> {
        let own = match standing {
            TurnStatus::Exempt => return Ok(()),
            TurnStatus::GivesWay => None,
            TurnStatus::Has(own) => Some(own),
        };
        let first = self.queue(scope)?.into_iter().find(|(_, is_live)| *is_live);
        if first.is_none_or(|(lease, _)| Some(&lease) == own) {
            Ok(())
        } else {
            Err(Error::Conflict)
        }
    }
}

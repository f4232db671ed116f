//! The right to talk to one destination on a plugin's behalf, outside any call.

use std::sync::Arc;

use vivarium_policy::{Destination, Permit};
use vivarium_sandbox::Failure;

use super::Worker;
use crate::authority::Ticket;

/// A narrowing waits for this, so whoever holds one must keep polling it, and must end the I/O
/// before dropping it.
pub(super) struct NetworkAccess<'a> {
    worker: &'a Worker,
    destination: Destination,
    ticket: Ticket,
}

impl<'a> NetworkAccess<'a> {
    pub fn new(worker: &'a Worker, url: &str) -> Result<Self, Failure> {
        let destination =
            Destination::of(&url.parse().map_err(Failure::invalid)?).map_err(Failure::invalid)?;
        Ok(Self {
            worker,
            destination,
            ticket: worker.grants.ticket(),
        })
    }

    pub fn permit(&self) -> Arc<Permit> {
        self.ticket.permit().clone()
    }

    /// Moves on to the permit that is now in force. Gives false if that takes away something that
    /// the I/O may rely on.
    pub fn renew(&mut self) -> bool {
        let ticket = self.worker.grants.ticket();
        let is_kept = ticket
            .permit()
            .keeps_access(self.ticket.permit(), &self.destination);
        if is_kept {
            self.ticket = ticket;
        }
        is_kept
    }

    /// Resolves when the I/O must stop. It is safe to cancel.
    pub async fn lost(&mut self) {
        loop {
            tokio::select! {
                biased;
                () = self.worker.over() => return,
                () = self.ticket.revoked().cancelled() => {}
            }
            if !self.renew() {
                return;
            }
        }
    }

    /// Runs I/O for as long as it is allowed.
    pub async fn cover<T>(&mut self, io: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.lost() => None,
            output = io => Some(output),
        }
    }
}

//! One socket's commands, on their way from the store.

use std::{collections::VecDeque, time::Duration};

use vivarium_policy::Name;
use vivarium_sandbox::SocketCommand;
use vivarium_store::{Fence, JobKind, Jobs, Lease, Result, Scope};

const PAGE: usize = 256;
/// Past this size, commands stay in the store, whose limits push back on the plugin.
const MOST_HELD_BYTES: usize = 1 << 20;

/// Commands leave the store under the lease before they are obeyed, so no two hosts obey the same
/// one.
pub(super) struct Commands<'a> {
    scope: &'a Scope,
    lease: &'a Lease,
    socket: &'a Name,
    /// The commands that have left the store, each with its stored size.
    held: VecDeque<(SocketCommand, usize)>,
    /// The wait for one that is not due yet, which a host whose clock is ahead may have stored.
    pub next: Option<Duration>,
}

impl<'a> Commands<'a> {
    pub fn new(scope: &'a Scope, lease: &'a Lease, socket: &'a Name) -> Self {
        Self {
            scope,
            lease,
            socket,
            held: VecDeque::new(),
            next: None,
        }
    }

    /// Takes the next page if there is room for it. Returns whether that brought any.
    pub async fn refill(&mut self) -> Result<bool> {
        self.next = None;
        if self.held.iter().map(|(_, size)| size).sum::<usize>() >= MOST_HELD_BYTES {
            return Ok(false);
        }
        let Jobs { due: jobs, next } = self
            .scope
            .jobs(JobKind::Socket, &[self.socket], &[], PAGE)
            .await?;
        if jobs.is_empty() {
            self.next = next;
            return Ok(false);
        }
        let mut transaction = self.scope.begin();
        transaction.fence(Fence {
            lease: Some(self.lease.clone()),
            subscribers_version: None,
        });
        for job in &jobs {
            transaction.settle_job(job, None);
        }
        transaction.commit().await?;
        self.held.extend(
            jobs.iter()
                .filter_map(|job| Some((serde_json::from_slice(&job.body).ok()?, job.body.len()))),
        );
        Ok(true)
    }

    /// Drops every command that is stored.
    pub async fn discard(mut self) -> Result<()> {
        while self.refill().await? {
            self.held.clear();
        }
        Ok(())
    }

    pub fn first(&self) -> Option<&SocketCommand> {
        self.held.front().map(|(command, _)| command)
    }

    pub fn take(&mut self) -> Option<SocketCommand> {
        self.held.pop_front().map(|(command, _)| command)
    }

    /// The next `open` or `close` after the first command.
    pub fn sequel(&self) -> Option<&SocketCommand> {
        self.held
            .iter()
            .skip(1)
            .map(|(command, _)| command)
            .find(|command| !matches!(command, SocketCommand::Send(_)))
    }
}

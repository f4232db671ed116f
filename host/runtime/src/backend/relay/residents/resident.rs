//! One subscriber's server, on the host that holds its lease.
//!
//! There are two leases. The first says which host's server sends the subscriber's events. The
//! second says that a session is using that server, so that a host with a session can take over
//! from one that has none, and two hosts with sessions do not take turns.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use vivarium_policy::{Grant, LimitReached, Permit};
use vivarium_protocol::{RpcError, code};
use vivarium_store::{Lease, Scope, SubscriberId, Take};

use super::roster::Roster;
use crate::{
    Deployment,
    backend::relay::{
        attachment::{Client, Keeper, takes_events},
        supervisor::Supervisor,
    },
    delivery::{LeaseGuard, stand_in},
    session::{Binding, guard::is_transient},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Hindrance {
    #[error(transparent)]
    Store(#[from] vivarium_store::Error),
    #[error(transparent)]
    Quota(#[from] LimitReached),
}

/// The grants that outlast sessions, of those who would each have a server.
pub(super) async fn lasting_grants(
    deployment: &Deployment,
) -> Result<Vec<(Option<SubscriberId>, Grant)>, Hindrance> {
    let mut grants = deployment.background.grants_in_force().await?.list;
    grants.retain(|(subscriber, _)| !subscriber.as_ref().is_some_and(is_transient));
    let offer = deployment.offer();
    let is_taker = |grant: &Grant| takes_events(&Permit::new(&offer, grant));
    let callbacks = &deployment.callbacks;
    callbacks.keep_sources(&mut grants, is_taker).await?;
    Ok(grants)
}

/// Whom a server may have to run for.
pub(super) struct Audience {
    /// The subscriber, or None while the policy stands in for the first one.
    pub subscriber: Option<SubscriberId>,
    /// The stored grant. A subscriber has none before its first, and after it has gone.
    pub grant: Option<Grant>,
    /// Whether the server must run while no session uses it.
    pub is_waiting: bool,
}

impl Audience {
    async fn acquire(
        &self,
        scope: &Scope,
        kind: &str,
        take: Take,
    ) -> Result<Option<LeaseGuard>, Hindrance> {
        let name = match &self.subscriber {
            Some(SubscriberId { identity, name }) => format!("{kind}/{identity}/{name}"),
            None => kind.into(),
        };
        Ok(LeaseGuard::acquire(scope, &name, take).await?)
    }

    /// Tries for the lease of a session. A new one takes it from any other, except that a plain
    /// client takes nothing from an MCPL agent of the same name.
    async fn attend(&self, client: &Client) -> Result<Option<LeaseGuard>, Hindrance> {
        let binding = &client.binding;
        let outranks = binding.agent.is_mcpl() || !matches!(self.grant, Some(Grant::Mcpl { .. }));
        let take = if client.take_newness() && outranks {
            Take::Over
        } else {
            Take::IfFree
        };
        self.acquire(&binding.context().scope, "attended", take)
            .await
    }
}

pub(super) struct Resident {
    supervisor: Arc<Supervisor>,
    keeper: Arc<Binding>,
    lease: LeaseGuard,
    attendance: Option<LeaseGuard>,
}

impl Resident {
    /// Gives None if another host has the subscriber's server. `contender` is a session's own
    /// server, which takes over only once it is up, so that there is no time without one.
    pub async fn begin(
        deployment: &Arc<Deployment>,
        roster: &Roster,
        audience: &Audience,
        contender: Option<&Supervisor>,
    ) -> Result<Option<Self>, Hindrance> {
        let mut attendance = None;
        if let Some(contender) = contender.filter(|it| it.speaks_unasked()) {
            attendance = audience.attend(&contender.attachment.client()).await?;
        }
        let take = if attendance.is_some() {
            Take::Over
        } else {
            Take::IfFree
        };
        let scope = &deployment.context.scope;
        let Some(lease) = audience.acquire(scope, "server", take).await? else {
            return Ok(None);
        };

        let subscriber = audience.subscriber.clone();
        let id = subscriber.clone().unwrap_or_else(stand_in);
        let binding = Binding::for_absent_agent(deployment, id)?;
        drop(binding.guard.assume(audience.grant.clone()));
        let keeper = Keeper {
            client: Client::new(&binding),
            subscriber,
            lease: Lease::clone(&lease),
        };
        let supervisor = roster.promote(audience.subscriber.as_ref(), |copy| {
            let supervisor = copy.unwrap_or_else(|| Supervisor::new(&keeper.client));
            supervisor.attachment.set_keeper(Some(keeper));
            supervisor
        });
        Ok(Some(Self {
            supervisor,
            keeper: binding,
            lease,
            attendance,
        }))
    }

    pub fn supervisor(&self) -> &Arc<Supervisor> {
        &self.supervisor
    }

    pub fn is_away(&self) -> bool {
        self.supervisor.attachment.is_away()
    }

    /// Whether its session has closed without leaving it anything to do.
    pub fn is_abandoned(&self) -> bool {
        self.supervisor.attachment.client().is_closed()
    }

    pub async fn holds_lease(&self) -> Result<bool, Hindrance> {
        Ok(self.keeper.context().scope.holds(&self.lease).await?)
    }

    /// Puts the stored grant in force. On return, whatever lost by it has ended.
    pub async fn set_grant(&self, grant: Option<Grant>) {
        let revoked = self.keeper.guard.assume(grant);
        self.supervisor.attachment.announce();
        revoked.ended().await;
    }

    /// Replaces a server that no longer fits, and starts one if that is needed.
    pub async fn keep_up(&mut self, audience: &Audience) -> Result<(), Hindrance> {
        let attachment = &self.supervisor.attachment;
        let client = attachment.client();
        // An agent that has yet to send its grant will most likely send the same one again.
        if client.binding.guard.has_grant() {
            self.supervisor.narrow().await;
        }
        if attachment.must_run() {
            self.supervisor.ensure_running();
        }
        if attachment.is_away() {
            self.attendance = None;
        } else if self.attendance.is_none() {
            self.attendance = audience.attend(&client).await?;
        } else {
            client.take_newness();
        }
        Ok(())
    }

    /// Frees the leases, once a server that must not go on has ended. A session's server goes on
    /// as that session's own, unless it `is_displaced` by one on another host and gives way.
    pub fn end(self, is_displaced: bool) -> BoxFuture<'static, ()> {
        let attachment = &self.supervisor.attachment;
        let must_stop = attachment.is_away() || is_displaced && attachment.gives_way();
        if is_displaced {
            attachment.client().note_displaced();
        }
        // A closed keeper lends the server to no session, so none can come in between.
        self.keeper.agent.close();
        self.keeper.guard.revoke();
        attachment.set_keeper(None);
        if must_stop {
            let why = "The server was stopped, because a newer session of this subscriber has one";
            self.supervisor.stop(&RpcError::new(code::OVERLOADED, why));
        }
        Box::pin(async move {
            if must_stop {
                self.supervisor.ended().await;
            }
            drop(self);
        })
    }
}

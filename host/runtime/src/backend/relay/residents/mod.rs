//! Servers that go on while their agents are away.
//!
//! A server that may send events has one *resident* for each subscriber that takes them, on one
//! host. The subscriber's sessions borrow it, and between them the host is its agent, under the
//! stored grant. No resident ever serves two subscribers.

mod resident;
mod roster;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use vivarium_policy::Permit;
use vivarium_store::{ChangeTopic, Scope, SubscriberId};

use self::{
    resident::{Audience, Hindrance, Resident, lasting_grants},
    roster::Roster,
};
use super::{
    attachment::{Attachment, takes_events},
    link::holds_session,
    supervisor::Supervisor,
};
use crate::{
    Deployment,
    backoff::{IDLE_POLL, SLOW_POLL, backoff},
    delivery::ServerChannels,
    deployment::{
        Context,
        statement::{Statement, set_up},
    },
};

/// Changes of the store that are closer together than this share one look at it.
const PACE: Duration = Duration::from_millis(50);
/// How long a new server waits for a session to start it, before the host does so to learn whether
/// it sends events.
const TRIAL_DELAY: Duration = Duration::from_secs(1);

/// A subscriber, or None for the stand-in.
type Key = Option<SubscriberId>;

/// Decides which of a deployment's residents run on this host.
pub(crate) struct Residents {
    deployment: Weak<Deployment>,
    context: Arc<Context>,
    /// For one caller's deployment, the scope in which every host hears that it has work.
    announce_in: Option<Scope>,
    /// Whether the deployment is pinned to another machine, so that no server runs here.
    is_elsewhere: bool,
    roster: Roster,
    knowledge: Mutex<Knowledge>,
    running: tokio::sync::Mutex<HashMap<Key, Resident>>,
    woken: Notify,
}

#[derive(Default)]
struct Knowledge {
    /// The set-up that the server's statement is from, or that this host has tried to start.
    known_set_up: String,
    speaks_unasked: bool,
    /// Whether a server is being started only to hear its statement.
    is_on_trial: bool,
    is_followed: bool,
    /// Those for whom some host keeps a resident running.
    waiting: Vec<Key>,
}

impl Residents {
    pub fn new(
        deployment: &Weak<Deployment>,
        context: &Arc<Context>,
        announce_in: Option<Scope>,
        is_elsewhere: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            deployment: deployment.clone(),
            context: context.clone(),
            announce_in,
            is_elsewhere,
            roster: Roster::default(),
            knowledge: Mutex::default(),
            running: tokio::sync::Mutex::default(),
            woken: Notify::new(),
        })
    }

    pub fn note(&self, statement: &Statement) {
        let mut knowledge = self.knowledge.lock();
        knowledge.speaks_unasked = statement.speaks_unasked;
        if statement.set_up == set_up(&self.context.release()) {
            knowledge.known_set_up.clone_from(&statement.set_up);
        }
    }

    /// Whether the plugin is of a kind that can go on between requests.
    pub fn are_possible(&self) -> bool {
        holds_session(&self.context.release())
    }

    /// Whether some subscriber waits for a server's events.
    pub fn have_work(&self) -> bool {
        !self.knowledge.lock().waiting.is_empty()
    }

    fn are_needed(&self) -> bool {
        self.knowledge.lock().speaks_unasked && self.are_possible() && !self.is_elsewhere
    }

    /// Gives the supervisor that the session of `own` should use, before that starts a server.
    pub(super) fn join(&self, own: &Arc<Supervisor>) -> Arc<Supervisor> {
        let client = own.attachment.client();
        if client.binding.guard.is_transient() || client.is_closed() {
            return own.clone();
        }
        let supervisor = self.roster.join(own);
        self.wake();
        supervisor
    }

    /// Hears that a session has come or gone, a delivery has changed, or a lease may be lost.
    pub fn wake(&self) {
        if self.are_needed() {
            self.woken.notify_one();
        }
    }

    /// Whether whoever would read a server's unprompted events gets them from a resident too.
    pub(super) fn is_spare(&self, attachment: &Attachment) -> bool {
        if attachment.is_kept() || !self.are_needed() {
            return false;
        }
        let binding = attachment.binding();
        if !binding.guard.is_transient() {
            return attachment.client().has_given_way();
        }
        let identity = &binding.guard.subscriber().identity;
        let is_seen = |key: &Key| key.as_ref().is_none_or(|it| it.identity == *identity);
        self.knowledge.lock().waiting.iter().any(is_seen)
    }

    /// Follows the statement, the grants and the leases from now on, if the plugin is a server.
    pub fn supervise(self: &Arc<Self>) {
        if !self.context.release().profile.is_relayed() {
            return;
        }
        if std::mem::replace(&mut self.knowledge.lock().is_followed, true) {
            return self.woken.notify_one();
        }
        let this = self.clone();
        self.context.shutdown.spawn_resident(async move {
            let draining = &this.context.shutdown.draining;
            draining.run_until_cancelled(this.follow()).await;
            let running = std::mem::take(&mut *this.running.lock().await);
            // Servers end by themselves as the deployment drains, and keep their leases until then.
            join_all(running.values().map(|it| it.supervisor().ended())).await;
        });
    }

    async fn follow(&self) {
        let scope = &self.context.scope;
        let topics = [ChangeTopic::Grants, ChangeTopic::Leases, ChangeTopic::Kept];
        let (mut changes, mut failures) = (scope.changes(&topics), 0);
        loop {
            let mut wait = IDLE_POLL;
            if let Err(hindrance) = Box::pin(self.look()).await {
                self.report(&hindrance);
                wait = backoff(failures).min(SLOW_POLL);
                failures += 1;
            } else {
                failures = 0;
            }
            tokio::select! {
                _ = changes.changed() => sleep(PACE).await,
                () = self.woken.notified() => {}
                () = sleep(wait) => {}
                // A host that cannot reach the database is about to lose its leases unawares.
                () = scope.freshness().lapsed(), if scope.is_shared() && self.have_work() => {
                    self.end_unattended().await;
                }
            }
        }
    }

    async fn look(&self) -> Result<(), Hindrance> {
        let Some(deployment) = self.deployment.upgrade() else {
            return Ok(());
        };
        // The switch has a task, so that a deployment which drains does not cut it short.
        let taker = deployment.clone();
        if let Ok(taken) = tokio::spawn(async move { taker.take_up_statement().await }).await {
            taken?;
        }
        self.try_refresh().await?;
        self.try_out(&deployment).await
    }

    /// Starts a server once, if somebody would take its events and no host knows whether it sends
    /// any. If it does not, it is stopped again.
    async fn try_out(&self, deployment: &Deployment) -> Result<(), Hindrance> {
        let release = self.context.release();
        let present = set_up(&release);
        let is_due = || {
            self.knowledge.lock().known_set_up != present
                && self.are_possible()
                && !self.are_needed()
                && !self.is_elsewhere
        };
        if !is_due() || lasting_grants(deployment).await?.is_empty() {
            return Ok(());
        }
        let _ = release.loaded().await;
        sleep(TRIAL_DELAY).await;
        if !is_due() {
            return Ok(());
        }
        self.knowledge.lock().is_on_trial = true;
        let begun = self.try_refresh().await;
        let servers: Vec<_> = {
            let running = self.running.lock().await;
            let supervisors = running.values().map(Resident::supervisor);
            supervisors.filter_map(|it| it.latest()).collect()
        };
        for server in &servers {
            let _ = timeout(SLOW_POLL, server.ready()).await;
        }
        {
            let mut knowledge = self.knowledge.lock();
            knowledge.is_on_trial = false;
            if !servers.is_empty() {
                knowledge.known_set_up = present;
            }
        }
        self.try_refresh().await.and(begun)
    }

    async fn end_unattended(&self) {
        let mut running = self.running.lock().await;
        let ending = running.extract_if(|_, resident| resident.is_away());
        let ending: Vec<_> = ending.map(|(_, resident)| resident.end(false)).collect();
        join_all(ending).await;
    }

    fn report(&self, hindrance: &Hindrance) {
        self.context.warn(format_args!(
            "Cannot keep the server running for its subscribers: {hindrance}"
        ));
    }

    /// Brings the residents in line with the stored grants, the release and the secrets. When this
    /// returns, whatever lost a permission has stopped.
    pub async fn refresh(&self) {
        if let Err(hindrance) = Box::pin(self.try_refresh()).await {
            self.report(&hindrance);
            self.woken.notify_one();
        }
    }

    async fn try_refresh(&self) -> Result<(), Hindrance> {
        let mut running = self.running.lock().await;
        let draining = &self.context.shutdown.draining;
        let Some(deployment) = self
            .deployment
            .upgrade()
            .filter(|_| !draining.is_cancelled())
        else {
            return Ok(());
        };
        let audiences = match self.audiences(&deployment, running.keys()).await {
            Ok(audiences) => audiences,
            Err(hindrance) => {
                // A narrower policy must bite even while the store cannot be read.
                join_all(running.values().map(|it| it.supervisor().narrow())).await;
                return Err(hindrance);
            }
        };
        let mut outcome = Ok(());
        for audience in &audiences {
            outcome = outcome.and(self.settle(&deployment, &mut running, audience).await);
        }
        outcome
    }

    /// Everybody who has a resident here, or may need one.
    async fn audiences(
        &self,
        deployment: &Deployment,
        running: impl Iterator<Item = &Key>,
    ) -> Result<Vec<Audience>, Hindrance> {
        let mut keys: HashSet<Key> = running.cloned().collect();
        let (are_needed, is_on_trial) = (self.are_needed(), self.knowledge.lock().is_on_trial);
        let mut grants = Vec::new();
        if are_needed || is_on_trial || !keys.is_empty() {
            grants = lasting_grants(deployment).await?;
        }
        let offer = deployment.offer();
        let mut waiting = Vec::new();
        if are_needed {
            let takers = grants
                .iter()
                .filter(|(_, grant)| takes_events(&Permit::new(&offer, grant)));
            waiting.extend(takers.map(|(key, _)| key.clone()));
            let copies = self.roster.copies();
            keys.extend(copies.iter().map(|it| it.attachment.subscriber()));
        } else if is_on_trial {
            waiting.extend(grants.first().map(|(key, _)| key.clone()));
        }
        keys.extend(waiting.iter().cloned());
        let mut grants: HashMap<_, _> = grants.into_iter().collect();
        let audiences = keys.into_iter().map(|subscriber| Audience {
            grant: grants.remove(&subscriber),
            is_waiting: waiting.contains(&subscriber),
            subscriber,
        });
        let audiences = audiences.collect();
        self.knowledge.lock().waiting = waiting;
        Ok(audiences)
    }

    /// Ends, keeps or begins one subscriber's resident.
    async fn settle(
        &self,
        deployment: &Arc<Deployment>,
        running: &mut HashMap<Key, Resident>,
        audience: &Audience,
    ) -> Result<(), Hindrance> {
        let key = &audience.subscriber;
        let contender = self.roster.contender(key.as_ref());
        if let Some(resident) = running.get_mut(key) {
            resident.set_grant(audience.grant.clone()).await;
            let (is_away, is_abandoned) = (resident.is_away(), resident.is_abandoned());
            let stays = if is_away {
                audience.is_waiting && contender.is_none()
            } else {
                self.are_needed() && !is_abandoned
            };
            let is_displaced = stays && !resident.holds_lease().await.unwrap_or(true);
            if stays && !is_displaced {
                return resident.keep_up(audience).await;
            }
            if let Some(resident) = running.remove(key) {
                resident.end(is_displaced).await;
            }
            let is_unused = is_away || is_abandoned && contender.is_none();
            if let (Some(gone), None, true) = (key, &audience.grant, is_unused) {
                ServerChannels::of(gone).clear(&self.context.scope).await?;
            }
        }
        let should_begin = match key {
            Some(_) => audience.is_waiting || contender.is_some() && self.are_needed(),
            // A session that has no grant yet is about to end the stand-in.
            None => audience.is_waiting && self.roster.copies().is_empty(),
        };
        if should_begin
            && let Some(resident) =
                Resident::begin(deployment, &self.roster, audience, contender.as_deref()).await?
        {
            let resident = running.entry(key.clone()).or_insert(resident);
            resident.keep_up(audience).await?;
            if let Some(shared) = &self.announce_in {
                shared.announce(ChangeTopic::Callers).await?;
            }
        }
        Ok(())
    }
}

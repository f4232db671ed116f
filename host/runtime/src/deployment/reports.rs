//! What an operator can see of a deployment. Nothing here changes it, or settles an event.

use std::{collections::BTreeSet, sync::Arc};

use vivarium_policy::{Grant, Name, Permit};
use vivarium_protocol::Revision;
use vivarium_store::{
    ChangeTopic, Event, Job, JobKind, Millis, Result, StandIn, Subscriber, SubscriberId, Unclaimed,
};

use super::Deployment;
use crate::{background::is_background, backoff::SLOW_POLL};

const PAGE: usize = 100;

pub struct OpenSession {
    pub subscriber: Arc<SubscriberId>,
    pub opened: Millis,
    /// The revision is unknown until the session's first request.
    pub revision: Option<Revision>,
    pub is_mcpl: bool,
    pub permit: Arc<Permit>,
}

/// What decides whether a deployment's background work runs.
pub struct WorkStatus {
    pub stand_in: StandIn,
    /// The events that wait for a subscriber, if the deployment has no lasting one.
    pub unclaimed: Option<Unclaimed>,
    /// The feature sets that have background handlers, and that no grant in force enables.
    pub paused: BTreeSet<Name>,
}

impl Deployment {
    /// The sessions that are open on this host.
    pub fn open_sessions(&self) -> Vec<OpenSession> {
        let bindings = self.sessions.open_bindings();
        bindings.iter().map(|it| it.describe()).collect()
    }

    pub fn session_count(&self) -> usize {
        self.sessions.count()
    }

    /// Every subscriber, with the permit that its latest grant comes to now.
    pub async fn subscribers(&self) -> Result<Vec<(Subscriber, Permit)>> {
        let subscribers = self.context.scope.subscribers().await?.list;
        let offer = self.offer();
        let with_permit = |subscriber: Subscriber| {
            let grant = serde_json::from_str(&subscriber.grant).unwrap_or(Grant::NOTHING);
            (subscriber, Permit::new(&offer, &grant))
        };
        Ok(subscribers.into_iter().map(with_permit).collect())
    }

    /// Gives None if the plugin has neither events nor background work.
    pub async fn work_status(&self) -> Result<Option<WorkStatus>> {
        let (release, scope) = (self.context.release(), &self.context.scope);
        if !release.is_live() {
            return Ok(None);
        }
        let grants = self.background.grants_in_force().await?;
        let union = grants.union(&release.offer);
        let handlers = release.surface.handlers.iter();
        let paused = handlers
            .filter(|handler| is_background(handler.kind))
            .filter_map(|handler| handler.feature_set.clone())
            .filter(|set| !union.as_ref().is_some_and(|it| it.enables(Some(set))));
        Ok(Some(WorkStatus {
            paused: paused.collect(),
            stand_in: scope.stand_in().await?,
            unclaimed: scope.unclaimed().await?,
        }))
    }

    /// Every timer that is set, soonest first.
    pub async fn timers(&self) -> Result<Vec<Job>> {
        self.context.scope.all_jobs(JobKind::Timer).await
    }

    /// The number of the newest event, or 0.
    pub async fn last_event(&self) -> Result<u64> {
        let newest = self.context.scope.recent(1).await?;
        Ok(newest.last().map_or(0, |event| event.seq))
    }

    /// The events that follow this number, or else the newest.
    pub async fn events(&self, after: Option<u64>) -> Result<Vec<Event>> {
        match after {
            Some(seq) => self.context.scope.events_after(seq, PAGE).await,
            None => self.context.scope.recent(PAGE).await,
        }
    }

    /// Waits for events that follow this number, whoever they are addressed to.
    pub async fn events_after(&self, seq: u64) -> Result<Vec<Event>> {
        let scope = &self.context.scope;
        let mut changes = scope.changes(&[ChangeTopic::Events]);
        loop {
            let events = scope.events_after(seq, PAGE).await?;
            if !events.is_empty() {
                return Ok(events);
            }
            let _ = tokio::time::timeout(SLOW_POLL, changes.changed()).await;
        }
    }
}

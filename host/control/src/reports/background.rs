//! Whether a deployment's background work runs, and on whose word.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_runtime::{Deployment, WorkStatus};
use vivarium_store::StandIn;

use crate::{Isolate, Result};

/// What allows a deployment's timers, webhooks and other background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunsUnder {
    /// No subscriber has come yet, so the policy stands in for a plain client's grant.
    Policy,
    /// The work runs under the grants of the subscribers.
    Subscribers,
    /// Each caller has work of its own, under its own subscribers or else the policy.
    Callers,
    /// An earlier version left the work waiting, and it waits for a change or a subscriber.
    Deferred,
    /// Every subscriber has lapsed or been revoked, and the work waits for another.
    Nobody,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BackgroundView {
    pub under: RunsUnder,
    /// The feature sets that have background handlers, and that no grant in force enables.
    pub paused: Vec<String>,
    /// The number of events that wait for a subscriber, while the deployment has none.
    pub waiting: u64,
    /// The number of events that have expired while they waited for the first subscriber.
    pub expired: u64,
}

impl BackgroundView {
    /// Gives None for a plugin that has neither events nor background work.
    pub(super) async fn of(deployment: &Deployment, isolate: Isolate) -> Result<Option<Self>> {
        let Some(WorkStatus {
            stand_in,
            unclaimed,
            mut paused,
        }) = deployment.work_status().await?
        else {
            return Ok(None);
        };
        let under = match stand_in {
            _ if isolate == Isolate::Caller => RunsUnder::Callers,
            StandIn::Active => RunsUnder::Policy,
            StandIn::Deferred => RunsUnder::Deferred,
            StandIn::Ended if unclaimed.is_some() => RunsUnder::Nobody,
            StandIn::Ended => RunsUnder::Subscribers,
        };
        // The deployment's own state says nothing about that of its callers.
        if under == RunsUnder::Callers {
            paused.clear();
        }
        let unclaimed = unclaimed.filter(|_| under != RunsUnder::Callers);
        Ok(Some(Self {
            under,
            paused: paused.iter().map(ToString::to_string).collect(),
            waiting: unclaimed.map_or(0, |events| events.waiting),
            expired: unclaimed.map_or(0, |events| events.expired),
        }))
    }

    /// Whether no work runs until somebody acts.
    pub fn is_stalled(&self) -> bool {
        matches!(self.under, RunsUnder::Deferred | RunsUnder::Nobody)
    }

    /// A sentence that says what allows the work, or what it waits for.
    pub fn summary(&self) -> &'static str {
        match self.under {
            RunsUnder::Policy => "Runs under the policy, until the first subscriber connects",
            RunsUnder::Subscribers => "Runs under its subscribers' grants",
            RunsUnder::Callers => "Runs for each caller that has come, apart from the others",
            RunsUnder::Deferred => {
                "Waits, as it did before the host's upgrade, until it is changed or a subscriber \
                 connects"
            }
            RunsUnder::Nobody => "Waits for a subscriber, since the earlier ones are gone",
        }
    }

    /// A sentence about the events that no subscriber has taken, if there are any.
    pub fn backlog(&self) -> Option<String> {
        let Self {
            waiting, expired, ..
        } = self;
        (waiting + expired > 0)
            .then(|| format!("{waiting} waiting for a subscriber, {expired} expired"))
    }
}

//! Starting and stopping callers while no request asks for them.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use vivarium_runtime::{Deployment, Level};

use super::{Callers, Priority, Started};
use crate::{Result, reconcile::site::retries::backoff};

/// A caller with no session and no subscriber stops after one to two of these. Its rate limits have
/// refilled by then.
const IDLE: Duration = Duration::from_secs(300);
/// How often due work is looked for, while some caller with a subscriber has no place.
const OVERFLOW_POLL: Duration = Duration::from_secs(1);
/// This pause lets a burst of changes share one look at the store.
const GAP: Duration = Duration::from_millis(250);

impl Callers {
    /// Starts and stops callers, for as long as the site's own deployment does.
    pub(super) async fn keep_up(self: Arc<Self>, main: Arc<Deployment>, wake_upkeep: Arc<Notify>) {
        let mut failures = 0;
        let mut pause = None;
        loop {
            tokio::select! {
                biased;
                () = main.stopping() => return,
                () = wake_upkeep.notified() => {}
                () = sleep(pause.unwrap_or(IDLE)) => {
                    if pause.is_none() && self.running.read().is_empty() {
                        continue;
                    }
                }
            }

            let looked = self.look(&main).await;

            if main.is_stopping() {
                return;
            }
            pause = match &looked {
                Ok(is_overflowing) => is_overflowing.then_some(OVERFLOW_POLL),
                Err(_) => Some(backoff(failures)),
            };
            failures = if looked.is_ok() {
                0
            } else {
                failures.saturating_add(1)
            };
            self.note_trouble(
                looked
                    .err()
                    .map(|error| format!("A caller cannot start: {}", error.public())),
            );
            sleep(GAP).await;
        }
    }

    /// Does one round of upkeep. Returns whether some caller has background work and no place.
    async fn look(&self, main: &Deployment) -> Result<bool> {
        let have_places = self.start_subscribed().await;
        // A caller that cannot start must not keep the others from their upkeep.
        let is_overflowing = !matches!(have_places, Ok(true)) && main.has_background_work();
        self.stop_idle().await;
        if is_overflowing {
            self.start_each(main.due_callers().await?, Priority::Work)
                .await?;
        }
        have_places.map(|_| is_overflowing)
    }

    /// Starts the callers that have a subscriber, as far as there are free places. Returns whether
    /// all had one.
    pub async fn start_subscribed(&self) -> Result<bool> {
        let subscribed = {
            let mut isolation = self.isolation.lock().await;
            let Some(isolation) = isolation.as_mut() else {
                return Ok(true);
            };
            let subscribed = isolation.main.subscribed_callers().await?;
            isolation.subscribed = subscribed.iter().cloned().collect();
            subscribed
        };
        self.start_each(subscribed, Priority::FreePlace).await
    }

    /// Starts these callers, and returns whether all had a place. A failure is returned once the
    /// others have had their turn.
    async fn start_each(&self, mut identities: Vec<String>, priority: Priority) -> Result<bool> {
        identities.retain(|identity| self.running(identity).is_none());
        let mut plugin = None;
        let mut outcome = Ok(true);
        for identity in identities {
            match self.try_start(&identity, priority, &mut plugin).await {
                Ok(Started::Running(_)) => {}
                Ok(Started::NoPlace(_)) => return outcome.map(|_| false),
                Ok(Started::NotIsolated) => break,
                // Without the plugin's file, none can start.
                Err(error) if plugin.is_none() => return Err(error),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn stop_idle(&self) {
        let isolation = self.isolation.lock().await;
        let Some(isolation) = isolation.as_ref() else {
            return;
        };
        for (deployment, used) in self.idle_for(IDLE) {
            if deployment.session_count() == 0 && !isolation.subscribed.contains(&deployment.caller)
            {
                self.stop_unless_used(&deployment, used).await;
            }
        }
    }

    fn note_trouble(&self, trouble: Option<String>) {
        let mut known = self.trouble.lock();
        if let Some(trouble) = trouble.as_ref().filter(|_| *known != trouble) {
            self.launcher.log(Level::Error, "", trouble);
        }
        *known = trouble;
    }
}

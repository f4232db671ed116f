//! Keeps a session's registered channels equal to those that the plugin declares and the grant
//! allows (MCPL §14.5).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::Value;
use tokio::time::{sleep, timeout};
use vivarium_policy::Permit;
use vivarium_protocol::{Method, json::Object, object};
use vivarium_quota::{Held, Weigh as _};
use vivarium_sandbox::Topic;
use vivarium_store::{ChangeTopic, Result, Transaction};

use crate::{
    backend,
    backoff::{IDLE_POLL, backoff},
    deployment::Context,
    session::guard::{self, Guard},
};

const PATIENCE: Duration = Duration::from_secs(30);
/// Changes closer together than this go out as one, so a plugin cannot flood an agent with them.
const PACE: Duration = Duration::from_millis(100);

/// The descriptors of channels, by their ids.
type Channels = BTreeMap<String, Object>;

pub(crate) struct ChannelRegistry {
    context: Arc<Context>,
    guard: Arc<Guard>,
    state: tokio::sync::Mutex<Registration>,
    /// Counts the grants. An agent narrows by channel on its own side, so two that read alike may
    /// differ.
    grants: AtomicU64,
    /// Whether a grant lacked `channels.register`, however briefly, so that the agent may have
    /// forgotten every channel.
    has_lapsed: AtomicBool,
}

#[derive(Default)]
struct Registration {
    /// The channels that the agent has been told of, once it has had `channels/register`.
    told: Option<Channels>,
    /// Counts `told` towards the tenant's `memory`.
    _held: Option<Held>,
    refused: BTreeSet<String>,
    basis: Option<Basis>,
}

/// What the channels that an agent has been told of were derived from.
struct Basis {
    edition: Option<Vec<u8>>,
    permit: Arc<Permit>,
    grants: u64,
}

impl Basis {
    fn has_grant_of(&self, other: &Self) -> bool {
        self.grants == other.grants && Arc::ptr_eq(&self.permit, &other.permit)
    }
}

/// The request that brings an agent up to date.
struct Update {
    method: Method,
    params: Object,
    /// The channels that it adds or changes, any of which the agent may refuse.
    submitted: BTreeSet<String>,
}

impl ChannelRegistry {
    pub(super) fn new(context: &Arc<Context>, guard: &Arc<Guard>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            guard: guard.clone(),
            state: Default::default(),
            grants: AtomicU64::new(0),
            has_lapsed: AtomicBool::new(false),
        })
    }

    /// Hears of every permit that comes into force.
    pub fn note_permit(&self, permit: &Permit) {
        if guard::require_method(permit, Method::RegisterChannels).is_err() {
            self.has_lapsed.store(true, SeqCst);
        }
        self.grants.fetch_add(1, SeqCst);
    }

    /// Reads the declared channels that a permit shows.
    pub async fn visible(
        &self,
        transaction: &mut Transaction,
        permit: &Permit,
    ) -> Result<Channels> {
        let (release, subscriber) = (self.context.release(), self.guard.subscriber());
        backend::channels(&release, subscriber, permit, transaction).await
    }

    pub(super) async fn keep_registered(&self) {
        let mut changes = self.context.scope.changes(&[ChangeTopic::Offering]);
        let mut grants = self.guard.changes();
        loop {
            self.register(&mut *self.state.lock().await).await;
            let is_granted = self.guard.check(Method::RegisterChannels).is_ok();
            tokio::select! {
                _ = grants.changed() => {}
                _ = timeout(IDLE_POLL, changes.changed()), if is_granted => sleep(PACE).await,
            }
        }
    }

    /// Whether the agent has accepted a channel, once it has been told of every change so far.
    pub(super) async fn is_registered(&self, channel: &str) -> bool {
        let mut registration = self.state.lock().await;
        self.register(&mut registration).await;
        let told = registration.told.as_ref();
        told.is_some_and(|told| told.contains_key(channel))
            && !registration.refused.contains(channel)
    }

    async fn register(&self, registration: &mut Registration) {
        for failures in 0.. {
            match Box::pin(self.try_register(registration)).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => self
                    .context
                    .warn(format_args!("Cannot read the channels: {error}")),
            }
            sleep(backoff(failures).min(PATIENCE)).await;
        }
    }

    /// Gives false if the agent was busy or silent, or the tenant has no memory to spare.
    async fn try_register(&self, registration: &mut Registration) -> Result<bool> {
        let cleared = self.guard.clear(Method::RegisterChannels, None).await;
        let grants = self.grants.load(SeqCst);
        if self.has_lapsed.swap(false, SeqCst) || cleared.is_err() {
            *registration = Registration::default();
        }
        let Ok(slot) = cleared else {
            return Ok(true);
        };
        let mut transaction = self.context.scope.begin();
        let basis = Basis {
            edition: Topic::Channels.edition(&mut transaction).await?,
            permit: slot.permit().clone(),
            grants,
        };
        let earlier = registration.basis.as_ref();
        let same_grant = earlier.filter(|earlier| earlier.has_grant_of(&basis));
        if same_grant.is_some_and(|earlier| earlier.edition == basis.edition) {
            return Ok(true);
        }
        let is_new_grant = same_grant.is_none();

        let wanted = self.visible(&mut transaction, &basis.permit).await?;
        let weight: usize = wanted.values().map(|channel| channel.weight()).sum();
        let mut held = self.context.account().hold();
        // The list is also copied into the request, and compared with a copy of the last one.
        if !held.try_cover(3 * weight) {
            return Ok(false);
        }
        if let Some(update) = registration.update_to(&wanted, is_new_grant) {
            let (_, answer) = slot.ask(update.method, &update.params, PATIENCE);
            let refused = match answer.await {
                Some(Ok(result)) => refusals(&result),
                Some(Err(error)) if !error.is_transient() => update.submitted.clone(),
                _ => return Ok(false),
            };
            if let Some(first) = refused.first() {
                let count = refused.len();
                self.context.warn(format_args!(
                    "An agent refused {count} of the channels, such as {first}"
                ));
            }
            let known = &mut registration.refused;
            known.retain(|id| wanted.contains_key(id) && !update.submitted.contains(id));
            known.extend(refused.intersection(&update.submitted).cloned());
            held.shrink_to(weight);
            registration.told = Some(wanted);
            registration._held = Some(held);
        }
        registration.basis = Some(basis);
        Ok(true)
    }
}

impl Registration {
    /// Gives None if the agent is up to date.
    fn update_to(&self, wanted: &Channels, is_new_grant: bool) -> Option<Update> {
        // A new grant may admit what the last one refused.
        let mut told = self.told.clone().unwrap_or_default();
        told.retain(|id, _| !(is_new_grant && self.refused.contains(id)));
        let (mut added, mut updated, mut submitted) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (id, channel) in wanted {
            match told.get(id) {
                None => added.push(channel),
                Some(known) if known != channel => updated.push(channel),
                Some(_) => continue,
            }
            submitted.insert(id.clone());
        }
        let removed: Vec<_> = told.keys().filter(|id| !wanted.contains_key(*id)).collect();
        if submitted.is_empty() && removed.is_empty() {
            return None;
        }
        // Both go as requests, which is the form that every agent may demand.
        let (method, params) = if self.told.is_none() {
            (Method::RegisterChannels, object! {"channels": added})
        } else {
            let params = object! {"added": added, "removed": removed, "updated": updated};
            (Method::ChannelsChanged, params)
        };
        Some(Update {
            method,
            params,
            submitted,
        })
    }
}

fn refusals(result: &Object) -> BTreeSet<String> {
    let results = result
        .get("results")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    results
        .filter(|item| item["accepted"] == false)
        .filter_map(|item| item["id"].as_str().map(String::from))
        .collect()
}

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

use serde_json::{Value, json};
use vivarium_policy::{HandlerKind, Permit};
use vivarium_protocol::{json::Object, mcpl::Capability};
use vivarium_sandbox::{Declared, Held, Weigh as _};

use super::Session;
use crate::{background::IDLE_POLL, backoff::backoff};

const PATIENCE: Duration = Duration::from_secs(30);
/// Changes closer together than this go out as one, so a plugin cannot flood an agent with them.
const PACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Registrar {
    state: tokio::sync::Mutex<Registration>,
    /// Counts the grants. An agent narrows by channel on its own side, so two that read alike may
    /// differ.
    grants: AtomicU64,
    /// A grant lacked `channels.register`, however briefly, so the agent may have forgotten every
    /// channel.
    has_lapsed: AtomicBool,
}

impl Registrar {
    pub fn note_grant(&self, permit: &Permit) {
        self.has_lapsed.fetch_or(
            !permit.capabilities().has(Capability::ChannelsRegister),
            SeqCst,
        );
        self.grants.fetch_add(1, SeqCst);
    }
}

#[derive(Default)]
struct Registration {
    /// What the agent has been told, by id. None before `channels/register`.
    told: Option<BTreeMap<String, Object>>,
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

impl Session {
    pub(super) fn visible_channels(
        &self,
        declared: BTreeMap<String, Declared>,
        permit: &Permit,
    ) -> BTreeMap<String, Object> {
        let release = self.deployment.release();
        let is_visible = |channel: &Declared| {
            let handler = release
                .surface
                .handler(HandlerKind::Channel, &channel.handler);
            handler.is_some_and(|handler| permit.enables(handler.feature_set.as_deref()))
        };
        declared
            .into_iter()
            .filter(|(_, channel)| is_visible(channel))
            .map(|(id, channel)| (id, channel.descriptor))
            .collect()
    }

    pub(super) async fn keep_channels_registered(&self) {
        let (mut changes, mut grants) = (
            self.deployment.scope.changes(),
            self.receipts.owed.subscribe(),
        );
        loop {
            self.register(&mut *self.registration.state.lock().await)
                .await;
            let is_granted = self
                .authority
                .permit()
                .capabilities()
                .has(Capability::ChannelsRegister);
            tokio::select! {
                _ = grants.changed() => {}
                _ = tokio::time::timeout(IDLE_POLL, changes.changed()), if is_granted => tokio::time::sleep(PACE).await,
            }
        }
    }

    /// Whether the agent has accepted a channel, once it has been told of every change so far.
    pub(super) async fn is_registered(&self, channel: &str) -> bool {
        let mut registration = self.registration.state.lock().await;
        self.register(&mut registration).await;
        registration
            .told
            .as_ref()
            .is_some_and(|told| told.contains_key(channel))
            && !registration.refused.contains(channel)
    }

    async fn register(&self, registration: &mut Registration) {
        for failures in 0.. {
            match Box::pin(self.try_register(registration)).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => self
                    .deployment
                    .warn(format_args!("Cannot read the channels: {error}")),
            }
            tokio::time::sleep(backoff(failures).min(PATIENCE)).await;
        }
    }

    /// False if the agent was busy or silent, or the tenant has no memory to spare.
    async fn try_register(&self, registration: &mut Registration) -> vivarium_store::Result<bool> {
        let floor = self.floor().await;
        let permit = floor.ticket.term.permit.clone();
        let grants = self.registration.grants.load(SeqCst);
        if self.registration.has_lapsed.swap(false, SeqCst) {
            *registration = Registration::default();
        }
        if !permit.capabilities().has(Capability::ChannelsRegister) {
            *registration = Registration::default();
            return Ok(true);
        }
        let mut transaction = self.deployment.scope.begin();
        let edition = vivarium_sandbox::Topic::Channels
            .edition(&mut transaction)
            .await?;
        let is_same_grant = registration
            .basis
            .as_ref()
            .is_some_and(|basis| basis.grants == grants && Arc::ptr_eq(&basis.permit, &permit));
        if is_same_grant
            && registration
                .basis
                .as_ref()
                .is_some_and(|basis| basis.edition == edition)
        {
            return Ok(true);
        }
        let wanted = self.visible_channels(Declared::all(&mut transaction).await?, &permit);
        let (weight, mut held) = (
            wanted.values().map(|channel| channel.weight()).sum(),
            self.deployment.account().hold(),
        );
        // The list is also copied into the request, and compared with a copy of the last one.
        if !held.try_cover(3 * weight) {
            return Ok(false);
        }
        // A new grant may admit what the last one refused.
        let mut told = registration.told.clone().unwrap_or_default();
        told.retain(|id, _| is_same_grant || !registration.refused.contains(id));
        let (updated, added): (Vec<_>, Vec<_>) = wanted
            .iter()
            .filter(|(id, channel)| told.get(*id) != Some(channel))
            .partition(|(id, _)| told.contains_key(*id));
        let removed: Vec<_> = told.keys().filter(|id| !wanted.contains_key(*id)).collect();

        if !(added.is_empty() && updated.is_empty() && removed.is_empty()) {
            let descriptors = |channels: &[(&String, &Object)]| {
                channels
                    .iter()
                    .map(|(_, channel)| Value::Object((*channel).clone()))
                    .collect::<Vec<_>>()
            };
            // Always the Request form, which every agent may demand.
            let (method, params) = match registration.told {
                None => (
                    "channels/register",
                    json!({"channels": descriptors(&added)}),
                ),
                Some(_) => (
                    "channels/changed",
                    json!({"added": descriptors(&added), "removed": removed, "updated": descriptors(&updated)}),
                ),
            };
            let submitted: BTreeSet<_> = added
                .iter()
                .chain(&updated)
                .map(|(id, _)| (*id).clone())
                .collect();
            let refused = match self.send_request(floor, method, params, PATIENCE).1.await {
                Some(Ok(result)) => refusals(&result),
                Some(Err(error)) if !error.is_transient() => submitted.clone(),
                _ => return Ok(false),
            };
            if let Some(first) = refused.first() {
                self.deployment.warn(format_args!(
                    "An agent refused {} of the channels, such as {first}",
                    refused.len()
                ));
            }
            registration
                .refused
                .retain(|id| wanted.contains_key(id) && !submitted.contains(id));
            registration
                .refused
                .extend(refused.intersection(&submitted).cloned());
            held.shrink_to(weight);
            (registration.told, registration._held) = (Some(wanted), Some(held));
        }
        registration.basis = Some(Basis {
            edition,
            permit,
            grants,
        });
        Ok(true)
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

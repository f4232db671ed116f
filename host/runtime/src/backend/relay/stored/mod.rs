//! Answering handshakes and lists without starting a server.
//!
//! The [`Recorder`] stores what a server says before its first call. A later session gets the
//! approved part of that, until it has a request that only the server can answer.

mod recorder;
mod shelf;

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use vivarium_protocol::{Digest, List, json::Object};
use vivarium_quota::{Held, parsing_overhead};

pub(super) use self::{recorder::Recorder, shelf::key};
use super::{attachment::Client, server::client_capabilities};
use crate::{
    deployment::Release,
    members::{Members, member},
    session::Binding,
};

const HANDSHAKE: &str = "handshake";

/// The part of a server's handshake that reaches agents, before approval.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub info: Option<Value>,
    pub instructions: Option<String>,
}

/// What one client has been given from the store.
pub(super) struct Shown {
    /// The key of the answers, and the digest of each list that no server has confirmed.
    answers: Mutex<Option<(Digest, BTreeMap<&'static str, Digest>)>>,
    following: Once,
}

/// The stored answers that fit one session.
pub(super) struct Stored {
    pub release: Arc<Release>,
    client: Arc<Client>,
    parts: Members,
    _held: Held,
}

impl Stored {
    /// Gives None if the server must be asked.
    pub async fn find(client: &Arc<Client>) -> Option<Self> {
        let binding = &client.binding;
        let release = binding.context().release();
        if release.may_change() || binding.deployment.servers.are_always_asked() {
            return None;
        }
        let key = key_of(binding, &release);
        let parts = shelf::read(&binding.context().scope, key).await.ok()?;
        if !parts.contains_key(HANDSHAKE) {
            return None;
        }
        // The text is parsed, and then copied into a catalog.
        let weigh = |part: &RawValue| 3 * (part.get().len() + parsing_overhead(part.get()));
        let mut held = binding.context().account().hold();
        held.cover(parts.values().map(|it| weigh(it)).sum()).ok()?;
        client.shown.begin(key, binding);
        Some(Self {
            release,
            client: client.clone(),
            parts,
            _held: held,
        })
    }

    pub fn greeting(&self) -> Option<Greeting> {
        member(&self.parts, HANDSHAKE)
    }

    /// Gives None if no session has asked a server for this list.
    pub fn list(&self, list: List) -> Option<Vec<Object>> {
        let text = self.parts.get(list.key())?.get();
        if let Some((_, digests)) = &mut *self.client.shown.answers.lock() {
            digests.insert(list.key(), Digest::of(text.as_bytes()));
        }
        serde_json::from_str(text).ok()
    }
}

fn key_of(binding: &Binding, release: &Release) -> Digest {
    let (permit, client) = (binding.guard.permit(), client_capabilities(&binding.agent));
    key(binding.context(), release, &permit, &client)
}

impl Shown {
    pub fn new() -> Self {
        Self {
            answers: Mutex::default(),
            following: Once::new(),
        }
    }

    /// With no server to do it, a task tells the client when more has been approved.
    fn begin(&self, key: Digest, binding: &Arc<Binding>) {
        self.answers.lock().get_or_insert((key, BTreeMap::new()));
        self.following.call_once(|| {
            let (mut approvals, own) = (binding.deployment.approval.changes(), binding.clone());
            binding.agent.spawn_until_closed(async move {
                while approvals.changed().await.is_ok() {
                    announce(&own);
                }
            });
        });
    }

    /// Tells the client if what it was given is of another plugin, policy or secret than it has now.
    pub fn check(&self, binding: &Binding) {
        let is_outdated =
            |(key, _): &mut (Digest, _)| *key != key_of(binding, &binding.context().release());
        if self.answers.lock().take_if(is_outdated).is_some() {
            announce(binding);
        }
    }

    pub fn is_unconfirmed(&self, list: List) -> bool {
        let answers = self.answers.lock();
        answers
            .as_ref()
            .is_some_and(|it| it.1.contains_key(list.key()))
    }

    /// Whether the client was given this list from the store, and that is not `real`.
    fn differs(&self, list: List, real: Option<&RawValue>) -> bool {
        let mut answers = self.answers.lock();
        let shown = answers.as_mut().and_then(|it| it.1.remove(list.key()));
        shown.is_some() && shown != real.map(|it| Digest::of(it.get().as_bytes()))
    }
}

fn announce(binding: &Binding) {
    for list in List::ANNOUNCED {
        binding.changes.report_list(list);
    }
    binding.changes.wake();
}

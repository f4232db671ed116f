//! The children, as their deployments come, go and restart.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use vivarium_protocol::{Id, Message, RpcError, jsonrpc};

use super::{
    Aggregate, PATIENCE, State,
    lists::Shelf,
    names::{Prefix, split_uri},
    relabel::Label,
};
use crate::{
    Deployment,
    session::{Handled, Outlet, Session, proxy::Members},
};

/// A child numbers its requests from its serial shifted by this, so an answer's id says whose it
/// is.
pub(in crate::session) const ID_BITS: u32 = 32;

pub(super) struct Child {
    pub session: Arc<Session>,
    pub label: Arc<Label>,
    serial: u64,
    last_asked: AtomicU64,
    /// Whether the agent has sent a grant since this deployment was in the manifest.
    pub is_granted: AtomicBool,
    /// What it answered to `initialize`, once it has.
    pub introduction: tokio::sync::SetOnce<Members>,
    /// The names that had to be altered, and what they stand for.
    pub altered: Mutex<HashMap<String, String>>,
    pub shelf: Mutex<Shelf>,
}

impl Child {
    pub fn attach(&self, outlet: &Outlet) {
        let label = self.label.clone();
        self.session
            .attach(outlet.through(move |message| label.apply(message)));
    }

    /// Hands it a request of the aggregate's own at once. The future gives the result as the child
    /// wrote it.
    pub fn ask<P: Serialize>(
        &self,
        method: &str,
        params: P,
    ) -> impl Future<Output = Result<Members, RpcError>> + use<P> {
        let id = Id::Text(format!("\n{}", self.last_asked.fetch_add(1, Relaxed)).into());
        let (outlet, mut receiver) = Outlet::new();
        let (handled, stopped) = (
            self.session
                .receive(&jsonrpc::request(&id, method, params), &outlet),
            self.stopped(),
        );
        async move {
            let mut message = if let Handled::Reply(reply) = handled {
                Some(reply)
            } else {
                None
            };
            while message.as_ref().is_none_or(|message| !message.is_response) {
                message = Some(receiver.recv().await.ok_or_else(|| stopped.clone())?);
            }
            match message
                .as_ref()
                .map(|message| Message::parse(&message.text, usize::MAX))
            {
                Some(Ok(Message::Response { outcome, .. })) => {
                    serde_json::from_str(outcome?.get()).map_err(RpcError::internal)
                }
                _ => Err(stopped),
            }
        }
    }

    pub fn stopped(&self) -> RpcError {
        RpcError::internal(format!(
            "The deployment {} stopped before it answered",
            self.session.deployment.name
        ))
    }
}

impl Aggregate {
    pub(super) fn children(&self) -> Vec<Arc<Child>> {
        self.state.lock().children.values().cloned().collect()
    }

    pub(in crate::session) fn sessions(&self) -> Vec<Arc<Session>> {
        self.state
            .lock()
            .children
            .values()
            .map(|child| child.session.clone())
            .collect()
    }

    /// Whether it has a session on this deployment.
    pub fn holds(&self, deployment: &Arc<Deployment>) -> bool {
        self.state
            .lock()
            .children
            .values()
            .any(|child| Arc::ptr_eq(&child.session.deployment, deployment))
    }

    /// The child that sent the request with this id.
    pub(super) fn asker_of(&self, id: Option<&Id>) -> Option<Arc<Child>> {
        let Some(Id::Number(id)) = id else {
            return None;
        };
        self.state
            .lock()
            .children
            .values()
            .find(|child| i128::from(child.serial) == id >> ID_BITS)
            .cloned()
    }

    pub(super) fn start(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.state.lock().is_started, true) {
            self.muster();
        }
    }

    /// Brings the children in line with the roster, without waiting for any.
    pub fn muster(self: &Arc<Self>) {
        let mut wanted: BTreeMap<_, _> = {
            let mut state = self.state.lock();
            if !state.is_started || self.closed.is_cancelled() {
                return;
            }
            let mut wanted: BTreeMap<_, _> = (self.roster)()
                .into_iter()
                .map(|(name, opening)| (Prefix::of(&name), opening))
                .collect();
            state.absent.retain(|prefix, _| wanted.contains_key(prefix));
            let gone: Vec<_> = state
                .children
                .extract_if(.., |prefix, _| !wanted.contains_key(prefix))
                .collect();
            gone.iter().for_each(|(_, child)| child.session.close());
            state.edition += gone.len() as u64;
            wanted.retain(|prefix, _| {
                state.open_child(prefix.as_str()).is_none() && !state.opening.contains_key(prefix)
            });
            state
                .opening
                .extend(wanted.keys().map(|prefix| (prefix.clone(), Instant::now())));
            wanted
        };
        while let Some((prefix, mut opening)) = wanted.pop_first() {
            if let Some(opened) = (&mut opening).now_or_never() {
                self.admit(prefix, opened);
                continue;
            }
            let this = self.clone();
            tokio::spawn(async move { this.admit(prefix, opening.await) });
        }
        self.stirred.send_replace(());
    }

    fn admit(self: &Arc<Self>, prefix: Prefix, opened: Result<Arc<Session>, String>) {
        let mut state = self.state.lock();
        state.opening.remove(&prefix);
        let earlier = state.children.remove(&prefix);
        state.edition += u64::from(earlier.is_some() || opened.is_ok());
        match opened {
            Ok(session) if self.closed.is_cancelled() => session.close(),
            Ok(session) => {
                state.last_serial += 1;
                let child = self.adopt(&state, prefix.clone(), session);
                self.regrant(&state, &child, earlier.as_deref());
                state.absent.remove(&prefix);
                state.children.insert(prefix, child);
            }
            Err(why) => drop(state.absent.insert(prefix, why)),
        }
        self.stirred.send_replace(());
    }

    /// Makes a child, and tells it what the agent has said so far.
    fn adopt(&self, state: &State, prefix: Prefix, session: Arc<Session>) -> Arc<Child> {
        session.peer.number_from(state.last_serial << ID_BITS);
        self.replica
            .get()
            .map(|replica| session.replica.set(replica.clone()));
        let (server_info, stirred) = (self.server_info.clone(), self.stirred.clone());
        let child = Arc::new(Child {
            label: Arc::new(Label {
                prefix,
                blob_base: session.blob_base.clone(),
                server_info,
                stirred,
            }),
            session,
            serial: state.last_serial,
            last_asked: AtomicU64::default(),
            is_granted: AtomicBool::default(),
            introduction: Default::default(),
            altered: Mutex::default(),
            shelf: Mutex::default(),
        });
        self.peer.outlet().inspect(|outlet| child.attach(outlet));
        self.greet(&child);
        state
            .log_level
            .iter()
            .for_each(|level| drop(child.ask("logging/setLevel", level)));
        for (prefix, uri) in state.subscriptions.keys().filter_map(|uri| split_uri(uri)) {
            if prefix == child.label.prefix.as_str() {
                drop(child.ask("resources/subscribe", json!({"uri": uri})));
            }
        }
        child
    }

    /// Musters, and gives the deployments that are starting a moment, counted from when each began.
    pub(super) async fn gather(self: &Arc<Self>) {
        self.muster();
        let latest = self.state.lock().opening.values().max().copied();
        if let Some(latest) = latest {
            timeout_at(
                latest + PATIENCE,
                self.until(|state| state.opening.is_empty()),
            )
            .await
            .ok();
        }
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut stirred = self.stirred.subscribe();
        while !holds(&self.state.lock()) {
            stirred.changed().await.ok();
        }
    }
}

impl State {
    pub(super) fn open_child(&self, prefix: &str) -> Option<Arc<Child>> {
        self.children
            .get(prefix)
            .filter(|child| !child.session.is_closed())
            .cloned()
    }
}

//! The child sessions, as their deployments come, go and restart.

mod grants;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use vivarium_policy::Grant;
use vivarium_protocol::{Method, RpcError, mcpl::Capabilities};
use vivarium_quota::Held;

use super::{
    PATIENCE, TenantDeployments,
    child::Child,
    live::{OwnChannels, RegisteredChannels},
    names::{Prefix, split_uri},
    relabel::Label,
};
use crate::{
    Session,
    members::Members,
    session::{
        Agent, Binding, Outlet,
        flow::overloaded,
        observer::SetLevel,
        peer::Peer,
        subscriptions::{URI_OVERHEAD, too_many_resources},
    },
};

/// How long a request waits for its own deployment to start.
const START_PATIENCE: Duration = Duration::from_secs(30);
const MAX_SUBSCRIPTIONS: usize = 4096;

pub(crate) struct Children {
    agent: Arc<Agent>,
    deployments: TenantDeployments,
    server_info: Arc<Value>,
    channels: Arc<RegisteredChannels>,
    state: Mutex<State>,
    /// Fires when `state` or a child's manifest may have changed.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// No deployment is entered until the agent has asked for something.
    is_started: bool,
    /// A child whose deployment is restarting stays, closed, until it is known what follows it.
    children: BTreeMap<Prefix, Arc<Child>>,
    /// The deployments whose sessions are being opened, each with the time at which that began.
    opening: BTreeMap<Prefix, Instant>,
    /// The deployments that have no child, each with the reason.
    absent: BTreeMap<Prefix, String>,
    last_serial: u64,
    /// Counts the changes to the lists that no child will announce.
    edition: u64,
    /// The parameters of the agent's `initialize`. Every child gets them, and so settles the same.
    hello: Option<Members>,
    /// The resources that the agent follows, which a child that comes later must be told.
    subscriptions: BTreeMap<String, Held>,
    /// The grant of a deployment that the agent's latest grant could not have named.
    newcomers_grant: Option<Grant>,
    /// The capabilities of the agent's latest grant. A host that took the session over knows only
    /// those that were shared out.
    granted: Capabilities,
}

impl State {
    fn open_child(&self, prefix: &str) -> Option<Arc<Child>> {
        let child = self.children.get(prefix);
        child.filter(|it| !it.session().is_closed()).cloned()
    }
}

impl Children {
    pub(super) fn new(
        agent: &Arc<Agent>,
        deployments: TenantDeployments,
        server_info: &Arc<Value>,
        channels: &Arc<RegisteredChannels>,
    ) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            deployments,
            server_info: server_info.clone(),
            channels: channels.clone(),
            state: Mutex::default(),
            changed: watch::Sender::new(()),
        })
    }

    /// Every child, including those whose deployments are restarting.
    pub(super) fn all(&self) -> Vec<Arc<Child>> {
        self.state.lock().children.values().cloned().collect()
    }

    pub(super) fn open_child(&self, prefix: &str) -> Option<Arc<Child>> {
        self.state.lock().open_child(prefix)
    }

    pub fn bindings(&self) -> Vec<Arc<Binding>> {
        self.all().iter().map(|it| it.binding().clone()).collect()
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// A number that rises whenever the lists change in a way that no child will announce.
    pub(super) fn edition(&self) -> u64 {
        self.state.lock().edition
    }

    pub(super) fn lists_changed(&self) {
        self.state.lock().edition += 1;
        self.changed.send_replace(());
    }

    pub fn is_started(&self) -> bool {
        self.state.lock().is_started
    }

    pub fn start(self: &Arc<Self>) {
        let was_started = std::mem::replace(&mut self.state.lock().is_started, true);
        if !was_started {
            self.refresh();
        }
    }

    /// Brings the children in line with the tenant's deployments, without waiting for any.
    pub fn refresh(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if !state.is_started || self.agent.closed.is_cancelled() {
            return;
        }
        let deployments = (self.deployments)().into_iter();
        let mut wanted: BTreeMap<_, _> = deployments
            .map(|(name, it)| (Prefix::of(&name), it))
            .collect();
        state.absent.retain(|prefix, _| wanted.contains_key(prefix));
        let gone = state
            .children
            .extract_if(.., |prefix, _| !wanted.contains_key(prefix));
        for (_, child) in gone.collect::<Vec<_>>() {
            child.session().close();
            state.edition += 1;
        }
        wanted.retain(|prefix, _| {
            state.open_child(prefix.as_str()).is_none() && !state.opening.contains_key(prefix)
        });
        for prefix in wanted.keys() {
            state.opening.insert(prefix.clone(), Instant::now());
        }
        drop(state);

        for (prefix, mut opening) in wanted {
            if let Some(opened) = (&mut opening).now_or_never() {
                self.add(prefix, opened);
            } else {
                let this = self.clone();
                tokio::spawn(async move { this.add(prefix, opening.await) });
            }
        }
        self.changed.send_replace(());
    }

    fn add(&self, prefix: Prefix, opened: Result<Arc<Session>, String>) {
        let mut state = self.state.lock();
        state.opening.remove(&prefix);
        let earlier = state.children.remove(&prefix);
        state.edition += u64::from(earlier.is_some() || opened.is_ok());
        match opened {
            Ok(session) if self.agent.closed.is_cancelled() => session.close(),
            Ok(session) => {
                state.last_serial += 1;
                let blob_base = session.blob_base().clone();
                let label = |binding: &Arc<Binding>| Label {
                    prefix: prefix.clone(),
                    blob_base,
                    server_info: self.server_info.clone(),
                    channels: OwnChannels::new(&self.channels, binding),
                    changed: self.changed.clone(),
                };
                if let Some(child) = Child::new(session, label, state.last_serial) {
                    self.bring_up_to_date(&state, &child);
                    self.grant_newcomer(&mut state, &child, earlier.as_deref());
                    state.absent.remove(&prefix);
                    state.children.insert(prefix, child);
                }
            }
            Err(why) => {
                state.absent.insert(prefix, why);
            }
        }
        self.changed.send_replace(());
    }

    /// Tells a new child what the agent has said so far.
    fn bring_up_to_date(&self, state: &State, child: &Arc<Child>) {
        if let Some(replica) = self.agent.replica() {
            child.binding().agent.set_replica(replica.clone());
        }
        if let Some(outlet) = self.agent.peer.outlet() {
            child.session().attach(child.relabelled(&outlet));
        }
        if let Some(hello) = &state.hello {
            child.greet(hello);
        }
        if let Some(level) = self.agent.log_level() {
            child.tell(Method::SetLogLevel, SetLevel { level });
        }
        for (prefix, uri) in state.subscriptions.keys().filter_map(|uri| split_uri(uri)) {
            if prefix == child.prefix() {
                child.tell(Method::Subscribe, json!({"uri": uri}));
            }
        }
    }

    /// Takes the parameters of the agent's `initialize`.
    pub(super) fn greet(&self, hello: Members) {
        let mut state = self.state.lock();
        // Stateless requests may have come first, and brought children.
        for child in state.children.values() {
            child.greet(&hello);
        }
        state.hello = Some(hello);
    }

    pub(super) fn tell_log_level(&self) {
        let state = self.state.lock();
        if let Some(level) = self.agent.log_level() {
            for child in state.children.values() {
                child.tell(Method::SetLogLevel, SetLevel { level });
            }
        }
    }

    /// Notes a subscription here too, so that it outlasts a restart of its deployment.
    pub(super) fn note_subscription(&self, uri: String, is_wanted: bool) -> Result<(), RpcError> {
        let subscriptions = &mut self.state.lock().subscriptions;
        subscriptions.remove(&uri);
        if is_wanted {
            if subscriptions.len() >= MAX_SUBSCRIPTIONS {
                return Err(too_many_resources(MAX_SUBSCRIPTIONS));
            }
            let held = self.agent.account.reserve(uri.len() + URI_OVERHEAD);
            subscriptions.insert(uri, held.map_err(overloaded)?);
        }
        Ok(())
    }

    /// Refreshes, and gives the deployments that are starting a moment.
    pub(super) async fn gather(self: &Arc<Self>) {
        self.refresh();
        self.started().await;
    }

    /// Gives the deployments that are starting a moment, counted from when each began.
    pub(super) async fn started(&self) {
        let latest = self.state.lock().opening.values().max().copied();
        if let Some(latest) = latest {
            let opened = self.until(|state| state.opening.is_empty());
            let _ = timeout_at(latest + PATIENCE, opened).await;
        }
    }

    /// Waits for a deployment that is new or restarting. Gives None if the tenant has no such one.
    pub(super) async fn wait_for(
        self: &Arc<Self>,
        prefix: &str,
    ) -> Result<Option<Arc<Child>>, RpcError> {
        self.refresh();
        let opened = self.until(|state| !state.opening.contains_key(prefix));
        if timeout(START_PATIENCE, opened).await.is_err() {
            return Err(RpcError::internal(format!(
                "The deployment {prefix} is still starting; try again"
            )));
        }
        let state = self.state.lock();
        match (state.open_child(prefix), state.absent.get(prefix)) {
            (None, Some(why)) => Err(RpcError::internal(format!("{prefix}: {why}"))),
            (child, _) => Ok(child),
        }
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut changes = self.changes();
        while !holds(&self.state.lock()) {
            let _ = changes.changed().await;
        }
    }

    pub fn attach(&self, outlet: Outlet) {
        let state = self.state.lock();
        for child in state.children.values() {
            child.session().attach(child.relabelled(&outlet));
        }
        self.agent.peer.attach(outlet);
    }

    /// Hands the agent's answer to the child that sent the request, if that was a child.
    pub fn resolve(&self, id: u64, outcome: Result<&RawValue, RpcError>) {
        match self.asker(id) {
            Some(asker) => asker.resolve(id, outcome),
            None => self.agent.peer.resolve(id, outcome),
        }
    }

    /// The child that sent the agent the request with this id.
    pub(super) fn asker(&self, id: u64) -> Option<Arc<Child>> {
        let is_asker = |child: &&Arc<Child>| child.serial == Peer::serial_of(id);
        self.state.lock().children.values().find(is_asker).cloned()
    }

    pub fn end_input(&self) {
        self.agent.input_ended.cancel();
        for child in self.all() {
            child.binding().agent.input_ended.cancel();
        }
    }

    pub fn close(&self) {
        self.agent.close();
        let children = std::mem::take(&mut self.state.lock().children);
        for child in children.values() {
            child.session().close();
        }
    }
}

//! Whom a server serves at the moment: a session, or while its agent is away, the host itself.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::sync::watch;
use vivarium_policy::Permit;
use vivarium_protocol::mcpl::Capability;
use vivarium_store::{Lease, SubscriberId};

use super::stored::Shown;
use crate::{
    Deployment,
    deployment::Context,
    session::{Binding, guard::Guard},
};

/// One party that a server can serve.
pub(super) struct Client {
    pub binding: Arc<Binding>,
    /// Held until a message is queued, so that the server sees the agent's order.
    pub in_order: tokio::sync::Mutex<()>,
    pub shown: Shown,
    /// Whether it has yet to use its one chance to displace an older session.
    is_new: AtomicBool,
    /// Whether a newer session of its subscriber has taken its server.
    is_displaced: AtomicBool,
}

impl Client {
    pub fn new(binding: &Arc<Binding>) -> Arc<Self> {
        Arc::new(Self {
            binding: binding.clone(),
            in_order: tokio::sync::Mutex::default(),
            shown: Shown::new(),
            is_new: AtomicBool::new(true),
            is_displaced: AtomicBool::new(false),
        })
    }

    pub fn is_new(&self) -> bool {
        self.is_new.load(SeqCst)
    }

    /// Gives true only the first time.
    pub fn take_newness(&self) -> bool {
        self.is_new.swap(false, SeqCst)
    }

    pub fn note_displaced(&self) {
        self.is_displaced.store(true, SeqCst);
    }

    /// Whether it leaves its subscriber's events to another session's server. A plain client that is
    /// connected may be one of several windows, each with events of its own.
    pub fn has_given_way(&self) -> bool {
        let agent = &self.binding.agent;
        agent.is_idle() || agent.is_mcpl() && self.is_displaced.load(SeqCst)
    }

    pub fn is_closed(&self) -> bool {
        self.binding.agent.closed.is_cancelled()
    }
}

/// The host in the place of a subscriber's agent, with the subscriber's stored grant.
#[derive(Clone)]
pub(super) struct Keeper {
    pub client: Arc<Client>,
    /// The subscriber, or None while the policy stands in for the first one.
    pub subscriber: Option<SubscriberId>,
    /// Makes this the subscriber's one server across all hosts.
    pub lease: Lease,
}

impl Keeper {
    fn has_work(&self) -> bool {
        takes_events(&self.client.binding.guard.permit())
    }
}

/// Whether a permit lets a server put anything into the outbox.
pub(super) fn takes_events(permit: &Permit) -> bool {
    let has = |capability| permit.capabilities().has(capability);
    has(Capability::PushEvents) || has(Capability::ChannelsIncoming)
}

/// All the runs of one supervisor share an attachment, so they change hands together.
pub(super) struct Attachment {
    deployment: Arc<Deployment>,
    state: watch::Sender<State>,
}

struct State {
    client: Arc<Client>,
    keeper: Option<Keeper>,
    was_kept: bool,
}

impl State {
    fn is_away(&self) -> bool {
        let keeper = self.keeper.as_ref();
        keeper.is_some_and(|keeper| Arc::ptr_eq(&keeper.client, &self.client))
    }
}

impl Attachment {
    pub fn new(client: &Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            deployment: client.binding.deployment.clone(),
            state: watch::Sender::new(State {
                client: client.clone(),
                keeper: None,
                was_kept: false,
            }),
        })
    }

    pub fn deployment(&self) -> &Arc<Deployment> {
        &self.deployment
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.deployment.context
    }

    pub fn client(&self) -> Arc<Client> {
        self.state.borrow().client.clone()
    }

    pub fn binding(&self) -> Arc<Binding> {
        self.state.borrow().client.binding.clone()
    }

    pub fn is_with(&self, client: &Arc<Client>) -> bool {
        Arc::ptr_eq(&self.state.borrow().client, client)
    }

    /// Fires when the client, the keeper or the keeper's grant changes.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.state.subscribe()
    }

    pub fn announce(&self) {
        self.state.send_modify(|_| {});
    }

    /// The guard of what the server puts into the outbox. The stored grant holds until an MCPL
    /// agent has sent another, so that nothing is lost while that agent shakes hands.
    pub fn outbox_guard(&self) -> Arc<Guard> {
        let state = self.state.borrow();
        let Binding { agent, guard, .. } = &*state.client.binding;
        let has_granted = agent.is_mcpl() && guard.has_grant() && !guard.is_provisional();
        match &state.keeper {
            Some(keeper) if !has_granted && keeper.has_work() => {
                keeper.client.binding.guard.clone()
            }
            _ => guard.clone(),
        }
    }

    /// The subscriber that the server's events are for. None means whichever comes first.
    pub fn subscriber(&self) -> Option<SubscriberId> {
        let state = self.state.borrow();
        match &state.keeper {
            Some(keeper) => keeper.subscriber.clone(),
            None => Some((**state.client.binding.guard.subscriber()).clone()),
        }
    }

    /// The subscriber, with the window of the session that has the server, if that has one.
    pub fn addressee(&self) -> Option<SubscriberId> {
        self.subscriber()?;
        Some((**self.binding().guard.caller()).clone())
    }

    /// Whether the server stops if another host takes its lease. A plain client that is connected
    /// may be one of several windows, and so keeps its server.
    pub fn gives_way(&self) -> bool {
        let agent = &self.binding().agent;
        agent.is_mcpl() || agent.is_idle()
    }

    /// The lease that the server's events must be committed under, if any.
    pub fn fence(&self) -> Option<Lease> {
        let lease = self.state.borrow().keeper.as_ref()?.lease.clone();
        self.gives_way().then_some(lease)
    }

    pub fn is_kept(&self) -> bool {
        self.state.borrow().keeper.is_some()
    }

    /// Whether the server may have met another client than its present one.
    pub fn was_kept(&self) -> bool {
        self.state.borrow().was_kept
    }

    pub fn is_away(&self) -> bool {
        self.state.borrow().is_away()
    }

    /// Whether somebody waits for the server's events, whether or not a request is open.
    pub fn must_run(&self) -> bool {
        let state = self.state.borrow();
        state.is_away() || state.keeper.as_ref().is_some_and(Keeper::has_work)
    }

    pub fn set_keeper(&self, keeper: Option<Keeper>) {
        self.state.send_modify(|state| {
            state.was_kept |= keeper.is_some();
            state.keeper = keeper;
        });
    }

    /// Hands a kept server to a session of its subscriber, unless its present client still needs
    /// it. An MCPL agent that connects again displaces its old session, which may be dead unawares.
    pub fn lend(&self, client: &Arc<Client>) -> bool {
        let new = &client.binding;
        self.state.send_if_modified(|state| {
            let old = &state.client.binding.agent;
            let owner = state.keeper.as_ref().and_then(|it| it.subscriber.as_ref());
            let is_lent = owner == Some(&**new.guard.subscriber())
                && !state.client.is_closed()
                && (old.is_idle() || old.is_mcpl() && new.agent.is_mcpl() && client.is_new());
            if is_lent {
                state.client.note_displaced();
                state.client = client.clone();
            }
            is_lent
        })
    }

    /// Hands the server to its keeper as this client's session closes, if the keeper has work.
    pub fn leave(&self, client: &Arc<Client>) {
        self.state.send_if_modified(|state| {
            let keeper = state.keeper.as_ref().filter(|keeper| keeper.has_work());
            match keeper {
                Some(keeper) if Arc::ptr_eq(&state.client, client) => {
                    state.client = keeper.client.clone();
                    true
                }
                _ => false,
            }
        });
    }

    /// Resolves once the client has closed and nobody has taken its place.
    pub async fn ended(&self) {
        let mut changes = self.state.subscribe();
        loop {
            let client = self.client();
            tokio::select! {
                () = client.binding.agent.closed.cancelled() => {
                    if self.is_with(&client) {
                        return;
                    }
                }
                _ = changes.changed() => {}
            }
        }
    }
}

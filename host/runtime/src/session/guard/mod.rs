//! The only place that enforces a grant on messages, whatever the backend.
//!
//! [`inbound`] checks what an agent sends, [`outbound`] what is sent to it, and a [`View`] is what
//! it may see of a plugin. A guest's imports check the same [`Permit`] for themselves.

mod inbound;
mod outbound;
mod view;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use vivarium_policy::{Grant, LimitReached, Name, Offer, Permit};
use vivarium_protocol::{RpcError, code, json, mcpl::Capability};
use vivarium_quota::{Held, parsing_overhead};
use vivarium_store::SubscriberId;

pub(crate) use self::{
    inbound::{audited_name, require_method},
    outbound::{GuardedSlot, allows_event, may_infer},
    view::View,
};
use super::Agent;
use crate::{
    authority::{Authority, Revoked, Ticket},
    deployment::Context,
};

/// The name of a subscriber that lasts only as long as its session starts with this.
const TRANSIENT: char = '~';

pub(crate) fn is_transient(subscriber: &SubscriberId) -> bool {
    subscriber.name.starts_with(TRANSIENT)
}

/// One session's grant, and the permit that follows from it.
pub(crate) struct Guard {
    context: Arc<Context>,
    agent: Arc<Agent>,
    subscriber: Arc<SubscriberId>,
    /// The subscriber with the session's window, if the session is one of several side by side.
    in_window: OnceLock<Arc<SubscriberId>>,
    /// An MCPL session has no grant until its agent sends one.
    grant: Mutex<Option<Grant>>,
    is_provisional: AtomicBool,
    authority: Authority,
    /// Counts the largest grant so far towards the tenant's `memory`.
    memory: Mutex<Held>,
    /// Counts the largest permit so far, which has its own copy of the policy's variables.
    permit_memory: Mutex<Held>,
    changed: watch::Sender<()>,
}

impl Guard {
    pub(super) fn new(
        context: &Arc<Context>,
        agent: &Arc<Agent>,
        subscriber: SubscriberId,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            agent: agent.clone(),
            subscriber: Arc::new(subscriber),
            in_window: OnceLock::new(),
            grant: Mutex::default(),
            is_provisional: AtomicBool::new(false),
            authority: Authority::new(context.release().nothing.clone()),
            memory: Mutex::new(context.account().hold()),
            permit_memory: Mutex::new(context.account().hold()),
            changed: watch::Sender::new(()),
        })
    }

    /// The subscriber whose grant this is.
    pub fn subscriber(&self) -> &Arc<SubscriberId> {
        &self.subscriber
    }

    /// The addressee of the events that the session's calls cause.
    pub fn caller(&self) -> &Arc<SubscriberId> {
        self.in_window.get().unwrap_or(&self.subscriber)
    }

    pub fn set_window(&self, window: &str) {
        let _ = self.in_window.set(self.subscriber.in_window(window).into());
    }

    pub fn is_transient(&self) -> bool {
        is_transient(&self.subscriber)
    }

    pub fn grant(&self) -> Option<Grant> {
        self.grant.lock().clone()
    }

    pub fn has_grant(&self) -> bool {
        self.grant.lock().is_some()
    }

    /// Whether its grant is one that a tenant's endpoint has made up, until the agent names this
    /// deployment. The subscriber's stored grant stands meanwhile.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional.load(SeqCst)
    }

    pub fn set_provisional(&self, is_provisional: bool) {
        self.is_provisional.store(is_provisional, SeqCst);
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn permit(&self) -> Arc<Permit> {
        self.authority.permit()
    }

    pub fn ticket(&self) -> Ticket {
        self.authority.ticket()
    }

    /// Fires whenever the permit may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Gives the session what it has before any grant: a plain client's permit, or for an MCPL
    /// agent nothing.
    pub(super) fn begin(&self, is_mcpl: bool) {
        let release = self.context.release();
        let mut grant = self.grant.lock();
        if is_mcpl {
            *grant = None;
            self.authority.replace(release.nothing.clone());
        } else {
            *grant = Some(Grant::Plain);
            self.authority.replace(release.plain.clone());
        }
    }

    /// Puts a grant in force, and tells the work that loses by it to stop. `note` sees the new
    /// permit before any later grant replaces it.
    pub(super) fn change(
        &self,
        change: impl FnOnce(Option<&Grant>) -> Option<Grant>,
        note: impl FnOnce(&Permit),
    ) -> Revoked {
        let release = self.context.release();
        let mut grant = self.grant.lock();
        let changed = change(grant.as_ref());
        let is_news = std::mem::replace(&mut *grant, changed) != *grant;
        let permit = match &*grant {
            // The policy may have grown since the grant was accepted.
            Some(grant) => self
                .counted_permit(&release.offer, grant)
                .unwrap_or_else(|reached| {
                    self.context
                        .warn(format_args!("A session's grant allows nothing: {reached}"));
                    release.nothing.clone()
                }),
            None => release.nothing.clone(),
        };
        if is_news {
            self.audit_grant(&permit);
        }
        if !self
            .authority
            .with_permit(|earlier| earlier.within(&permit))
        {
            self.context.sandbox.egress.close_kept_connections();
        }
        let revoked = self.authority.replace(permit.clone());
        note(&permit);
        self.changed.send_replace(());
        revoked
    }

    /// Puts a subscriber's stored grant in force for the host, which acts for an absent agent. The
    /// audit log has had that grant already.
    pub fn assume(&self, stored: Option<Grant>) -> Revoked {
        self.grant.lock().clone_from(&stored);
        self.change(|_| stored, |_| {})
    }

    /// Derives the permit of a closed session anew from the deployment's release.
    pub fn follow_release(&self) {
        let offer = self.context.release().offer.clone();
        self.change(|grant| Some(grant?.pinned(&offer)), |_| {});
    }

    /// Takes the permit away, so that none of the session's calls can commit any more.
    pub fn revoke(&self) {
        let nothing = self.context.release().nothing.clone();
        self.authority.replace(nothing);
    }

    /// The permit that follows from a grant, if the tenant's `memory` has room for it.
    pub(super) fn counted_permit(
        &self,
        offer: &Arc<Offer>,
        grant: &Grant,
    ) -> Result<Arc<Permit>, LimitReached> {
        let permit = Permit::new(offer, grant);
        self.permit_memory
            .lock()
            .cover(permit.environment().weight())?;
        Ok(Arc::new(permit))
    }

    pub(super) fn count_grant(&self, grant: &Grant) -> Result<(), LimitReached> {
        let text = json::to_string(grant);
        let weight = text.len() + parsing_overhead(&text);
        self.memory.lock().cover(weight)
    }

    /// Records what a grant comes to rather than its text, in which an agent may write anything.
    fn audit_grant(&self, permit: &Permit) {
        let feature_sets: Vec<_> = permit.feature_sets().collect();
        let detail = json!({"capabilities": permit.capabilities(), "feature_sets": feature_sets});
        let SubscriberId { identity, name } = &*self.subscriber;
        let journal = self.context.sandbox.journal();
        journal.audit(identity, "grant", name, &detail.to_string(), None);
    }
}

/// Checks that a permit has a capability and a feature set, with the errors of MCPL §6.6.
pub(crate) fn require(
    permit: &Permit,
    capability: Option<Capability>,
    feature_set: Option<&Name>,
) -> Result<(), RpcError> {
    if let Some(capability) = capability
        && !permit.capabilities().has(capability)
    {
        let message = format!("This session has not been granted {capability}");
        return Err(capability_denied(capability, message));
    }
    if let Some(name) = feature_set
        && let Err(denial) = permit.require_feature_set(name)
    {
        let error = RpcError::new(code::FEATURE_SET_NOT_ENABLED, denial);
        return Err(error.with_data(json!({"featureSet": name})));
    }
    Ok(())
}

fn capability_denied(capability: Capability, message: impl ToString) -> RpcError {
    RpcError::new(code::CAPABILITY_DENIED, message)
        .with_data(json!({"capability": capability.path()}))
}

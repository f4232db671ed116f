//! On whose authority, and on whose behalf, a guest is entered.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use vivarium_policy::Name;
use vivarium_protocol::{json::Object, mcpl::Capability};
use vivarium_sandbox::{CallId, Observer, Respondent};
use vivarium_store::SubscriberId;

use crate::{
    authority::Authority, background::BackgroundWork, session::QueuePosition, traces::Parent,
};

pub(crate) struct CallOptions<'a> {
    pub id: CallId,
    pub authority: &'a Authority,
    /// The capability that the permit must have for the handler to exist.
    pub capability: Option<Capability>,
    pub feature_set: Option<&'a Name>,
    /// The subscriber that owns the events and jobs which the call makes.
    pub caller: Option<Arc<SubscriberId>>,
    /// The agent that asks for the call, even one that is no `caller`.
    pub agent: Option<&'a Arc<SubscriberId>>,
    pub parent: Option<&'a Parent>,
    pub observer: Option<Arc<dyn Observer>>,
    pub respondent: Option<Arc<Respondent>>,
    pub model: Option<Arc<Object>>,
    pub cancel: &'a CancellationToken,
    /// Whether the call goes ahead of those that are queued.
    pub is_urgent: bool,
    /// Keeps the call from starting while its agent is not reading.
    pub position: Option<QueuePosition<'a>>,
    /// Fences the commit of a call for which no agent waits.
    pub background: Option<BackgroundWork<'a>>,
}

impl<'a> CallOptions<'a> {
    pub fn new(
        authority: &'a Authority,
        feature_set: Option<&'a Name>,
        cancel: &'a CancellationToken,
    ) -> Self {
        Self {
            id: CallId::fresh(),
            authority,
            capability: None,
            feature_set,
            caller: None,
            agent: None,
            parent: None,
            observer: None,
            respondent: None,
            model: None,
            cancel,
            is_urgent: false,
            position: None,
            background: None,
        }
    }
}

//! What the operator has said about where a deployment's events go.

use vivarium_policy::{CallbackNet, CallbackUrl};
use vivarium_store::{Event, Millis, SubscriberId};

use super::{SigningKey, delivery_id};
use crate::TagFilter;

#[derive(Clone, Default, PartialEq)]
pub struct CallbackSpec {
    pub delivery: DeliverySpec,
    /// Where the deployment's clients may have their webhook subscriptions go.
    pub client_net: CallbackNet,
}

/// Whether a deployment has a URL that gets its events.
#[derive(Clone, Default, PartialEq)]
pub enum DeliverySpec {
    /// This host has no say. Another that shares the state may deliver, and keeps its backlog.
    #[default]
    Unsaid,
    /// It has none, so the backlog of an earlier one goes.
    Nowhere,
    To(Box<DeliveryTarget>),
}

impl DeliverySpec {
    pub fn target(&self) -> Option<&DeliveryTarget> {
        match self {
            Self::To(target) => Some(target),
            Self::Unsaid | Self::Nowhere => None,
        }
    }
}

impl From<Option<DeliveryTarget>> for DeliverySpec {
    fn from(target: Option<DeliveryTarget>) -> Self {
        target.map_or(Self::Nowhere, |target| Self::To(target.into()))
    }
}

#[derive(Clone, PartialEq)]
pub struct DeliveryTarget {
    pub url: CallbackUrl,
    pub key: SigningKey,
    pub tags: TagFilter,
    /// The identities whose own events it gets, besides the events for everyone.
    pub callers: Vec<String>,
    pub net: CallbackNet,
    /// When it was last set, if that is known. Setting it again ends a pause.
    pub updated: Option<Millis>,
}

impl DeliveryTarget {
    /// Stands for every identity in [`Self::callers`].
    pub const EVERY_CALLER: &str = "*";

    pub(super) fn names(&self, identity: &str) -> bool {
        let mut callers = self.callers.iter();
        callers.any(|caller| caller == identity || caller == Self::EVERY_CALLER)
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        let is_its = |to: &SubscriberId| self.names(&to.identity) || *to == delivery_id();
        event.to.as_ref().is_none_or(is_its) && self.tags.passes(event)
    }
}

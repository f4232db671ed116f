//! What all of one deployment's callbacks share.

use std::sync::Arc;

use vivarium_egress::{CallbackReach, Dialer, Poster};
use vivarium_policy::{CallbackNet, CallbackUrl, Name};

use super::{
    Caller, Credential,
    host::{self, HostSlot},
};
use crate::deployment::Context;

pub(super) struct CallbackContext {
    pub context: Arc<Context>,
    pub tenant: Name,
    pub name: Name,
    pub host: HostSlot,
    /// Bounds the lookups of all the names that clients have given.
    client_dialer: Arc<Dialer>,
}

impl CallbackContext {
    pub fn new(context: &Arc<Context>, tenant: &Name, name: &Name, host: &HostSlot) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            tenant: tenant.clone(),
            name: name.clone(),
            host: host.clone(),
            client_dialer: Arc::default(),
        })
    }

    pub fn reach(&self, net: &CallbackNet) -> CallbackReach {
        host::reach(&self.host, net)
    }

    pub fn caller<'a>(&'a self, identity: &'a str) -> Caller<'a> {
        Caller {
            tenant: &self.tenant,
            deployment: &self.name,
            identity,
        }
    }

    /// What a client signs in with, or None if it may have no webhook subscription.
    pub fn credential(&self, identity: &str) -> Option<Credential> {
        let custodian = &self.host.get()?.custodian;
        custodian.credential(&self.caller(identity))
    }

    pub fn client_poster(&self, url: &CallbackUrl, net: &CallbackNet) -> Poster {
        let (dialer, account) = (self.client_dialer.clone(), self.context.account().clone());
        Poster::new(url.clone(), self.reach(net), dialer, account)
    }
}

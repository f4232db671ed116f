//! What callbacks need from the process that they run in.

use std::{future::pending, sync::Arc};

use futures_util::{FutureExt as _, future::BoxFuture};
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;
use vivarium_egress::{CallbackReach, OwnAddress};
use vivarium_policy::CallbackNet;
use vivarium_protocol::Digest;

/// What a client had shown when it subscribed. Its subscription lasts no longer than that does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Credential {
    /// A token of the host's, by its hash.
    Token(Digest),
    /// A token of an OAuth provider, which does not tell the host when a user is locked out.
    Provider,
    /// The client started the host itself.
    Process,
}

/// Someone who calls a deployment.
pub struct Caller<'a> {
    pub tenant: &'a str,
    pub deployment: &'a str,
    pub identity: &'a str,
}

/// Knows a host's callers, and keeps their secrets.
pub trait Custodian: Send + Sync {
    /// What a caller signs in with now, or None if the host does not know who that is.
    fn credential(&self, caller: &Caller<'_>) -> Option<Credential>;

    /// Whether this host can tell when a credential of this kind has ended. If not, it leaves that
    /// subscription to a host that can.
    fn can_watch(&self, credential: Credential) -> bool;

    /// Gives None if a credential no longer opens the deployment, and otherwise the wait for that.
    fn watch<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        credential: Credential,
    ) -> BoxFuture<'a, Option<BoxFuture<'static, ()>>>;

    /// Gives the form in which a secret may be stored. It opens only for the same `purpose`, and
    /// only while the caller's tenant exists.
    fn seal<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        purpose: &'a str,
        secret: &'a str,
    ) -> BoxFuture<'a, Option<String>>;

    fn open<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        purpose: &'a str,
        sealed: &'a str,
    ) -> BoxFuture<'a, Option<String>>;
}

/// The custodian of a host on stdio, which has no tokens and no key.
pub struct StdioCustodian;

impl Custodian for StdioCustodian {
    fn credential(&self, _: &Caller<'_>) -> Option<Credential> {
        Some(Credential::Process)
    }

    /// Only a host that listens on the same data can tell whether a token holds.
    fn can_watch(&self, credential: Credential) -> bool {
        credential == Credential::Process
    }

    fn watch<'a>(
        &'a self,
        _: &'a Caller<'a>,
        _: Credential,
    ) -> BoxFuture<'a, Option<BoxFuture<'static, ()>>> {
        async { Some(pending().boxed()) }.boxed()
    }

    fn seal<'a>(
        &'a self,
        _: &'a Caller<'a>,
        _: &'a str,
        secret: &'a str,
    ) -> BoxFuture<'a, Option<String>> {
        async move { Some(secret.into()) }.boxed()
    }

    fn open<'a>(
        &'a self,
        _: &'a Caller<'a>,
        _: &'a str,
        sealed: &'a str,
    ) -> BoxFuture<'a, Option<String>> {
        async move { Some(sealed.into()) }.boxed()
    }
}

/// A host that sends events to URLs. One that runs only for a moment, as under `call`, is none.
pub struct CallbackHost {
    pub custodian: Box<dyn Custodian>,
    /// A host on stdio has no address.
    pub address: Option<OwnAddress>,
}

/// A host's [`CallbackHost`], from the moment that it begins to send.
pub(crate) type HostSlot = Arc<SetOnce<CallbackHost>>;

pub(crate) fn reach(host: &HostSlot, net: &CallbackNet) -> CallbackReach {
    CallbackReach {
        net: net.clone(),
        own: host.get().and_then(|host| host.address.clone()),
    }
}

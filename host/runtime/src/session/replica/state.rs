//! What an agent has settled with a session. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vivarium_policy::Grant;
use vivarium_protocol::{Method, json, jsonrpc::Params};

use crate::session::{observer::SetLevel, request::uri_of};

pub(super) const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SessionState {
    pub subscriber: String,
    /// The parameters of `initialize`.
    pub hello: Value,
    /// The replica that speaks first: it has the event stream, and gets the agent's answers.
    pub holder: String,
    pub grants: Grants,
    /// The replica that took the latest grant, and how many there have been.
    pub granter: String,
    pub grant_count: u64,
    pub log_level: Option<Value>,
    /// `tools`, `prompts` or `resources`, once the agent has listed them.
    pub lists: BTreeSet<String>,
    pub resources: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Grants {
    /// A session's grant, or at a tenant's endpoint the grant of a deployment that has no share.
    pub own: Option<Grant>,
    /// Each deployment's share is kept under the id of its scope, so that none passes to another
    /// deployment of the same name.
    pub shares: BTreeMap<i64, Grant>,
}

#[derive(Clone)]
pub(super) enum Update {
    Hold,
    Grant(Grants),
    LogLevel(Value),
    List(&'static str),
    Resource(String, bool),
    /// This only puts off the session's expiry.
    Use,
}

impl Update {
    /// Grants are not among these: the session notes what each came to.
    pub fn asked_by(method: Method, params: Params<'_>) -> Option<Self> {
        Some(match method {
            Method::SetLogLevel => {
                Self::LogLevel(serde_json::to_value(params.parse::<SetLevel>().ok()?).ok()?)
            }
            Method::Subscribe => Self::Resource(uri_of(params).ok()?, true),
            Method::Unsubscribe => Self::Resource(uri_of(params).ok()?, false),
            _ => Self::List(method.list()?.announced_as().key()),
        })
    }

    pub fn is_grant(&self) -> bool {
        matches!(self, Self::Grant(_))
    }
}

impl SessionState {
    pub fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok()
    }

    /// Gives None if it is too large to keep.
    pub fn text(&self) -> Option<String> {
        Some(json::to_string(self)).filter(|text| text.len() <= MAX_BYTES)
    }

    /// Whether the change would do nothing, however far behind this copy is.
    pub fn has(&self, change: &Update, replica: &str) -> bool {
        match change {
            Update::Hold => self.holder == replica,
            Update::Grant(grants) => self.grants == *grants,
            Update::List(list) => self.lists.contains(*list),
            Update::LogLevel(_) | Update::Resource(..) | Update::Use => false,
        }
    }

    pub fn apply(&mut self, change: &Update, replica: &str) {
        match change.clone() {
            Update::Hold => self.holder = replica.into(),
            Update::Grant(grants) => {
                (self.grants, self.grant_count) = (grants, self.grant_count + 1);
                (self.granter, self.holder) = (replica.into(), replica.into());
            }
            Update::LogLevel(level) => self.log_level = Some(level),
            Update::List(list) => {
                self.lists.insert(list.into());
            }
            Update::Resource(uri, true) => {
                self.resources.insert(uri);
            }
            Update::Resource(uri, false) => {
                self.resources.remove(&uri);
            }
            Update::Use => {}
        }
    }
}

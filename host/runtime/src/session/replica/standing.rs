//! What an agent has settled with a session. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vivarium_policy::Grant;
use vivarium_protocol::{json, jsonrpc::Params};

use crate::session::{observer::SetLevel, resources::uri_of};

pub(super) const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Standing {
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
pub(in crate::session) struct Grants {
    /// A session's grant, or what an aggregate gives a deployment that has no share.
    pub own: Option<Grant>,
    /// By the id of each deployment's scope, so that none passes to another deployment of the same
    /// name.
    pub shares: BTreeMap<i64, Grant>,
}

#[derive(Clone)]
pub(super) enum Change {
    Hold,
    Grant(Grants),
    LogLevel(Value),
    List(&'static str),
    Resource(String, bool),
    /// Only puts off its expiry.
    Use,
}

impl Change {
    /// Grants are not among these: the session notes what each came to.
    pub fn asked_by(method: &str, params: Params<'_>) -> Option<Self> {
        Some(match method {
            "logging/setLevel" => {
                Self::LogLevel(serde_json::to_value(params.parse::<SetLevel>().ok()?).ok()?)
            }
            "resources/subscribe" => Self::Resource(uri_of(params).ok()?, true),
            "resources/unsubscribe" => Self::Resource(uri_of(params).ok()?, false),
            "tools/list" => Self::List("tools"),
            "prompts/list" => Self::List("prompts"),
            "resources/list" | "resources/templates/list" => Self::List("resources"),
            _ => return None,
        })
    }

    pub fn is_grant(&self) -> bool {
        matches!(self, Self::Grant(_))
    }
}

impl Standing {
    pub fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok()
    }

    /// None if it is too large to keep.
    pub fn text(&self) -> Option<String> {
        Some(json::to_string(self)).filter(|text| text.len() <= MAX_BYTES)
    }

    /// Whether the change would do nothing, however far behind this copy is.
    pub fn has(&self, change: &Change, replica: &str) -> bool {
        match change {
            Change::Hold => self.holder == replica,
            Change::Grant(grants) => self.grants == *grants,
            Change::List(list) => self.lists.contains(*list),
            Change::LogLevel(_) | Change::Resource(..) | Change::Use => false,
        }
    }

    pub fn apply(&mut self, change: &Change, replica: &str) {
        match change.clone() {
            Change::Hold => self.holder = replica.into(),
            Change::Grant(grants) => {
                (self.grants, self.grant_count) = (grants, self.grant_count + 1);
                (self.granter, self.holder) = (replica.into(), replica.into());
            }
            Change::LogLevel(level) => self.log_level = Some(level),
            Change::List(list) => drop(self.lists.insert(list.into())),
            Change::Resource(uri, true) => drop(self.resources.insert(uri)),
            Change::Resource(uri, false) => drop(self.resources.remove(&uri)),
            Change::Use => {}
        }
    }
}

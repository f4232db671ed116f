//! What the store keeps of a deployment.

use serde::{Deserialize, Serialize};
use vivarium_protocol::Digest;
use vivarium_store::Millis;

use super::proposal::Proposal;
use crate::{
    WrittenPolicy,
    records::{RecordKind, RecordSet, precondition::etag_of, secrets::sealed},
};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeploymentRecord {
    /// The key of its state, which is random so that a later deployment of the same name starts
    /// empty.
    pub state: String,
    pub current: Revision,
    /// The plugins that it ran before, newest first, each with the last policy that it had.
    pub history: Vec<Revision>,
    pub waiting: Option<Proposal>,
}

/// A plugin with its policy, and who put it in place when.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub plugin: Digest,
    pub version: String,
    #[serde(rename = "terms")]
    pub policy: WrittenPolicy,
    pub at: Millis,
    pub by: String,
}

impl RecordKind for DeploymentRecord {
    const KIND: &str = "deployment";
}

impl DeploymentRecord {
    /// Every plugin that it runs, has run or is proposed to run.
    pub fn plugins(&self) -> impl Iterator<Item = &Digest> {
        let revisions = self.history.iter().chain([&self.current]);
        let proposed = self.waiting.iter().map(|proposal| &proposal.plugin);
        revisions.map(|revision| &revision.plugin).chain(proposed)
    }

    /// The tag of all that decides what an upgrade, an approval or a rollback would give, and to
    /// which plugin.
    pub fn etag(&self, records: &RecordSet, tenant: &str, name: &str) -> String {
        etag_of(&(self, sealed::names(records, tenant, name)))
    }

    /// The tag of the running plugin and its policy, which is all that a change of policy replaces.
    pub fn policy_etag(&self) -> String {
        etag_of(&(&self.state, &self.current))
    }
}

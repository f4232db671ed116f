//! An upgrade that waits for approval.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::Plugin;

use vivarium_protocol::{Digest, json};
use vivarium_store::Millis;

use super::{
    compare::{changes, losses},
    record::Revision,
};
use crate::{
    Error, PendingView, Result, WrittenPolicy,
    format::show_time,
    records::{RecordSet, plugins::files::Provenance, secrets::sealed},
    show_digest,
};

const MAX_DIFF_BYTES: usize = 256 << 10;

/// An upgrade that needs more than the running plugin does.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub plugin: Digest,
    version: String,
    /// The policy that came with it, or None to keep whatever the deployment has by then.
    #[serde(rename = "terms")]
    pub policy: Option<WrittenPolicy>,
    diff: String,
    #[serde(default)]
    name: Option<String>,
    #[serde(default)]
    by: Option<String>,
    #[serde(default)]
    at: Option<Millis>,
    /// The only secrets that the plugin takes. With none listed, it may take any.
    #[serde(default)]
    secrets: Option<BTreeSet<String>>,
    /// What the running plugin has and this one lacks.
    #[serde(default)]
    losses: Vec<String>,
}

/// All that approving an upgrade would do, apart from its diff.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProposalView {
    /// The digest of the plugin's file.
    pub digest: String,
    /// The pinned reference, if it came from a registry.
    pub source: Option<String>,
    /// The plugin's own name, and who proposed it when, if the host that took the proposal recorded
    /// them.
    pub plugin: Option<String>,
    pub by: Option<String>,
    pub at: Option<String>,
    /// The policy that it would run under.
    pub policy: WrittenPolicy,
    /// The names of the stored secrets that it would get.
    pub secrets: Vec<String>,
    /// What that policy has and the present one lacks, in words.
    pub adds: Vec<String>,
    /// What the present policy and plugin have and these lack, in words.
    pub removes: Vec<String>,
}

impl Proposal {
    /// The proposal to replace `old` with `new`, or None if `new` needs no more and so need not
    /// wait.
    pub fn new(
        old: &Plugin,
        new: &Plugin,
        policy: Option<WrittenPolicy>,
        by: &str,
        at: Millis,
    ) -> Result<Option<Self>> {
        let pending = changes(old, new);
        if !pending.needs_more() {
            return Ok(None);
        }
        let diff = pending.diff();
        let losses = losses(old, new);
        if diff.len().max(losses.iter().map(String::len).sum()) > MAX_DIFF_BYTES {
            return Err(Error::invalid(
                "the upgrade needs more, and changes too much to show: inspect it, and deploy it approved",
            ));
        }
        let manifest = &new.manifest;
        Ok(Some(Self {
            plugin: new.digest,
            version: manifest.version.to_string(),
            policy,
            diff,
            name: Some(manifest.name.to_string()),
            by: Some(by.into()),
            at: Some(at),
            secrets: (!manifest.open)
                .then(|| manifest.secrets().map(ToString::to_string).collect()),
            losses,
        }))
    }

    /// The digest by which it is approved, which names the plugin together with the policy that
    /// came with it, if one did. A proposal that release 0.1.0 stored, which has no proposer, keeps
    /// the digest that it was shown with.
    pub fn digest(&self) -> Digest {
        match self.policy.as_ref().filter(|_| self.by.is_some()) {
            Some(policy) => Digest::of(json::to_string(&(&self.plugin, policy)).as_bytes()),
            None => self.plugin,
        }
    }

    pub fn view(
        self,
        records: &RecordSet,
        tenant: &str,
        name: &str,
        current: &Revision,
    ) -> Result<PendingView> {
        let digest = show_digest(&self.digest());
        let origin = Provenance::of(records, tenant, &self.plugin)?;
        let policy = self.policy.unwrap_or_else(|| current.policy.clone());
        let is_taken = |secret: &String| {
            self.secrets
                .as_ref()
                .is_none_or(|taken| taken.contains(secret))
        };
        let proposal = ProposalView {
            plugin: self.name,
            digest: show_digest(&self.plugin),
            source: origin.map(|origin| origin.reference),
            by: self.by,
            at: self.at.map(show_time),
            secrets: sealed::names(records, tenant, name)
                .into_iter()
                .filter(is_taken)
                .collect(),
            adds: policy.beyond(&current.policy),
            removes: [current.policy.beyond(&policy), self.losses].concat(),
            policy,
        };
        Ok(PendingView {
            digest,
            upgrade: Some(self.version),
            diff: self.diff,
            proposal: Some(proposal),
        })
    }
}

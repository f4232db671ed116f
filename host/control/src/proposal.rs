//! An upgrade that waits for approval, and how one plugin differs from another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::Plugin;
use vivarium_policy::{Approved, Change, Pending, Pinned, Sieve, Term};
use vivarium_protocol::{Digest, json};
use vivarium_store::Millis;

use crate::{
    Error, PendingView, Result, Terms, deployments::Revision, plugins::PluginFile,
    registry::Registry, rules::show, secrets::Sealed, time,
};

const MAX_DIFF_BYTES: usize = 256 << 10;

/// An upgrade that needs more than the running plugin does.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub plugin: Digest,
    version: String,
    /// None keeps whatever policy it has by then.
    pub terms: Option<Terms>,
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
    pub policy: Terms,
    /// The names of the stored secrets that it would get.
    pub secrets: Vec<String>,
    /// What that policy has and the present one lacks, in words.
    pub adds: Vec<String>,
    /// What the present policy and plugin have and these lack, in words.
    pub removes: Vec<String>,
}

impl Waiting {
    /// What `new` would wait as, if it needs more than `old`.
    pub fn of(
        old: &Plugin,
        new: &Plugin,
        terms: Option<Terms>,
        by: &str,
        at: Millis,
    ) -> Result<Option<Self>> {
        let pending = changes(old, new);
        if !pending.needs_more() {
            return Ok(None);
        }
        let (diff, losses) = (pending.diff(), losses(old, new));
        if diff.len().max(losses.iter().map(String::len).sum()) > MAX_DIFF_BYTES {
            return Err(Error::invalid(
                "the upgrade needs more, and changes too much to show: inspect it, and deploy it approved",
            ));
        }
        let manifest = &new.manifest;
        Ok(Some(Self {
            plugin: new.digest,
            version: manifest.version.to_string(),
            terms,
            diff,
            name: Some(manifest.name.to_string()),
            by: Some(by.into()),
            at: Some(at),
            secrets: (!manifest.open)
                .then(|| manifest.secrets().map(ToString::to_string).collect()),
            losses,
        }))
    }

    /// Names the plugin together with the policy that came with it, if one did. A proposal that
    /// release 0.1.0 stored, which has no proposer, keeps the digest that it was shown with.
    pub fn digest(&self) -> Digest {
        match self.terms.as_ref().filter(|_| self.by.is_some()) {
            Some(terms) => Digest::of(json::to_string(&(&self.plugin, terms)).as_bytes()),
            None => self.plugin,
        }
    }

    pub fn view(
        self,
        registry: &Registry,
        (tenant, name): (&str, &str),
        current: &Revision,
    ) -> Result<PendingView> {
        let digest = show(&self.digest());
        let file = registry.get::<PluginFile>(tenant, &self.plugin.to_hex())?;
        let policy = self.terms.unwrap_or_else(|| current.terms.clone());
        let is_taken = |secret: &String| {
            self.secrets
                .as_ref()
                .is_none_or(|taken| taken.contains(secret))
        };
        let proposal = ProposalView {
            plugin: self.name,
            digest: show(&self.plugin),
            source: file
                .and_then(|file| file.origin)
                .map(|origin| origin.reference),
            by: self.by,
            at: self.at.map(time),
            secrets: secret_names(registry, tenant, name)
                .into_iter()
                .filter(is_taken)
                .collect(),
            adds: policy.beyond(&current.terms),
            removes: [current.terms.beyond(&policy), self.losses].concat(),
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

/// The names of a deployment's stored secrets, its callers' included.
pub(crate) fn secret_names(
    registry: &Registry,
    tenant: &str,
    deployment: &str,
) -> BTreeSet<String> {
    let records = registry.names::<Sealed>(tenant, &format!("{deployment}/"));
    records
        .iter()
        .filter_map(|record| record.split('/').nth(1))
        .map(String::from)
        .collect()
}

fn terms(plugin: &Plugin) -> Vec<Term> {
    Sieve::all_terms(|sieve| {
        sieve.manifest(&plugin.manifest);
        sieve.offering(&plugin.surface.offering);
    })
}

/// What `new` says or asks for that `old` did not.
pub fn changes(old: &Plugin, new: &Plugin) -> Pending {
    let mut approved = Approved::default();
    approved.add(&terms(old));
    let mut pending = Pending::new(&approved, terms(new));
    let need = |name| Change {
        term: Term {
            kind: Pinned::Need,
            name,
            value: true.into(),
        },
        approved: None,
    };
    // One that takes whatever it is given may get what the old one never asked for.
    if new.manifest.open && !old.manifest.open {
        pending
            .changes
            .insert(0, need("all that the policy gives".into()));
    } else if new.manifest.open {
        // An open manifest narrows where a secret goes by naming it, so it asks for more by no
        // longer doing so.
        for (name, before) in &old.manifest.needs.secrets {
            if new
                .manifest
                .needs
                .secrets
                .get(name)
                .is_none_or(|now| now.to.is_empty() && !before.to.is_empty())
            {
                pending.changes.insert(
                    0,
                    need(format!(
                        "secret {name} to each single host that the policy allows"
                    )),
                );
            }
        }
    }
    pending
}

/// What `old` offers or asks for that `new` does not, in words.
pub fn losses(old: &Plugin, new: &Plugin) -> Vec<String> {
    let kept: BTreeSet<_> = terms(new)
        .into_iter()
        .map(|term| (term.kind, term.name))
        .collect();
    let lost = terms(old)
        .into_iter()
        .filter(|term| !kept.contains(&(term.kind, term.name.clone())));
    let may_list_more = new.kind.is_server() || new.manifest.dynamic;
    let words = |term: Term| match term.kind {
        Pinned::Tool | Pinned::Prompt if may_list_more => {
            format!("{term}, unless it lists one when it runs")
        }
        _ => term.to_string(),
    };
    lost.map(words)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

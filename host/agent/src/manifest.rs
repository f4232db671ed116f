//! Follows changes to the server's manifest (MCPL §17).

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use vivarium_protocol::mcpl::manifest;

use crate::{
    Arrival, Error, Grant, agent::read, handshake::Negotiation, inbox::Extras, peer::Peer,
};

/// Announcements within this time of a fetch share the next one (§17.8).
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);
/// A server that announces more changes than this for one fetch is defective (§17.8).
const MAX_ANNOUNCEMENTS: usize = 10;

/// The receipt for one change (§17.6). We derive all of it; none is the server's word.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ManifestChange {
    /// `None` for a manifest that has no digest.
    pub revision: Option<String>,
    pub impacts: Vec<Impact>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Impact {
    /// The kind of impact, from the closed list of MCPL §17.6.
    pub impact: &'static str,
    /// A capability, a feature set, or one of MCP's lists.
    pub subject: String,
    /// `applied`, `decision-needed` or `informational`.
    pub disposition: &'static str,
}

/// The changes that the server has announced, until they are looked at.
#[derive(Default)]
pub(crate) struct Announcements {
    pending: Mutex<Pending>,
    arrived: Notify,
}

#[derive(Default)]
struct Pending {
    /// How often the manifest was said to have changed.
    manifests: usize,
    lists: BTreeSet<&'static str>,
}

impl Announcements {
    pub fn note_manifest(&self) {
        self.pending.lock().manifests += 1;
        self.arrived.notify_one();
    }

    pub fn note_list(&self, list: &'static str) {
        self.pending.lock().lists.insert(list);
        self.arrived.notify_one();
    }

    async fn take(&self) -> Pending {
        self.arrived.notified().await;
        std::mem::take(&mut self.pending.lock())
    }
}

/// Runs until the session ends.
pub(crate) async fn follow(peer: Arc<Peer>, terms: Arc<Negotiation>) {
    let work = async {
        loop {
            let Pending { manifests, lists } = peer.inbox.announcements.take().await;
            if manifests > MAX_ANNOUNCEMENTS {
                tracing::warn!(
                    "the server is defective: it announced {manifests} changes to its manifest at \
                     once, which share one fetch"
                );
            }
            tell_of_lists(&peer, &terms, lists);
            if manifests > 0
                && let Err(error) = refresh(&peer, &terms).await
                && !peer.inbox.ended.is_cancelled()
            {
                tracing::warn!("cannot follow the server's new manifest: {error}");
            }
            tokio::time::sleep(FETCH_INTERVAL).await;
        }
    };
    peer.inbox.ended.run_until_cancelled(work).await;
}

/// Changes to MCP's lists get the same receipt as those to the manifest, so that the application
/// has one account of what changed (§17.7).
fn tell_of_lists(peer: &Peer, terms: &Negotiation, lists: BTreeSet<&str>) {
    if lists.is_empty() {
        return;
    }
    let revision = manifest::revision(&terms.manifest.lock()).ok();
    let changed = |list| impact("surface-changed", list, "informational");
    let change = ManifestChange {
        revision: revision.map(|digest| digest.to_string()),
        impacts: lists.into_iter().map(changed).collect(),
    };
    peer.inbox.tell(Arrival::Manifest(change), 0);
}

async fn refresh(peer: &Peer, terms: &Negotiation) -> Result<(), Error> {
    let answer = peer
        .request(
            peer.next_id(),
            "mcpl/manifest",
            json!({}),
            Extras::default(),
            FETCH_TIMEOUT,
        )
        .await?;
    let new = Value::Object(read("mcpl/manifest", &answer)?);
    let wishes = terms.wishes.lock().await;
    let old = std::mem::replace(&mut *terms.manifest.lock(), new.clone());
    let revision = manifest::revision(&new).ok();
    if old == new || revision.is_some() && revision == manifest::revision(&old).ok() {
        return Ok(());
    }
    let before = peer.inbox.grant.lock().clone();
    // Even if the server gives no receipt, what was taken away has gone, and the application must
    // hear of it.
    let negotiated = terms.negotiate(peer, &wishes).await;
    let after = peer.inbox.grant.lock().clone();
    let mut impacts = impacts(&before, &after);
    impacts.extend(changed_ontologies(&old, &new));
    let change = ManifestChange {
        revision: revision.map(|digest| digest.to_string()),
        impacts,
    };
    peer.inbox
        .tell(Arrival::Manifest(change), answer.get().len());
    negotiated?;
    Ok(())
}

fn impact(impact: &'static str, subject: &str, disposition: &'static str) -> Impact {
    Impact {
        impact,
        subject: subject.into(),
        disposition,
    }
}

fn impacts(before: &Grant, after: &Grant) -> Vec<Impact> {
    let revoked = (before.capabilities() - after.capabilities()).iter();
    let revoked =
        revoked.map(|capability| impact("capability-revoked", capability.path(), "applied"));
    let offered = (after.advertised() - before.advertised())
        .iter()
        .map(|capability| {
            let disposition = if after.capabilities().has(capability) {
                "applied"
            } else {
                "decision-needed"
            };
            impact(
                "capability-expansion-pending",
                capability.path(),
                disposition,
            )
        });
    let mut impacts: Vec<_> = revoked.chain(offered).collect();
    for (kind, with, without) in [
        ("feature-degraded", before, after),
        ("feature-restored", after, before),
    ] {
        let differing = with.enabled().filter(|(name, _)| !without.is_enabled(name));
        impacts.extend(differing.map(|(name, _)| impact(kind, name, "applied")));
    }
    impacts
}

/// We accept no ontology ourselves, but the application may have.
fn changed_ontologies<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = Impact> + 'a {
    let sets = old["featureSets"].as_object().into_iter().flatten();
    sets.filter(|(name, set)| {
        set.get("tagOntology")
            .is_some_and(|old| *old != new["featureSets"][name]["tagOntology"])
    })
    .map(|(name, _)| impact("ontology-acceptance-invalidated", name, "informational"))
}

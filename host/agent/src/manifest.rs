//! Follows changes to the server's manifest (MCPL §17).

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use vivarium_protocol::mcpl::manifest;

use crate::{
    Arrival, Error, Grant, agent::read, handshake::Negotiation, inbox::Extras, peer::Peer,
};

/// Announcements within this time of a fetch share the next one (§17.8).
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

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
    /// A capability or a feature set.
    pub subject: String,
    /// `applied`, `decision-needed` or `informational`.
    pub disposition: &'static str,
}

/// Runs until the session ends.
pub(crate) async fn follow(peer: Arc<Peer>, terms: Arc<Negotiation>) {
    let work = async {
        loop {
            peer.inbox.manifest_changed.notified().await;
            if let Err(error) = refresh(&peer, &terms).await
                && !peer.inbox.ended.is_cancelled()
            {
                tracing::warn!("cannot follow the server's new manifest: {error}");
            }
            tokio::time::sleep(FETCH_INTERVAL).await;
        }
    };
    peer.inbox.ended.run_until_cancelled(work).await;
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

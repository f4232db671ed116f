//! The grants that are in force: those of the subscribers, and until the first has come, the one
//! for which the policy stands in.

use std::sync::Arc;

use serde_json::json;
use vivarium_policy::{Grant, Offer, Permit};
use vivarium_protocol::Digest;
use vivarium_store::{Millis, Result, Scope, StandIn, SubscriberId};

use crate::deployment::Release;

/// The kept value that names the plugin and the policy with which a deferred stand-in was found.
const DEFERRED_WITH: &str = "stand-in/deferred-with";

/// One reading of the stored grants.
pub(crate) struct GrantsInForce {
    /// Changes whenever the list does. A commit that is fenced by it fails after such a change.
    pub version: u64,
    /// Each grant with its subscriber. The stand-in's grant has none.
    pub list: Vec<(Option<SubscriberId>, Grant)>,
}

impl GrantsInForce {
    /// Whatever any of the grants allows, or None if none allows anything.
    pub fn union(&self, offer: &Arc<Offer>) -> Option<Permit> {
        Permit::union(offer, self.list.iter().map(|(_, grant)| grant))
    }
}

/// One host's view of a deployment's stand-in grant.
pub(super) struct StandInGrant {
    scope: Scope,
    /// Whether this host works under it. See [`crate::Spec::works_unattended`].
    is_honoured: bool,
}

impl StandInGrant {
    pub fn new(scope: &Scope, is_honoured: bool) -> Self {
        Self {
            scope: scope.clone(),
            is_honoured,
        }
    }

    pub async fn grants_in_force(&self) -> Result<GrantsInForce> {
        let stored = self.scope.subscribers().await?;
        let mut list = Vec::new();
        for subscriber in stored.list {
            if let Ok(grant) = serde_json::from_str(&subscriber.grant) {
                list.push((Some(subscriber.id), grant));
            }
        }
        if self.is_honoured && stored.stand_in == StandIn::Active {
            list.push((None, Grant::Plain));
        }
        Ok(GrantsInForce {
            version: stored.version,
            list,
        })
    }

    /// Begins a deferred stand-in, if the deployment has changed since a host first found it so.
    pub async fn begin_if_changed(
        &self,
        release: &Release,
        deployed_at: Option<Millis>,
    ) -> Result<()> {
        if !self.is_honoured || self.scope.stand_in().await? != StandIn::Deferred {
            return Ok(());
        }
        let present = fingerprint(release, deployed_at);
        if self.scope.keep(DEFERRED_WITH, present.as_bytes()).await? != present.as_bytes() {
            self.scope.begin_stand_in().await?;
        }
        Ok(())
    }
}

/// Tells one state of a deployment from the next. A stored deployment goes by its record, since its
/// policy also changes with the tenant's ceiling. Limits are left out, since their defaults may
/// change with the host's version.
fn fingerprint(release: &Release, deployed_at: Option<Millis>) -> String {
    if let Some(time) = deployed_at {
        return time.to_string();
    }
    let policy = release.offer.policy();
    let folders = policy.folders.iter();
    let folders: Vec<_> = folders
        .map(|folder| json!([folder.name, folder.place(), folder.access]))
        .collect();
    let net: Vec<_> = policy.net.iter().map(ToString::to_string).collect();
    let risks: Vec<_> = policy.risks.iter().map(ToString::to_string).collect();
    let parts = json!([
        release.digest.to_hex(),
        folders,
        net,
        risks,
        policy.settings,
        policy.env,
        policy.secrets,
        *policy.args,
        policy.tools,
    ]);
    Digest::of(parts.to_string().as_bytes()).to_hex()
}

//! What a server last said of itself in a handshake. It is stored, so that every host knows the
//! server's feature sets, and whether it must be kept running, without starting it.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_policy::{Feature, Name, Offer, Offering, stated_features};
use vivarium_protocol::{Digest, json};
use vivarium_store::{Result, Scope};

use super::Release;

const STATEMENT: &str = "statement";

/// A statement outlasts an upgrade until the new server has made its own, so that agents' grants
/// do not lose their feature sets in between.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Statement {
    /// The [`set_up`] of the server that made it, or nothing if none has run.
    pub set_up: String,
    /// Whether the server speaks MCPL or Claude Code's channel.
    pub speaks_unasked: bool,
    features: BTreeMap<Name, Feature>,
}

/// Names the file and the flags on which a server's handshake can depend.
pub(crate) fn set_up(release: &Release) -> String {
    let policy = release.offer.policy();
    let parts = json!([release.digest.to_hex(), *policy.args, policy.env]);
    Digest::of(parts.to_string().as_bytes()).to_hex()
}

/// Whether a server with these `capabilities.experimental` may send events.
pub(crate) fn speaks_unasked(experimental: &Value) -> bool {
    experimental["mcpl"].is_object() || experimental["claude/channel"].is_object()
}

impl Statement {
    /// `experimental` is that member of the server's capabilities.
    pub(super) fn of(release: &Release, experimental: &Value) -> Self {
        let mut features = BTreeMap::new();
        if release.offer.declared().takes_stated_features() {
            features = stated_features(experimental);
        }
        Self {
            set_up: set_up(release),
            speaks_unasked: speaks_unasked(experimental),
            features,
        }
    }

    /// A plugin whose file says what it offers has made none.
    pub(super) async fn read(scope: &Scope, release: &Release) -> Result<Self> {
        if release.file_has_offering() {
            return Ok(Self::default());
        }
        let stored = scope.kept(STATEMENT).await?;
        let stored = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(stored.unwrap_or_default())
    }

    pub(super) async fn store(&self, scope: &Scope) -> Result<()> {
        let stored = scope.kept(STATEMENT).await?;
        // If the swap is refused, another server's statement is as recent as this one.
        scope
            .swap_kept(STATEMENT, stored, json::to_string(self).into())
            .await?;
        Ok(())
    }

    pub(super) fn has_features(&self) -> bool {
        !self.features.is_empty()
    }

    /// The release with the stated feature sets, none of which has been checked against what is
    /// approved. Gives None if that changes nothing.
    pub(super) fn applied_to(&self, release: &Release) -> Option<Arc<Release>> {
        let declared = release.offer.declared();
        if !declared.takes_stated_features() || declared.features == self.features {
            return None;
        }
        let manifest = declared.with_stated_features(self.features.clone());
        let offer = Offer::new(manifest, release.offer.policy().clone()).ok()?;
        Some(release.under(offer.into(), &Offering::default()))
    }
}

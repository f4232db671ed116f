//! What the store keeps for approval, out of a guest's reach and outside its quota.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vivarium_policy::{Approved, Sieve, Term};
use vivarium_protocol::{Digest, json};
use vivarium_store::{Error, Result, Scope};

use crate::release::Release;

const PINS: &str = "pins";
const SIGHTINGS: &str = "sightings";

/// Where a running server says something that its file does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Handshake,
    FeatureSets,
    Lists,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pins {
    pub approved: Approved,
    /// The digest of the plugin that ran first. Only that one is trusted at first sight.
    first: String,
    seen: BTreeSet<Source>,
}

impl Pins {
    /// The stored pins. If there are none yet, this release's are stored.
    pub async fn open(scope: &Scope, release: &Release) -> Result<Self> {
        Self::change(scope, release, |_| {}).await
    }

    /// The same, after a change that no other host's can undo or be lost to.
    pub async fn change(scope: &Scope, release: &Release, change: impl Fn(&mut Self)) -> Result<Self> {
        loop {
            let stored = scope.kept(PINS).await?;
            let mut pins = match &stored {
                // Starting afresh would approve anything.
                Some(bytes) => serde_json::from_slice(bytes)
                    .map_err(|error| Error::Database(format!("the record of approvals is damaged: {error}")))?,
                None => Self::first(release),
            };
            if pins.first == release.digest.to_string() {
                // Release 0.1.0 pinned where the policy sent a secret, as if the plugin had chosen that.
                pins.approved.leave_secrets_to_policy(release.offer.declared());
            }
            change(&mut pins);
            if scope.swap_kept(PINS, stored, json::to_string(&pins).into()).await? {
                return Ok(pins);
            }
        }
    }

    /// Starts afresh from this release, unless it is the one that the pins started from.
    pub async fn vouch(scope: &Scope, release: &Release) -> Result<()> {
        let restart = |pins: &mut Self| {
            if pins.first != release.digest.to_string() {
                *pins = Self::first(release);
            }
        };
        Self::change(scope, release, restart).await.map(drop)
    }

    fn first(release: &Release) -> Self {
        let mut approved = Approved::default();
        approved.add(&Sieve::all_terms(|sieve| {
            sieve.manifest(release.offer.declared());
            sieve.offering(&release.surface.offering);
        }));
        Self { approved, first: release.digest.to_string(), seen: BTreeSet::new() }
    }

    pub fn end_first_sight(&mut self) {
        self.seen.extend([Source::Handshake, Source::FeatureSets, Source::Lists]);
    }

    /// True once for each source, and never after an upgrade.
    pub fn first_sight(&mut self, plugin: Digest, source: Source) -> bool {
        self.first == plugin.to_string() && self.seen.insert(source)
    }
}

/// What a running server last offered and was refused, so that another process can show it to the operator.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sightings {
    plugin: String,
    withheld: BTreeMap<Source, Vec<Term>>,
}

impl Sightings {
    fn of(plugin: Digest, stored: Option<&[u8]>) -> Self {
        let (plugin, stored) =
            (plugin.to_string(), stored.and_then(|bytes| serde_json::from_slice::<Self>(bytes).ok()));
        stored.filter(|stored| stored.plugin == plugin).unwrap_or(Self { plugin, ..Self::default() })
    }

    pub async fn read(scope: &Scope, plugin: Digest) -> Result<Vec<Term>> {
        Ok(Self::of(plugin, scope.kept(SIGHTINGS).await?.as_deref()).withheld.into_values().flatten().collect())
    }

    pub async fn note(scope: &Scope, plugin: Digest, source: Source, withheld: &[Term]) -> Result<()> {
        loop {
            let stored = scope.kept(SIGHTINGS).await?;
            let mut sightings = Self::of(plugin, stored.as_deref());
            let earlier = sightings.withheld.insert(source, withheld.into()).unwrap_or_default();
            if earlier == withheld || scope.swap_kept(SIGHTINGS, stored, json::to_string(&sightings).into()).await? {
                return Ok(());
            }
        }
    }
}

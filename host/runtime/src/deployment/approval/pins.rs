//! What the store keeps for approval, out of a guest's reach and outside its quota.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vivarium_policy::{ApprovalFilter, Approved, Offering, Term};
use vivarium_protocol::{Digest, json};
use vivarium_sandbox::replaced_offering;
use vivarium_store::{Error, Result, Scope};

use crate::deployment::Release;

pub(super) const PINS: &str = "pins";

/// Marks a state whose own offering has had its one chance to count as approved.
const CARRIED: &str = "carried";

/// Where a running server says something that its file does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Source {
    Handshake,
    FeatureSets,
    Lists,
    Templates,
    /// The first page of its resources.
    Resources,
    /// Any later page, which is never pinned.
    MoreResources,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pins {
    pub approved: Approved,
    /// The digest of the plugin that ran first. Only that one is trusted at first sight.
    pub first: String,
    pub seen: BTreeSet<Source>,
    /// This is false in pins that release 0.1.0 stored, which cover no resources or templates.
    #[serde(default)]
    pub covers_resources: bool,
    /// The digest of the plugin that ran when such pins came to cover resources. Those that it
    /// served are approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carried: Option<String>,
    /// What each set-up that shares these pins last approved, by its scope. A server's words may
    /// depend on its flags, and approving them under one set-up must not withdraw them under
    /// another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_set_up: BTreeMap<i64, Approved>,
    /// The keys of the scopes whose pins these have taken over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<String>,
}

impl Pins {
    /// Reads the stored pins. If there are none yet, this release's are stored.
    pub async fn open(scope: &Scope, release: &Release) -> Result<Self> {
        Self::change(scope, release, |_| {}).await
    }

    /// Reads the pins like [`Self::open`], and makes a change that no other host's can undo or be
    /// lost to.
    pub async fn change(
        scope: &Scope,
        release: &Release,
        change: impl Fn(&mut Self),
    ) -> Result<Self> {
        loop {
            let stored = scope.kept(PINS).await?;
            let mut pins = match &stored {
                Some(bytes) => Self::parse(bytes)?,
                None => Self::first(release),
            };
            if pins.first == release.digest.to_string() {
                // Pins that release 0.1.0 stored say where the policy sends a secret, as if the
                // plugin had chosen that.
                pins.approved
                    .leave_secrets_to_policy(release.offer.declared());
            }
            if !pins.covers_resources
                && let Some(stored) = stored.clone()
            {
                pins.cover_resources(release);
                scope
                    .migrate_kept(PINS, stored, json::to_string(&pins).into())
                    .await?;
                continue;
            }
            change(&mut pins);
            if scope
                .swap_kept(PINS, stored, json::to_string(&pins).into())
                .await?
            {
                return Ok(pins);
            }
        }
    }

    /// Damage is an error, since starting afresh would approve anything.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| {
            Error::Database(format!("the record of approvals is damaged: {error}"))
        })
    }

    fn cover_resources(&mut self, release: &Release) {
        self.covers_resources = true;
        self.carried = Some(release.digest.to_string());
        self.approve_resources(&release.surface.offering);
    }

    /// Approves the resources that a dynamic plugin was offering in `state` before pins covered
    /// them. It does so at the state's first start only, so that what the plugin offers later gains
    /// nothing by a restart.
    pub async fn carry_replaced(scope: &Scope, state: &Scope, release: &Release) -> Result<()> {
        if state.kept(CARRIED).await?.is_some() {
            return Ok(());
        }
        if !release.may_change()
            && let Some(replaced) = replaced_offering(&mut state.begin(), release.digest).await?
        {
            Self::open(scope, release).await?;
            while let Some(stored) = scope.kept(PINS).await? {
                let mut pins = Self::parse(&stored)?;
                if pins.carried != Some(release.digest.to_string()) {
                    break;
                }
                pins.approve_resources(&replaced);
                if scope
                    .migrate_kept(PINS, stored, json::to_string(&pins).into())
                    .await?
                {
                    break;
                }
            }
        }
        state.keep(CARRIED, b"yes").await?;
        Ok(())
    }

    fn approve_resources(&mut self, offering: &Offering) {
        self.approved.add(&ApprovalFilter::all_terms(|filter| {
            filter.resources(&mut offering.clone())
        }));
    }

    /// `set_up` is the scope of a server's set-up that shares these pins with others.
    pub fn approve(&mut self, terms: &[Term], set_up: Option<i64>) {
        self.approved.add(terms);
        if let Some(set_up) = set_up {
            self.by_set_up.entry(set_up).or_default().add(terms);
        }
    }

    pub fn into_approved(self) -> Approved {
        self.approved.along_with(self.by_set_up.into_values())
    }

    /// Starts afresh from this release, unless it is the one that the pins started from. Whoever
    /// approved the file did not see the feature sets that its server will state, so of those it
    /// gets only what was approved for the server before it.
    pub async fn vouch(scope: &Scope, release: &Release) -> Result<()> {
        let restart = |pins: &mut Self| {
            if pins.first != release.digest.to_string() {
                let earlier = std::mem::replace(pins, Self::first(release));
                if !release.file_has_offering() && release.offer.declared().takes_stated_features()
                {
                    pins.carry_feature_sets(earlier);
                }
            }
        };
        Self::change(scope, release, restart).await?;
        Ok(())
    }

    fn carry_feature_sets(&mut self, earlier: Self) {
        let mut terms = earlier.approved.terms();
        terms.retain(Term::is_of_feature_set);
        self.approved.add(&terms);
        let has_run = earlier.has_seen(Source::Handshake) || earlier.has_seen(Source::FeatureSets);
        if has_run || !terms.is_empty() {
            self.end_first_sight_of_needs();
        }
    }

    fn first(release: &Release) -> Self {
        let mut approved = Approved::default();
        approved.add(&ApprovalFilter::all_terms(|filter| {
            filter.manifest(release.offer.declared());
            filter.offering(&release.surface.offering);
        }));
        Self {
            approved,
            first: release.digest.to_string(),
            seen: BTreeSet::new(),
            covers_resources: true,
            carried: None,
            by_set_up: BTreeMap::new(),
            inherited: BTreeSet::new(),
        }
    }

    pub fn end_first_sight(&mut self) {
        self.seen.extend([
            Source::Handshake,
            Source::FeatureSets,
            Source::Lists,
            Source::Templates,
        ]);
    }

    pub fn end_first_sight_of_needs(&mut self) {
        self.seen.insert(Source::FeatureSets);
    }

    pub fn has_seen(&self, source: Source) -> bool {
        self.seen.contains(&source)
    }

    /// Pins the resources that a server declares, once. Any release may, since they would otherwise
    /// pass as data.
    pub fn pin_resources(&mut self, declared: &[Term], set_up: Option<i64>) {
        if self.seen.insert(Source::Resources) {
            let new: Vec<_> = declared
                .iter()
                .filter(|term| !self.approved.knows(term))
                .cloned()
                .collect();
            self.approve(&new, set_up);
        }
    }

    /// Gives true once for each source, and never after an upgrade.
    pub fn first_sight(&mut self, plugin: Digest, source: Source) -> bool {
        let plugin = plugin.to_string();
        let is_trusted = match source {
            Source::Handshake | Source::Lists => self.first == plugin,
            // A server that stated no feature set in its first handshake needs more by doing so.
            Source::FeatureSets => self.first == plugin && !self.has_seen(Source::Handshake),
            Source::Templates => *self.carried.as_ref().unwrap_or(&self.first) == plugin,
            Source::Resources | Source::MoreResources => false,
        };
        is_trusted && self.seen.insert(source)
    }
}

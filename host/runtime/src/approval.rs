//! Pinning: a deployment serves only what its operator has approved, and takes up approvals from
//! any host.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use vivarium_policy::{Approved, Offering, Pending, Pinned, Risk, Sieve, Term};
use vivarium_protocol::{RpcError, json::Object};
use vivarium_sandbox::replaced_offering;
use vivarium_store::{Result, Scope};

use crate::{
    Deployment,
    background::SLOW_POLL,
    pins::{Pins, Sightings, Source},
    release::Release,
};

/// How many withheld things one line of the log names.
const NAMED: usize = 5;
/// A server could invent names without end.
const REMEMBERED: usize = 4096;

/// A deployment's view of its pins.
pub(crate) struct Approval {
    deployment: Weak<Deployment>,
    approved: RwLock<Arc<Approved>>,
    withheld: Mutex<Withheld>,
    /// Held from reading the release until another has taken its place.
    turn: tokio::sync::Mutex<()>,
    taken_up: watch::Sender<()>,
}

#[derive(Default)]
struct Withheld {
    /// Since the last approval.
    terms: BTreeSet<(Pinned, String)>,
    is_followed: bool,
}

impl Approval {
    pub fn new(deployment: &Weak<Deployment>, approved: Arc<Approved>) -> Self {
        Self {
            deployment: deployment.clone(),
            approved: approved.into(),
            withheld: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            taken_up: watch::Sender::new(()),
        }
    }
}

impl Release {
    pub(crate) fn may_change(&self) -> bool {
        self.offer.policy().risks.contains(&Risk::Changes)
    }

    /// What is approved for this plugin's deployment. A first run approves what it sees.
    pub(crate) async fn approved(&self, scope: &Scope) -> Result<Arc<Approved>> {
        let approved = if self.may_change() {
            Approved::default()
        } else {
            Pins::open(scope, self).await?.into_approved()
        };
        Ok(self.stock().approvals.share(approved))
    }

    /// What is approved when a deployment starts on this state.
    pub(crate) async fn approved_at_start(
        &self,
        pins: &Scope,
        state: &Scope,
    ) -> Result<Arc<Approved>> {
        if self.offer.declared().dynamic {
            Pins::carry_replaced(pins, state, self).await?;
        }
        self.approved(pins).await
    }

    /// The same plugin with only what is approved, and the rest.
    pub(crate) fn within(&self, approved: &Approved) -> (Arc<Self>, Vec<Term>) {
        let mut sieve = Sieve::new(approved, self.offer.policy());
        let release = self.under(
            self.offer.sifted(&mut sieve),
            &sieve.offering(&self.surface.offering),
        );
        (release, sieve.withheld)
    }
}

impl Deployment {
    /// What is withheld until it is approved. Of a server's lists, that is what any host last saw.
    pub async fn pending(&self) -> Result<Pending> {
        let release = self.release();
        if release.may_change() {
            return Ok(Pending::default());
        }
        let approved = release.approved(&self.pins).await?;
        let replaced = replaced_offering(&mut self.scope.begin(), release.digest).await?;
        let mut sieve = Sieve::new(&approved, release.offer.policy());
        sieve.manifest(release.offer.declared());
        sieve.offering(replaced.as_ref().unwrap_or(&release.surface.offering));
        let sighted = Sightings::read(self.sightings(), release.digest).await?;
        Ok(Pending::new(
            &approved,
            sieve.withheld.into_iter().chain(sighted),
        ))
    }

    /// Approves exactly these changes. It holds here on return, and on other hosts at their next
    /// poll.
    pub async fn approve(self: &Arc<Self>, pending: &Pending) -> Result<()> {
        if !pending.is_empty() {
            let (release, terms) = (self.release(), pending.terms().cloned().collect::<Vec<_>>());
            Pins::change(&self.pins, &release, |pins| {
                pins.approve(&terms, self.set_up(&release))
            })
            .await?;
        }
        self.take_up_approvals().await
    }

    /// The scope of a server's set-up whose pins are kept apart from its state, for others to
    /// share.
    fn set_up(&self, release: &Release) -> Option<i64> {
        let is_apart = self.caller.is_empty() && self.scope.id() != self.pins.id();
        (is_apart && release.kind.is_server()).then(|| self.scope.id())
    }

    /// Where sightings are kept. Callers share them, but set-ups do not, since their flags differ.
    fn sightings(&self) -> &Scope {
        if self.caller.is_empty() {
            &self.scope
        } else {
            &self.pins
        }
    }

    /// Withholds even what a server says first, for a plugin that takes the place of another.
    pub async fn end_first_sight(&self) -> Result<()> {
        let release = self.release();
        if release.may_change() {
            return Ok(());
        }
        Pins::change(&self.pins, &release, Pins::end_first_sight)
            .await
            .map(drop)
    }

    /// Fires when more has been approved.
    pub fn approvals(&self) -> watch::Receiver<()> {
        self.approval.taken_up.subscribe()
    }

    /// Switches to another plugin, less whatever of it has not been approved.
    pub(crate) async fn upgrade(self: &Arc<Self>, release: &Release) -> Result<()> {
        let _turn = self.approval.turn.lock().await;
        let approved = release.approved(&self.pins).await?;
        let (release, withheld) = release.within(&approved);
        self.set_approved(approved);
        self.switch(release).await;
        self.withhold(&withheld);
        Ok(())
    }

    async fn take_up_approvals(self: &Arc<Self>) -> Result<()> {
        let _turn = self.approval.turn.lock().await;
        let old = self.release();
        let approved = old.approved(&self.pins).await?;
        if approved == *self.approval.approved.read() {
            return Ok(());
        }
        let (new, withheld) = old.within(&approved);
        self.set_approved(approved);
        if new.offer.manifest() != old.offer.manifest() {
            self.switch(new).await;
        } else if old.offer.manifest().dynamic {
            // No stored edition is empty, so the offering is sifted again.
            *old.offering_edition.lock().await = Some(Vec::new());
            self.refresh_offering().await;
        } else if old.surface.offering != Offering::default() {
            self.set_catalog(&old, &old.surface.offering);
        }
        self.withhold(&withheld);
        self.approval.taken_up.send_replace(());
        Ok(())
    }

    fn set_approved(&self, approved: Arc<Approved>) {
        *self.approval.approved.write() = approved;
        self.approval.withheld.lock().terms.clear();
    }

    /// Offers the approved part of what a native plugin offers, and tells the sessions.
    pub(crate) fn set_catalog(&self, release: &Release, offering: &Offering) {
        let approved = self.approval.approved.read().clone();
        let mut sieve = Sieve::new(&approved, release.offer.policy());
        release.set_catalog(&sieve.offering(offering));
        self.withhold(&sieve.withheld);
        let sessions: Vec<_> = self
            .sessions
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        sessions.iter().for_each(|session| session.look_again());
    }

    /// The approved part of a server's whole lists.
    pub(crate) async fn vet(&self, release: &Release, offering: &Offering) -> Offering {
        self.sight(release, Source::Lists, |sieve| sieve.offering(offering))
            .await
    }

    /// The approved part of a server's whole list of templates.
    pub(crate) async fn vet_templates(
        &self,
        release: &Release,
        templates: &[Object],
    ) -> Vec<Object> {
        let approved = |sieve: &mut Sieve<'_>| {
            templates
                .iter()
                .filter(|listing| sieve.listed_template(listing))
                .cloned()
                .collect::<Vec<_>>()
        };
        self.sight(release, Source::Templates, approved).await
    }

    /// Whether each resource on a page of a server's list may keep its words.
    pub(crate) async fn vet_resources(
        &self,
        release: &Release,
        page: &[Object],
        is_first: bool,
    ) -> Vec<bool> {
        let source = if is_first {
            Source::Resources
        } else {
            Source::MoreResources
        };
        self.sight(release, source, |sieve| {
            page.iter()
                .map(|listing| sieve.listed_resource(listing))
                .collect()
        })
        .await
    }

    /// False while a server's declared resources have yet to be pinned.
    pub(crate) async fn has_pinned_resources(&self, release: &Release) -> bool {
        release.may_change()
            || Pins::open(&self.pins, release)
                .await
                .is_ok_and(|pins| pins.has_seen(Source::Resources))
    }

    pub(crate) async fn pin_resources(&self, release: &Release, declared: &[Term]) {
        let pinning = Pins::change(&self.pins, release, |pins| {
            pins.pin_resources(declared, self.set_up(release))
        });
        if let Err(error) = pinning.await {
            self.warn(format_args!("Cannot keep what the server offers: {error}"));
        }
    }

    /// A server's instructions if they are approved, or else the ones that were.
    pub(crate) async fn vet_instructions(
        &self,
        release: &Release,
        text: Option<&str>,
    ) -> Option<String> {
        let text = self
            .sight(release, Source::Handshake, |sieve| {
                sieve.instructions(text.unwrap_or_default())
            })
            .await;
        Some(text).filter(|text| !text.is_empty())
    }

    /// Makes a server's own MCPL feature sets the deployment's, once, if it has no manifest to
    /// declare them.
    pub(crate) async fn adopt_feature_sets(
        self: &Arc<Self>,
        release: &Release,
        mcpl: &serde_json::Value,
    ) {
        let _turn = self.approval.turn.lock().await;
        let (digest, old) = (release.digest, self.release());
        let declared = old.offer.declared();
        if old.digest != digest || !declared.is_stand_in || !declared.features.is_empty() {
            return;
        }
        let offer = vivarium_policy::Offer::new(
            declared.with_feature_sets(mcpl),
            old.offer.policy().clone(),
        );
        let Some(offer) = offer
            .ok()
            .filter(|offer| !offer.declared().features.is_empty())
        else {
            return;
        };
        offer
            .shortfalls()
            .iter()
            .for_each(|shortfall| self.warn(shortfall));
        let offer = self
            .sight(&old, Source::FeatureSets, |sieve| offer.sifted(sieve))
            .await;
        self.switch(old.under(offer, &Offering::default())).await;
    }

    /// Sifts something that only a running server tells. If the store fails, what was approved
    /// before still holds.
    async fn sight<T>(
        &self,
        release: &Release,
        source: Source,
        walk: impl Fn(&mut Sieve<'_>) -> T,
    ) -> T {
        let policy = release.offer.policy();
        if release.may_change() {
            return walk(&mut Sieve::new(&Approved::default(), policy));
        }
        let report =
            |error: &_| self.warn(format_args!("Cannot keep what the server offers: {error}"));
        let pins = Pins::change(&self.pins, release, |pins| {
            if pins.first_sight(release.digest, source) {
                pins.approve(
                    &Sieve::all_terms(|sieve| drop(walk(sieve))),
                    self.set_up(release),
                );
            }
        });
        let approved = pins
            .await
            .inspect_err(report)
            .map(|pins| Arc::new(pins.into_approved()));
        let approved = approved.unwrap_or_else(|_| self.approval.approved.read().clone());
        let mut sieve = Sieve::new(&approved, policy);
        let passed = walk(&mut sieve);
        // A page with nothing withheld must not wipe out what the page before it had.
        if source != Source::MoreResources || !sieve.withheld.is_empty() {
            Sightings::note(self.sightings(), release.digest, source, &sieve.withheld)
                .await
                .inspect_err(report)
                .ok();
        }
        self.withhold(&sieve.withheld);
        passed
    }

    /// Tells the operator of what is newly withheld, and waits for its approval.
    pub(crate) fn withhold(&self, terms: &[Term]) {
        let Withheld {
            terms: known,
            is_followed,
        } = &mut *self.approval.withheld.lock();
        let is_new =
            |term: &&Term| known.len() < REMEMBERED && known.insert((term.kind, term.name.clone()));
        let new: Vec<_> = terms
            .iter()
            .filter(is_new)
            .map(ToString::to_string)
            .collect();
        if new.is_empty() {
            return;
        }
        let more = if new.len() > NAMED {
            format!("; and {} more", new.len() - NAMED)
        } else {
            String::new()
        };
        self.warn(format_args!(
            "Withheld until approved: {}{more}. To see the changes: `vivarium approve`, with this plugin and its flags",
            new[..new.len().min(NAMED)].join("; ")
        ));
        if !std::mem::replace(is_followed, true) {
            self.approval
                .deployment
                .upgrade()
                .into_iter()
                .for_each(follow);
        }
    }

    /// The answer to a call of a tool that is not listed.
    pub(crate) fn unknown_tool(&self, name: &str) -> RpcError {
        RpcError::invalid_params(
            match self
                .approval
                .withheld
                .lock()
                .terms
                .contains(&(Pinned::Tool, name.into()))
            {
                true => format!(
                    "The tool {name:.100} is new or has changed, so it is withheld until the operator runs `vivarium approve`"
                ),
                false => format!("Unknown tool {name:.100}"),
            },
        )
    }
}

/// Takes up approvals for as long as anything is withheld.
fn follow(deployment: Arc<Deployment>) {
    let mut changes = deployment.pins.changes();
    tokio::spawn(
        deployment
            .draining
            .clone()
            .run_until_cancelled_owned(async move {
                loop {
                    if let Err(error) = deployment.take_up_approvals().await {
                        deployment.warn(format_args!("Cannot read what is approved: {error}"));
                    }
                    {
                        let mut withheld = deployment.approval.withheld.lock();
                        withheld.is_followed = !withheld.terms.is_empty();
                        if !withheld.is_followed {
                            return;
                        }
                    }
                    tokio::time::timeout(SLOW_POLL, changes.changed())
                        .await
                        .ok();
                }
            }),
    );
}

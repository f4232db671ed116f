//! Checking what only a running server tells against what was approved.

use std::sync::Arc;

use vivarium_policy::{ApprovalFilter, Approved, Offer, Offering, Term};
use vivarium_protocol::json::Object;

use super::{
    Approval,
    pins::{Pins, Source},
    sightings::Sightings,
};
use crate::deployment::Release;

impl Approval {
    /// The approved part of a server's whole lists of tools and prompts.
    pub async fn vet_lists(&self, release: &Release, offering: &Offering) -> Offering {
        self.vet(release, Source::Lists, |filter| filter.offering(offering))
            .await
    }

    /// The approved part of a server's whole list of templates.
    pub async fn vet_templates(&self, release: &Release, templates: &[Object]) -> Vec<Object> {
        let approved = |filter: &mut ApprovalFilter<'_>| {
            let passed = templates.iter().filter(|it| filter.listed_template(it));
            passed.cloned().collect::<Vec<_>>()
        };
        self.vet(release, Source::Templates, approved).await
    }

    /// Says whether each resource on a page of a server's list may keep its words.
    pub async fn vet_resources(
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
        self.vet(release, source, |filter| {
            page.iter().map(|it| filter.listed_resource(it)).collect()
        })
        .await
    }

    /// A server's instructions if they are approved, or else the ones that were.
    pub async fn vet_instructions(&self, release: &Release, text: Option<&str>) -> Option<String> {
        let approved =
            |filter: &mut ApprovalFilter<'_>| filter.instructions(text.unwrap_or_default());
        let text = self.vet(release, Source::Handshake, approved).await;
        Some(text).filter(|text| !text.is_empty())
    }

    /// The approved part of an offer that holds the feature sets which a server stated.
    pub async fn vet_offer(&self, release: &Release, offer: &Offer) -> Arc<Offer> {
        self.vet(release, Source::FeatureSets, |filter| {
            offer.filtered(filter)
        })
        .await
    }

    /// Gives false while a server's declared resources have yet to be pinned.
    pub async fn has_pinned_resources(&self, release: &Release) -> bool {
        release.may_change()
            || Pins::open(&self.pins, release)
                .await
                .is_ok_and(|pins| pins.has_seen(Source::Resources))
    }

    pub async fn pin_resources(&self, release: &Release, declared: &[Term]) {
        let pin = |pins: &mut Pins| pins.pin_resources(declared, self.set_up(release));
        if let Err(error) = Pins::change(&self.pins, release, pin).await {
            self.report(&error);
        }
    }

    /// Passes something through the filter, and pins it if it is trusted at first sight. If the
    /// store fails, what was approved before still holds.
    async fn vet<T>(
        &self,
        release: &Release,
        source: Source,
        walk: impl Fn(&mut ApprovalFilter<'_>) -> T,
    ) -> T {
        let policy = release.offer.policy();
        if release.may_change() {
            return walk(&mut ApprovalFilter::new(&Approved::default(), policy));
        }
        let pin_if_first = |pins: &mut Pins| {
            if pins.first_sight(release.digest, source) {
                let terms = ApprovalFilter::all_terms(|filter| {
                    walk(filter);
                });
                pins.approve(&terms, self.set_up(release));
            }
        };
        let approved = match Pins::change(&self.pins, release, pin_if_first).await {
            Ok(pins) => Arc::new(pins.into_approved()),
            Err(error) => {
                self.report(&error);
                self.current()
            }
        };
        let mut filter = ApprovalFilter::new(&approved, policy);
        let passed = walk(&mut filter);
        // A page with nothing withheld must not wipe out what the page before it had.
        if source != Source::MoreResources || !filter.withheld.is_empty() {
            let noted = Sightings::note(self.sightings(), release.digest, source, &filter.withheld);
            if let Err(error) = noted.await {
                self.report(&error);
            }
        }
        self.withhold(&filter.withheld);
        passed
    }

    fn report(&self, error: &vivarium_store::Error) {
        self.context
            .warn(format_args!("Cannot keep what the server offers: {error}"));
    }
}

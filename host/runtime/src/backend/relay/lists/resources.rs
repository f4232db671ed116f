//! A server's resources and templates, checked against what was approved.
//!
//! MCP does not say which resources a server declares and which it makes from data. Those on the
//! first page of its first list count as declared, unless they fit one of its templates.

use serde_json::Value;
use vivarium_policy::Term;
use vivarium_protocol::{List, UriTemplate, json::Object, object};

use super::ServerLists;

/// Bounds the pins of a server that lists its data and has no template for it.
const MOST_DECLARED: usize = 256;

impl ServerLists {
    /// Takes the words out of each resource that is not approved. Its address stays, since it may
    /// be data after all, which must stay within reach.
    pub async fn vet_resources(&self, page: &mut [Object], is_first: bool) {
        let verdicts = self
            .approval
            .vet_resources(&self.release, page, is_first)
            .await;
        for (listing, passes) in page.iter_mut().zip(verdicts) {
            if !passes {
                let uri = listing.get("uri").cloned().unwrap_or(Value::Null);
                *listing = object! { "uri": uri, "name": uri };
            }
        }
    }

    /// Pins the declared resources of this page, if it is the first that the server has given.
    pub async fn pin_declared(&self, page: &[Object]) {
        if self.approval.has_pinned_resources(&self.release).await {
            return;
        }
        let listings = self.read(List::Templates).await.unwrap_or_default();
        let templates: Vec<_> = listings
            .iter()
            .filter_map(|listing| UriTemplate::parse(listing.get("uriTemplate")?.as_str()?).ok())
            .collect();
        let is_declared = |term: &Term| templates.iter().all(|it| it.matches(&term.name).is_none());
        let declared: Vec<_> = page
            .iter()
            .filter_map(Term::of_listed_resource)
            .filter(is_declared)
            .take(MOST_DECLARED)
            .collect();
        self.approval.pin_resources(&self.release, &declared).await;
    }
}

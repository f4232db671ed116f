//! The terms of resources and their templates, which go by their URIs.

use serde_json::Value;
use vivarium_protocol::json::Object;

use super::{ApprovalFilter, Pinned, Term};
use crate::{Offering, Resource};

/// What a server's resource says in words. Its size and its dates change with its contents.
const WORDS: [&str; 4] = ["name", "title", "description", "mimeType"];

impl Term {
    /// A resource in a server's list, unless it has no URI.
    pub fn of_listed_resource(listing: &Object) -> Option<Self> {
        let words = WORDS
            .iter()
            .filter_map(|key| Some((key.to_string(), listing.get(*key)?.clone())));
        Some(Self::keyed(
            Pinned::Resource,
            "uri",
            listing.get("uri")?.as_str()?,
            &words.collect::<Object>(),
        ))
    }
}

impl ApprovalFilter<'_> {
    /// Takes out the declared resources and the templates that are not approved.
    pub fn resources(&mut self, offering: &mut Offering) {
        let term = |kind, resource: &Resource| Term::keyed(kind, "uri", &resource.uri, resource);
        offering
            .resources
            .retain(|resource| self.passes(term(Pinned::Resource, resource)));
        offering
            .templates
            .retain(|template| self.passes(term(Pinned::Template, template)));
    }

    /// Whether a template in a server's list is approved.
    pub fn listed_template(&mut self, listing: &Object) -> bool {
        let uri = listing
            .get("uriTemplate")
            .and_then(Value::as_str)
            .unwrap_or_default();
        self.passes(Term::keyed(Pinned::Template, "uriTemplate", uri, listing))
    }

    /// Whether a resource in a server's list may keep its words. One that was never pinned is made
    /// from data.
    pub fn listed_resource(&mut self, listing: &Object) -> bool {
        match Term::of_listed_resource(listing) {
            Some(term) if self.approved.knows(&term) => self.passes(term),
            _ => true,
        }
    }
}

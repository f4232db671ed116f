//! A server's resources and templates, checked against what was approved.
//!
//! MCP does not say which resources a server declares and which it makes from data. Those on the
//! first page of its first list count as declared, unless they fit one of its templates.

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_policy::Term;
use vivarium_protocol::{RpcError, UriTemplate, json::Object, object};

use super::has_cursor;
use crate::{
    Deployment,
    session::{
        ask::Inquiry,
        events,
        lists::{List, bad_cursor},
        proxy::{Members, Method, Server, read_listings, set_member},
        request::{Outcome, Request, raw},
    },
};

/// Bounds the pins of a server that lists its data and has no template for it.
const MOST_DECLARED: usize = 256;

impl Server {
    async fn read_templates(
        self: &Arc<Self>,
        deployment: &Deployment,
    ) -> Result<Vec<Object>, RpcError> {
        self.read_list(deployment, "resourceTemplates", "resources/templates/list")
            .await
    }

    /// Pins the declared resources of this page, if it is the first that the server has given.
    async fn pin_declared(self: &Arc<Self>, deployment: &Deployment, page: &[Object]) {
        if deployment.has_pinned_resources(&self.release).await {
            return;
        }
        let templates = self.read_templates(deployment).await.unwrap_or_default();
        let uris = templates
            .iter()
            .filter_map(|listing| listing.get("uriTemplate")?.as_str());
        let templates: Vec<_> = uris
            .filter_map(|uri| UriTemplate::parse(uri).ok())
            .collect();
        let is_declared = |term: &Term| {
            templates
                .iter()
                .all(|template| template.matches(&term.name).is_none())
        };
        let declared: Vec<_> = page
            .iter()
            .filter_map(Term::of_listed_resource)
            .filter(is_declared)
            .take(MOST_DECLARED)
            .collect();
        deployment.pin_resources(&self.release, &declared).await;
    }
}

impl Request {
    pub(in crate::session::proxy) async fn list_resources(
        &self,
        method: Method,
        params: Members,
        inquiry: Inquiry,
    ) -> Outcome {
        if method.name != "resources/list" {
            return self.list_templates(&params).await;
        }
        self.follow(List::Resources).await?;
        let is_first = !has_cursor(&params);
        let mut result = self.pass(method, params, inquiry).await?;
        let (deployment, server) = (&self.session.deployment, self.session.ready_server().await?);
        let mut page = if result.contains_key("resources") {
            read_listings(&result, "resources")?
        } else {
            Vec::new()
        };
        if is_first && !result.contains_key("inputRequests") {
            server.pin_declared(deployment, &page).await;
        }
        let verdicts = deployment
            .vet_resources(&server.release, &page, is_first)
            .await;
        for (listing, passes) in page.iter_mut().zip(verdicts) {
            // It may be data after all, which must stay within reach.
            if !passes {
                let uri = listing.get("uri").cloned().unwrap_or(Value::Null);
                *listing = object! { "uri": uri, "name": uri };
            }
        }
        page.extend(self.own_listing(List::Resources).filter(|_| is_first));
        let page: Vec<_> = page
            .into_iter()
            .map(|listing| self.edge.listing(listing))
            .collect();
        set_member(&mut result, "resources", page);
        raw(result)
    }

    async fn list_templates(&self, params: &Members) -> Outcome {
        if has_cursor(params) {
            return Err(bad_cursor());
        }
        let in_order = self.session.proxy.lane.lock().await;
        self.follow(List::Templates).await?;
        let server = self.session.ready_server().await?;
        let templates = server.read_templates(&self.session.deployment).await?;
        drop(in_order);
        let approved = self
            .session
            .deployment
            .vet_templates(&server.release, &templates)
            .await;
        let listings = approved
            .into_iter()
            .chain(self.own_listing(List::Templates));
        raw(
            json!({"resourceTemplates": listings.map(|listing| self.edge.listing(listing)).collect::<Vec<_>>()}),
        )
    }

    /// What the host itself adds to a list.
    fn own_listing(&self, list: List) -> Option<Object> {
        events::listing(list).filter(|_| events::are_readable(&self.session.authority.permit()))
    }
}

//! What a session may see of a plugin.

use std::sync::Arc;

use vivarium_policy::{Handler, HandlerKind, HostTool, Name, Permit, Resource};
use vivarium_protocol::{List, json::Object, mcpl::Capability};

use super::Guard;
use crate::deployment::{
    Release,
    catalog::{Catalog, Item, Schemas, Section},
};

/// A catalog as it looks under one permit.
pub(crate) struct View {
    catalog: Arc<Catalog>,
    permit: Arc<Permit>,
    is_mcpl: bool,
}

impl Guard {
    /// The approved part of what the plugin's file describes, under the permit of this moment.
    pub fn view(&self) -> View {
        self.view_of(self.context.release().catalog())
    }

    /// Spares the calls of a plugin that has no events or channels a second parse.
    pub fn may_have_host_tools(&self) -> bool {
        let capabilities = self.authority.with_permit(Permit::capabilities);
        HostTool::ALL.iter().any(|it| it.applies_to(capabilities))
    }

    /// Another approved catalog, such as a running server's, under the permit of this moment.
    pub fn view_of(&self, catalog: Arc<Catalog>) -> View {
        View {
            catalog,
            permit: self.permit(),
            is_mcpl: self.agent.is_mcpl(),
        }
    }
}

impl View {
    /// Whether nothing can differ between the two.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.catalog, &other.catalog) && Arc::ptr_eq(&self.permit, &other.permit)
    }

    pub fn shows(&self, feature_set: Option<&Name>) -> bool {
        self.permit.enables(feature_set.map(|name| &**name))
    }

    pub fn shows_tools(&self) -> bool {
        self.permit.capabilities().has(Capability::Tools)
    }

    /// Whether the deployment's events can be read as a resource.
    pub fn shows_events(&self) -> bool {
        self.permit.capabilities().has(Capability::PushEvents)
    }

    /// The tools that the host would add. An MCPL agent has methods for what they do.
    pub fn host_tools(&self) -> Vec<HostTool> {
        let exists = |tool: &HostTool| !self.is_mcpl && tool.exists_under(&self.permit);
        HostTool::ALL.into_iter().filter(exists).collect()
    }

    fn shown<'a, T>(&'a self, section: &'a Section<T>) -> impl Iterator<Item = &'a Item<T>> {
        let all = section.all().iter();
        all.filter(|item| self.shows(item.feature_set.as_ref()))
    }

    pub fn tools(&self) -> impl Iterator<Item = &Item<Schemas>> {
        let tools = self.shown(&self.catalog.tools);
        tools.filter(|_| self.shows_tools())
    }

    pub fn listings(&self, list: List) -> Vec<&Object> {
        fn listing<T>(item: &Item<T>) -> &Object {
            &item.listing
        }
        match list {
            List::Tools => self.tools().map(listing).collect(),
            List::Prompts => self.shown(&self.catalog.prompts).map(listing).collect(),
            List::Resources => self.shown(&self.catalog.resources).map(listing).collect(),
            List::Templates => self.shown(&self.catalog.templates).map(listing).collect(),
        }
    }

    /// The handlers of a kind that exist for the session.
    pub fn handlers(&self, release: &Release, kind: HandlerKind) -> Vec<Handler> {
        let handlers = release.surface.handlers(kind);
        let shown = handlers.filter(|handler| self.shows(handler.feature_set.as_ref()));
        shown.cloned().collect()
    }

    /// The resource or the first template that a URI fits, with that template's variables.
    pub fn find_resource(&self, uri: &str) -> Option<(Resource, Vec<(String, String)>)> {
        if let Some(fixed) = self.catalog.resources.get(uri) {
            let is_shown = self.shows(fixed.feature_set.as_ref());
            return is_shown.then(|| (fixed.detail.clone(), Vec::new()));
        }
        self.shown(&self.catalog.templates).find_map(|item| {
            let (resource, template) = &item.detail;
            let variables = template.as_ref()?.matches(uri)?;
            Some((resource.clone(), variables))
        })
    }

    pub fn prompt_name(&self, name: &str) -> Option<&Name> {
        self.name_if_shown(self.catalog.prompts.get(name)?)
    }

    /// The name of the template, or else of the resource, that is listed under a URI.
    pub fn resource_name(&self, uri: &str) -> Option<&Name> {
        match self.catalog.templates.get(uri) {
            Some(template) => self.name_if_shown(template),
            None => self.name_if_shown(self.catalog.resources.get(uri)?),
        }
    }

    fn name_if_shown<'a, T>(&self, item: &'a Item<T>) -> Option<&'a Name> {
        self.shows(item.feature_set.as_ref()).then_some(&item.name)
    }
}

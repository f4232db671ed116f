use super::{
    Plugin,
    arguments::{Arguments, titled},
    handler::{Given, dispatch},
};
use crate::{
    Error, Result,
    exports::resources::{self, Guest},
    host::{offering::ResourceEntry, types},
    resources::Reading,
};

pub struct Resource {
    pub name: &'static str,
    pub description: Option<&'static str>,
    pub feature: Option<&'static str>,
    pub title: Option<&'static str>,
    /// A template if it has variables.
    pub uri: &'static str,
    pub mime_type: Option<&'static str>,
    pub run: fn(&Arguments) -> Result<Reading>,
}

inventory::collect!(Resource);

impl Resource {
    pub(super) fn describe(&self) -> ResourceEntry {
        ResourceEntry {
            uri: self.uri.into(),
            name: self.name.into(),
            description: self.description.map(Into::into),
            feature_set: self.feature.map(Into::into),
            mime_type: self.mime_type.map(Into::into),
            extra: titled(self.title),
        }
    }
}

impl Guest for Plugin {
    fn read(
        name: String,
        _uri: String,
        variables: Vec<(String, String)>,
    ) -> Result<resources::Reading, types::Error> {
        let resource = inventory::iter::<Resource>().find(|resource| resource.name == name);
        let resource =
            resource.ok_or_else(|| Error::not_found(format!("no resource is named {name:?}")));
        let read = resource
            .and_then(|resource| (resource.run)(&Arguments(variables)))
            .map_err(Error::into_host)?;
        Ok(read.0)
    }

    fn list(handler: String, cursor: Option<String>) -> Result<resources::Page, types::Error> {
        let page = dispatch!(ResourceList, handler, Given(cursor))?;
        Ok(resources::Page {
            entries: page.entries.into_iter().map(|entry| entry.0).collect(),
            next_cursor: page.next_cursor,
        })
    }
}

//! What a plugin offers, ready to list and to check requests against.

use std::collections::HashMap;

use vivarium_policy::{Name, Offering, Prompt, Resource, Tool};
use vivarium_protocol::{
    Mirrored, UriTemplate,
    json::{self, Object},
    mcpl, object, repair,
};

use crate::schema::Schema;

pub(crate) struct Catalog {
    pub tools: Section<Schemas>,
    pub prompts: Section<Prompt>,
    /// The fixed resources, which are found by their URIs.
    pub resources: Section<Resource>,
    pub templates: Section<(Resource, Option<UriTemplate>)>,
}

/// The things of one kind, in the plugin's order.
pub(crate) struct Section<T> {
    items: Vec<Item<T>>,
    by_key: HashMap<String, usize>,
}

pub(crate) struct Item<T> {
    pub name: Name,
    pub feature_set: Option<Name>,
    /// The object that lists it in the newest revision of MCP.
    pub listing: Object,
    pub detail: T,
}

pub(crate) struct Schemas {
    pub input: Schema,
    pub output: Option<Schema>,
    pub mirrored: Vec<Mirrored>,
}

impl Catalog {
    pub fn new(offering: &Offering) -> Self {
        let template = |template: &Resource| {
            resource(
                template,
                "uriTemplate",
                (template.clone(), UriTemplate::parse(&template.uri).ok()),
            )
        };
        Self {
            tools: Section::new("name", offering.tools.iter().map(tool)),
            prompts: Section::new("name", offering.prompts.iter().map(prompt)),
            resources: Section::new(
                "uri",
                offering
                    .resources
                    .iter()
                    .map(|fixed| resource(fixed, "uri", fixed.clone())),
            ),
            templates: Section::new("uriTemplate", offering.templates.iter().map(template)),
        }
    }
}

impl Schemas {
    /// One invalid schema makes strict clients drop the whole list.
    pub fn can_be_listed(&self) -> bool {
        self.input.is_well_formed() && self.output.as_ref().is_none_or(Schema::is_well_formed)
    }
}

impl<T> Section<T> {
    fn new(key: &str, items: impl Iterator<Item = Item<T>>) -> Self {
        let items: Vec<_> = items.collect();
        let by_key = items
            .iter()
            .enumerate()
            .filter_map(|(index, item)| Some((item.listing.get(key)?.as_str()?.to_owned(), index)))
            .collect();
        Self { items, by_key }
    }

    pub fn get(&self, key: &str) -> Option<&Item<T>> {
        self.by_key.get(key).map(|index| &self.items[*index])
    }

    pub fn all(&self) -> &[Item<T>] {
        &self.items
    }
}

fn item<T>(
    name: &Name,
    feature_set: &Option<Name>,
    mut listing: Object,
    extra: &Object,
    detail: T,
) -> Item<T> {
    json::fill(&mut listing, extra.clone());
    listing.retain(|_, member| !member.is_null());
    mcpl::drop_reserved_meta(&mut listing);
    Item {
        name: name.clone(),
        feature_set: feature_set.clone(),
        listing,
        detail,
    }
}

fn tool(tool: &Tool) -> Item<Schemas> {
    let input = repair::as_object(tool.input_schema.clone());
    let output = tool.output_schema.as_ref();
    let listing = object! {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": repair::repair(&input),
        "outputSchema": output.map(repair::repair),
    };
    let mirrored = Mirrored::all_in(&input).unwrap_or_default();
    // A schema that declares no dialect is of 2020-12, in which a tuple of the older form is valid
    // only once repaired.
    let input = if input.get("$schema").is_some() {
        input
    } else {
        repair::repair(&input)
    };
    item(
        &tool.name,
        &tool.feature_set,
        listing,
        &tool.extra,
        Schemas {
            input: Schema::new(input),
            output: output.cloned().map(Schema::new),
            mirrored,
        },
    )
}

fn prompt(prompt: &Prompt) -> Item<Prompt> {
    let arguments = (!prompt.arguments.is_empty()).then_some(&prompt.arguments);
    let listing =
        object! { "name": prompt.name, "description": prompt.description, "arguments": arguments };
    item(
        &prompt.name,
        &prompt.feature_set,
        listing,
        &prompt.extra,
        prompt.clone(),
    )
}

fn resource<T>(resource: &Resource, key: &str, detail: T) -> Item<T> {
    let listing = object! {
        key: resource.uri,
        "name": resource.name,
        "description": resource.description,
        "mimeType": resource.mime_type,
    };
    item(
        &resource.name,
        &resource.feature_set,
        listing,
        &resource.extra,
        detail,
    )
}

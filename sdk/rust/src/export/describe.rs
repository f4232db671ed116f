use super::{Plugin, handler::Handler, prompts::Prompt, resources::Resource, tools::Tool};
use crate::{
    exports::describe::{Guest, Surface},
    host::offering::{ResourceEntry, Template},
};

impl Guest for Plugin {
    fn describe() -> Surface {
        surface()
    }
}

pub(crate) fn surface() -> Surface {
    // Registration order is up to the linker, and the same source should give the same plugin.
    let mut tools: Vec<_> = inventory::iter::<Tool>().map(Tool::describe).collect();
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    let mut prompts: Vec<_> = inventory::iter::<Prompt>().map(Prompt::describe).collect();
    prompts.sort_by(|a, b| a.name.cmp(&b.name));
    let mut resources: Vec<_> = inventory::iter::<Resource>()
        .map(Resource::describe)
        .collect();
    resources.sort_by(|a, b| a.name.cmp(&b.name));
    let templates = resources
        .extract_if(.., |resource| resource.uri.contains('{'))
        .map(template)
        .collect();
    let mut handlers: Vec<_> = inventory::iter::<Handler>()
        .map(Handler::describe)
        .collect();
    handlers.sort_by_cached_key(|handler| (handler.name.clone(), format!("{:?}", handler.kind)));
    Surface {
        tools,
        prompts,
        resources,
        templates,
        handlers,
        extra: None,
    }
}

fn template(
    ResourceEntry {
        uri,
        name,
        description,
        feature_set,
        mime_type,
        extra,
    }: ResourceEntry,
) -> Template {
    Template {
        uri_template: uri,
        name,
        description,
        feature_set,
        mime_type,
        extra,
    }
}

//! What a guest offers, checked and turned into the host's types.

use vivarium_policy::{Name, Offering, Prompt, PromptArgument, Resource, Tool};
use vivarium_protocol::{json::Object, object, wellformed};

use crate::{
    Failure,
    bindings::offering,
    content,
    guest::Guest,
    members::{assemble, assemble_checked},
};

impl offering::Host for Guest {}

pub(crate) fn offering(
    tools: Vec<offering::Tool>,
    prompts: Vec<offering::Prompt>,
    resources: Vec<offering::ResourceEntry>,
    templates: Vec<offering::Template>,
) -> Result<Offering, Failure> {
    Ok(Offering {
        tools: tools.into_iter().map(tool).collect::<Result<_, _>>()?,
        prompts: prompts.into_iter().map(prompt).collect::<Result<_, _>>()?,
        resources: resources
            .into_iter()
            .map(resource)
            .collect::<Result<_, _>>()?,
        templates: templates
            .into_iter()
            .map(template)
            .collect::<Result<_, _>>()?,
    })
}

fn template(template: offering::Template) -> Result<Resource, Failure> {
    resource(offering::ResourceEntry {
        uri: template.uri_template,
        name: template.name,
        description: template.description,
        feature_set: template.feature_set,
        mime_type: template.mime_type,
        extra: template.extra,
    })
}

fn argument(argument: offering::PromptArgument) -> Result<PromptArgument, Failure> {
    Ok(PromptArgument {
        name: argument.name,
        required: argument.required,
        rest: assemble(
            object! { "description": argument.description },
            argument.extra,
        )?,
    })
}

fn tool(tool: offering::Tool) -> Result<Tool, Failure> {
    let schema =
        |text: &str| content::parse(&format!("A schema of the tool `{:.64}`", tool.name), text);
    Ok(Tool {
        input_schema: schema(&tool.input_schema)?,
        output_schema: tool.output_schema.as_deref().map(schema).transpose()?,
        name: name(tool.name)?,
        description: tool.description,
        feature_set: tool.feature_set.map(name).transpose()?,
        extra: content::extra(tool.extra)?,
    })
}

fn prompt(prompt: offering::Prompt) -> Result<Prompt, Failure> {
    Ok(Prompt {
        name: name(prompt.name)?,
        description: prompt.description,
        feature_set: prompt.feature_set.map(name).transpose()?,
        arguments: prompt
            .arguments
            .into_iter()
            .map(argument)
            .collect::<Result<_, _>>()?,
        extra: content::extra(prompt.extra)?,
    })
}

fn resource(resource: offering::ResourceEntry) -> Result<Resource, Failure> {
    Ok(Resource {
        uri: resource.uri,
        name: name(resource.name)?,
        description: resource.description,
        feature_set: resource.feature_set.map(name).transpose()?,
        mime_type: resource.mime_type,
        extra: content::extra(resource.extra)?,
    })
}

/// Returns a resource from `resources.list`, as MCP lists it.
pub(crate) fn listing(entry: offering::ResourceEntry) -> Result<Object, Failure> {
    wellformed::uri(&entry.uri).map_err(content::malformed)?;
    assemble_checked(
        object! { "uri": entry.uri, "name": entry.name, "description": entry.description, "mimeType": entry.mime_type },
        entry.extra,
    )
}

pub(crate) fn name(text: String) -> Result<Name, Failure> {
    text.try_into().map_err(Failure::invalid)
}

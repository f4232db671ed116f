//! Tells agents of changes, when the call commits.

use crate::{Result, export::describe, host::changes};

/// Notifies the agents that subscribed to this resource.
pub fn resource_updated(uri: &str) -> Result<()> {
    Ok(changes::resource_updated(uri)?)
}

/// Notifies agents that a [`resource_list`](crate::resource_list) function would now answer differently.
pub fn resource_list_changed() -> Result<()> {
    Ok(changes::resource_list_changed()?)
}

/// Offers only the tools, prompts and resources whose names pass, until this is called again or the plugin is
/// replaced. Needs `dynamic = true` in the manifest.
pub fn offer_only(is_offered: impl Fn(&str) -> bool) -> Result<()> {
    let mut all = describe::surface();
    all.tools.retain(|tool| is_offered(&tool.name));
    all.prompts.retain(|prompt| is_offered(&prompt.name));
    all.resources.retain(|resource| is_offered(&resource.name));
    all.templates.retain(|template| is_offered(&template.name));
    Ok(changes::replace_offering(
        &all.tools,
        &all.prompts,
        &all.resources,
        &all.templates,
    )?)
}

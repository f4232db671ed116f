//! Reading a server's listings as the tools and prompts that approval knows.

use serde_json::{Value, json};
use vivarium_policy::{Name, Prompt, PromptArgument, Tool};
use vivarium_protocol::{Digest, List, json::Object};

/// This member holds a name that is no [`Name`], while the listing goes by its [`key`].
const REAL_NAME: &str = "realName";

/// The name under which the server listed an entry of the catalog.
pub(super) fn real_name(listing: &Object) -> &Value {
    listing.get(REAL_NAME).unwrap_or(&listing["name"])
}

/// An entry of the catalog as the agent is shown it.
pub(super) fn with_real_name(listing: &Object) -> Object {
    let mut listing = listing.clone();
    if let Some(name) = listing.shift_remove(REAL_NAME) {
        listing.insert("name".into(), name);
    }
    listing
}

/// Names the part of a listing that the host cannot take, if there is one.
pub(super) fn unreadable_part(listing: &Object, list: List) -> Option<&'static str> {
    let given = |key: &str| listing.get(key).filter(|member| !member.is_null());
    let are_named = |arguments: &Value| {
        let arguments = arguments.as_array();
        arguments.is_some_and(|all| all.iter().all(|one| one["name"].is_string()))
    };
    if !given(list.identifier()).is_some_and(Value::is_string) {
        Some("an entry that no string names")
    } else if list != List::Templates && given("description").is_some_and(|it| !it.is_string()) {
        Some("a description that is not a string")
    } else if list == List::Prompts && given("arguments").is_some_and(|it| !are_named(it)) {
        Some("arguments that have no name")
    } else {
        None
    }
}

/// The name under which the catalog keeps a tool or a prompt.
pub(super) fn key(name: &str) -> Option<Name> {
    name.parse()
        .or_else(|_| format!("named-{:.32}", Digest::of(name.as_bytes()).to_hex()).parse())
        .ok()
}

/// Takes out the name and the description.
fn heading(listing: &mut Object) -> Option<(Name, Option<String>)> {
    listing.shift_remove(REAL_NAME);
    let Value::String(name) = listing.shift_remove("name")? else {
        return None;
    };
    let key = key(&name)?;
    if *key != *name {
        listing.insert(REAL_NAME.into(), name.into());
    }
    Some((
        key,
        listing
            .shift_remove("description")
            .and_then(|text| serde_json::from_value(text).ok()),
    ))
}

pub(super) fn tool(mut extra: Object) -> Option<Tool> {
    let (name, description) = heading(&mut extra)?;
    let input_schema = extra.shift_remove("inputSchema").unwrap_or(json!({}));
    let output_schema = extra
        .shift_remove("outputSchema")
        .filter(|schema| !schema.is_null());
    Some(Tool {
        name,
        description,
        feature_set: None,
        input_schema,
        output_schema,
        extra,
    })
}

pub(super) fn prompt(mut extra: Object) -> Option<Prompt> {
    let (name, description) = heading(&mut extra)?;
    let argument = |mut rest: Object| {
        let name = serde_json::from_value(rest.shift_remove("name")?).ok()?;
        Some(PromptArgument {
            name,
            required: rest.shift_remove("required") == Some(true.into()),
            rest,
        })
    };
    let arguments = extra
        .shift_remove("arguments")
        .and_then(|list| serde_json::from_value::<Vec<Object>>(list).ok());
    let arguments = arguments
        .into_iter()
        .flatten()
        .filter_map(argument)
        .collect();
    Some(Prompt {
        name,
        description,
        feature_set: None,
        arguments,
        extra,
    })
}

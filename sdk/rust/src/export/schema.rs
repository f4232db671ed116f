//! JSON Schemas in the form that MCP clients accept: each stands alone, and uses nothing that makes one drop a tool.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, ReplaceBoolSchemas, RestrictFormats},
};
use serde_json::json;

pub fn input_schema<T: JsonSchema>() -> String {
    // Clients drop a tool that mirrors anything but a plain string, integer or boolean in a header.
    let plain_headers = RecursiveTransform(|schema: &mut Schema| {
        if schema.get("x-mcp-header").is_some() {
            without_null(schema);
        }
    });
    let mut schema = generate::<T>(
        SchemaSettings::draft2020_12()
            .for_deserialize()
            .with_transform(plain_headers),
    );
    schema
        .ensure_object()
        .entry("properties")
        .or_insert_with(|| json!({}));
    schema.to_value().to_string()
}

pub(crate) fn of_output<T: JsonSchema>() -> Schema {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// A form has no null: a field that may be left out is only not required.
pub(crate) fn of_form<T: JsonSchema>() -> Schema {
    generate::<T>(
        SchemaSettings::draft2020_12()
            .for_deserialize()
            .with_transform(RecursiveTransform(without_null)),
    )
}

fn without_null(schema: &mut Schema) {
    for key in ["type", "enum"] {
        schema
            .get_mut(key)
            .and_then(|list| list.as_array_mut())
            .into_iter()
            .for_each(|list| {
                list.retain(|item| !item.is_null() && (key == "enum" || item != "null"))
            });
    }
    if let Some([only]) = schema
        .get("type")
        .and_then(|kinds| kinds.as_array())
        .cloned()
        .as_deref()
    {
        schema.insert("type".into(), only.clone());
    }
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings) -> Schema {
    settings.inline_subschemas = true;
    let mut no_booleans = ReplaceBoolSchemas::default();
    no_booleans.skip_additional_properties = true;
    let mut schema = settings
        .with_transform(RecursiveTransform(give_arrays_items))
        .with_transform(no_booleans)
        // Validators warn of formats such as `uint32`, or refuse them.
        .with_transform(RestrictFormats::default())
        .into_generator()
        .into_root_schema_for::<T>();
    // 2020-12 is MCP's default, and validators for older drafts refuse to see it named. The title is Rust's.
    schema
        .ensure_object()
        .retain(|key, _| key != "$schema" && key != "title");
    schema
}

/// Tuples have only `prefixItems`, and some clients refuse an array without `items`.
fn give_arrays_items(schema: &mut Schema) {
    let is_array = schema.get("type").is_some_and(|kind| {
        kind == "array"
            || kind
                .as_array()
                .is_some_and(|kinds| kinds.contains(&json!("array")))
    });
    if is_array {
        schema
            .ensure_object()
            .entry("items")
            .or_insert_with(|| json!({}));
    }
}

//! Rewrites a tool's schema so that strict clients accept it. It accepts no less than before.

use serde_json::{Value, json};

use crate::{json::Object, object};

const SCHEMA_MAPS: &[&str] = &[
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
];
const SCHEMA_LISTS: &[&str] = &["allOf", "anyOf", "oneOf", "prefixItems"];
const SCHEMAS: &[&str] = &[
    "items",
    "contains",
    "not",
    "if",
    "then",
    "else",
    "propertyNames",
];
/// Here a boolean is the usual spelling, and every client reads it.
const SCHEMAS_OR_BOOLEANS: &[&str] = &[
    "additionalProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
];

/// The schema of a tool's arguments, which are always an object. A schema of anything else
/// becomes that of the one argument, `value`.
pub fn as_object(schema: Value) -> Value {
    let mut root = into_object(schema);
    if root.get("type").is_none_or(|kind| has_type(kind, "object")) {
        root.insert("type".into(), "object".into());
        return root.into();
    }
    let mut wrapper = object! { "type": "object", "required": ["value"] };
    for key in ["$schema", "$defs", "definitions"] {
        wrapper.extend(root.remove(key).map(|member| (key.into(), member)));
    }
    wrapper.insert("properties".into(), json!({"value": root}));
    wrapper.into()
}

/// The schema as it is listed.
pub fn repair(schema: &Value) -> Value {
    let mut schema = schema.clone();
    visit(&mut schema);
    if let Some(root) = schema
        .as_object_mut()
        .filter(|root| root.get("type").is_some_and(|kind| kind == "object"))
    {
        root.entry("properties").or_insert_with(|| json!({}));
    }
    schema
}

fn visit(schema: &mut Value) {
    let mut node = into_object(schema.take());
    if node.get("type").is_some_and(|kind| has_type(kind, "array"))
        || node.contains_key("prefixItems")
    {
        give_items(&mut node);
    }
    for (key, member) in &mut node {
        match member {
            Value::Object(map) if SCHEMA_MAPS.contains(&&**key) => map.values_mut().for_each(visit),
            Value::Array(list) if SCHEMA_LISTS.contains(&&**key) => list.iter_mut().for_each(visit),
            Value::Object(_) if SCHEMAS_OR_BOOLEANS.contains(&&**key) => visit(member),
            Value::Object(_) | Value::Bool(_) if SCHEMAS.contains(&&**key) => visit(member),
            _ => {}
        }
    }
    *schema = node.into();
}

/// The schemas that a keyword holds, if it holds any.
pub(crate) fn subschemas<'a>(keyword: &str, member: &'a Value) -> Vec<&'a Value> {
    match member {
        Value::Object(map) if SCHEMA_MAPS.contains(&keyword) => map.values().collect(),
        Value::Array(list) if SCHEMA_LISTS.contains(&keyword) || keyword == "items" => {
            list.iter().collect()
        }
        _ if SCHEMAS.contains(&keyword) || SCHEMAS_OR_BOOLEANS.contains(&keyword) => vec![member],
        _ => Vec::new(),
    }
}

/// Some clients drop a tool whose array has no `items`, or has a list there.
fn give_items(node: &mut Object) {
    if let Some(tuple) = node
        .get_mut("items")
        .filter(|items| items.is_array())
        .map(Value::take)
    {
        // Under a declared draft-07, a schema left in `items` would bind the tuple's own members
        // too.
        let rest = node
            .remove("additionalItems")
            .filter(Value::is_boolean)
            .unwrap_or(true.into());
        node.extend([("prefixItems".into(), tuple), ("items".into(), rest)]);
    }
    if node.get("items") == Some(&Value::Bool(false)) {
        let length = node
            .get("prefixItems")
            .and_then(Value::as_array)
            .map_or(0, Vec::len);
        let most = node
            .get("maxItems")
            .and_then(Value::as_u64)
            .unwrap_or(u64::MAX)
            .min(length as u64);
        node.insert("maxItems".into(), most.into());
        node.remove("items");
    }
    node.entry("items").or_insert_with(|| json!({}));
}

fn into_object(schema: Value) -> Object {
    match schema {
        Value::Object(node) => node,
        Value::Bool(false) => object! { "not": {} },
        _ => Object::new(),
    }
}

fn has_type(kind: &Value, wanted: &str) -> bool {
    kind == wanted
        || kind
            .as_array()
            .is_some_and(|kinds| kinds.iter().any(|kind| kind == wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(parameter: Value) -> Value {
        repair(&as_object(json!({"properties": {"p": parameter}})))["properties"]["p"].take()
    }

    #[test]
    fn any_json_is_listed_as_an_empty_schema() {
        assert_eq!(listed(json!(true)), json!({}));
        let untouched = json!({"default": {"items": true}, "additionalProperties": false});
        assert_eq!(listed(untouched.clone()), untouched);
    }

    #[test]
    fn every_array_is_listed_with_items() {
        assert_eq!(
            listed(json!({"type": ["array", "null"]})),
            json!({"type": ["array", "null"], "items": {}})
        );
        let tuple = json!({"type": "array", "prefixItems": [{}, {"type": "string"}], "maxItems": 2, "items": {}});
        assert_eq!(
            listed(
                json!({"type": "array", "items": [true, {"type": "string"}], "additionalItems": false})
            ),
            tuple
        );
    }

    #[test]
    fn the_root_is_always_an_object() {
        assert_eq!(
            repair(&as_object(json!(true))),
            json!({"type": "object", "properties": {}})
        );
        assert_eq!(
            as_object(json!({"type": "string"})),
            json!({"type": "object", "required": ["value"], "properties": {"value": {"type": "string"}}})
        );
    }
}

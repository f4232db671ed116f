//! A form from a tool's input schema, and the arguments from that form.
//!
//! A field's name starts with how to read it: `text.` as it is, `optional.` likewise unless blank,
//! `json.` as JSON. A blank `text.` is sent only if an `empty` field names it.

use maud::{Markup, html};
use serde_json::{Map, Value};
use vivarium_policy::invisible::reveal;

use crate::{
    answer::{Answer, Problem},
    fields::Fields,
    widgets::{choice, code, field, lines},
};

/// How many references are followed, since one may lead to itself.
const MOST_HOPS: usize = 8;

pub fn fields(schema: &Value) -> Markup {
    let required = schema["required"]
        .as_array()
        .map(Vec::as_slice)
        .unwrap_or_default();
    let properties: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .collect();
    html! {
        @for (name, property) in &properties { (argument(schema, name, property, required.iter().any(|key| key == *name))) }
        @if properties.is_empty() { p.quiet { "It names no arguments." } }
        @if schema["additionalProperties"] != false {
            details { summary { "Other arguments" } (lines("As a JSON object", "", "others", "")) }
        }
    }
}

/// Follows references, and drops the `null` of an optional value.
fn resolve<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..MOST_HOPS {
        let target = schema["$ref"]
            .as_str()
            .and_then(|target| root.pointer(target.strip_prefix('#')?));
        let cases = ["anyOf", "oneOf", "allOf"]
            .into_iter()
            .filter_map(|key| schema[key].as_array())
            .flatten();
        let cases: Vec<_> = cases.filter(|case| case["type"] != "null").collect();
        match (target, &cases[..]) {
            (Some(next), _) | (None, &[next]) => schema = next,
            _ => break,
        }
    }
    schema
}

fn argument(root: &Value, name: &str, property: &Value, is_required: bool) -> Markup {
    let schema = resolve(root, property);
    let kinds = schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let kinds: Vec<_> = kinds
        .iter()
        .filter_map(Value::as_str)
        .filter(|kind| *kind != "null")
        .collect();
    let words = |value: &Value| {
        reveal(
            &value
                .as_str()
                .map_or_else(|| value.to_string(), String::from),
        )
    };
    let default = property
        .get("default")
        .filter(|value| !value.is_null())
        .map(words);
    let constants = || {
        schema["oneOf"]
            .as_array()?
            .iter()
            .map(|case| case.get("const").cloned())
            .collect()
    };
    let booleans = || (kinds == ["boolean"]).then(|| vec![true.into(), false.into()]);
    let json = format!("json.{name}");
    let mut may_be_empty = false;
    let control = match (
        schema["enum"]
            .as_array()
            .cloned()
            .or_else(constants)
            .or_else(booleans),
        &kinds[..],
    ) {
        (Some(choices), _) => html! {
            select name=(json) required[is_required] {
                option value="" { @if let Some(default) = &default { "Default: " (default) } }
                @for choice in &choices { option value=(choice) { (words(choice)) } }
            }
        },
        (None, ["string"]) => {
            may_be_empty = is_required;
            html! {
                textarea name={ (if is_required { "text." } else { "optional." }) (name) } rows="1"
                    required[is_required] placeholder=[default] {}
            }
        }
        (None, ["integer" | "number"]) => {
            html! { input name=(json) required[is_required] placeholder=[default]; }
        }
        (None, _) => html! {
            textarea name=(json) rows="3" spellcheck="false" required[is_required] placeholder=(default.unwrap_or("JSON".into())) {}
        },
    };
    let label = html! { (code(name)) " " span.quiet { (reveal(&kinds.join(" or "))) @if !is_required { " · optional" } } };
    let field = field(
        label,
        property["description"]
            .as_str()
            .or(schema["description"].as_str())
            .unwrap_or_default(),
        control,
    );
    html! { div.argument { (field) @if may_be_empty { (choice("empty", name, false, html! { "Send it empty" }, "")) } } }
}

pub fn read(fields: &Fields) -> Answer<Map<String, Value>> {
    let mut arguments = match fields.given("others") {
        Some(text) => serde_json::from_str(&text).map_err(|cause| {
            Problem::invalid(format!(
                "the other arguments are not a JSON object: {cause}"
            ))
        })?,
        None => Map::new(),
    };
    let is_meant_empty = |name: &str| fields.under("empty").any(|(_, named)| named == name);
    if let Some((name, _)) = fields
        .under("text.")
        .find(|(name, text)| text.is_empty() && !is_meant_empty(name))
    {
        return Err(Problem::invalid(format!(
            "the argument `{name}` is required: fill it in, or send it empty"
        )));
    }
    let texts = fields.under("text.").chain(
        fields
            .under("optional.")
            .filter(|(_, text)| !text.is_empty()),
    );
    arguments.extend(texts.map(|(name, text)| (name.into(), text.into())));
    for (name, text) in fields
        .under("json.")
        .filter(|(_, text)| !text.trim().is_empty())
    {
        let wrong = |cause| {
            Problem::invalid(format!(
                "the argument `{name}` must be a number or other JSON: {cause}"
            ))
        };
        arguments.insert(name.into(), serde_json::from_str(text).map_err(wrong)?);
    }
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_argument_gets_its_own_control() {
        let schema = json!({
            "properties": {
                "name": {"type": "string"},
                "note": {"type": ["string", "null"]},
                "size": {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]},
                "loop": {"$ref": "#/properties/loop"},
            },
            "required": ["name"],
            "$defs": {"size": {"enum": ["small", 2]}},
        });
        let form = fields(&schema).0;
        let expected = [
            r#"<textarea name="text.name""#,
            r#"<textarea name="optional.note""#,
            r#"<option value="&quot;small&quot;">small</option><option value="2">2</option>"#,
            r#"<textarea name="json.loop""#,
        ];
        assert!(expected.iter().all(|part| form.contains(part)), "{form}");
    }

    #[test]
    fn blank_optional_arguments_are_left_out() {
        let sent = Fields::parse(
            b"text.a=&empty=a&optional.b=&optional.c=+x&json.d=&json.e=[1]&others={\"f\":null}",
        );
        assert_eq!(
            read(&sent).ok().map(Value::from),
            Some(json!({"a": "", "c": " x", "e": [1], "f": null}))
        );
    }
}

//! Schemas that an author shapes, and blocks that name a resource.

use serde_json::{Value, json};
use vivarium_sdk::{
    __private::{
        Plugin,
        exports::{describe::Guest as _, tools::Guest as _},
    },
    Content,
    resources::{Contents, Entry},
    tool,
};

/// Has no `JsonSchema`.
#[derive(serde::Deserialize)]
struct Count(u8);

fn own_schema() -> Value {
    json!({"type": "object", "properties": {"count": {"multipleOf": 2}, "note": {}}})
}

#[tool(input_schema = own_schema())]
fn halve(count: Count) -> String {
    (count.0 / 2).to_string()
}

#[tool]
fn route(#[header("Region")] region: String, #[header("Dry-Run")] dry: Option<bool>) -> String {
    format!("{region} {dry:?}")
}

fn input_schema(name: &str) -> Value {
    let tool = Plugin::describe()
        .tools
        .into_iter()
        .find(|tool| tool.name == name)
        .unwrap();
    serde_json::from_str(&tool.input_schema).unwrap()
}

#[test]
fn an_own_schema_is_listed_as_written_and_may_allow_more_than_the_function_takes() {
    assert_eq!(input_schema("halve"), own_schema());
    let call = |arguments: Value| Plugin::call("halve".into(), arguments.to_string(), None);
    assert!(
        format!(
            "{:?}",
            call(json!({"count": 84, "note": "extra"})).unwrap().content
        )
        .contains("\"42\"")
    );
    assert!(
        call(json!({"note": "alone"}))
            .unwrap_err()
            .message
            .contains("count")
    );
}

#[test]
fn a_header_has_one_plain_type_even_when_optional() {
    let schema = input_schema("route");
    assert_eq!(
        schema["properties"]["region"],
        json!({"type": "string", "x-mcp-header": "Region"})
    );
    assert_eq!(
        schema["properties"]["dry"],
        json!({"type": "boolean", "x-mcp-header": "Dry-Run"})
    );
    assert_eq!(schema["required"], json!(["region"]));
}

#[test]
fn embedded_bytes_go_out_as_base64() {
    let block = json!({"type": "resource", "resource": {"uri": "a://b", "blob": "AP8="}});
    assert_eq!(
        Content::resource("a://b", Contents::binary([0, 255])),
        Content::other(&block).unwrap()
    );
}

#[test]
fn a_link_takes_further_members_and_keeps_its_own() {
    let link = Content::link(Entry::new("a://b", "b").mime_type("text/plain"));
    let block = json!({"size": 3, "type": "resource_link", "uri": "a://b", "name": "b", "mimeType": "text/plain"});
    assert_eq!(
        link.extra(&json!({"size": 3, "type": "text"})).unwrap(),
        Content::other(&block).unwrap()
    );
}

//! The headers that repeat a stateless request's body.

use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::{
    Almanac, STATELESS,
    client::{post, stateless, tool_call},
    embed,
    http::outcome,
};

const ACCEPTED: (u16, Option<i64>) = (200, None);
const MISMATCH: (u16, Option<i64>) = (400, Some(-32020));

fn surface(value: Value) -> Value {
    json!({"tools": [{"name": "mirror", "inputSchema": {"type": "object", "properties": {"value": value}}}]})
}

fn mirrored(kind: impl Into<Value>, header: impl Into<Value>) -> Value {
    json!({"type": kind.into(), "x-mcp-header": header.into()})
}

#[tokio::test]
async fn standard_headers_must_be_there_and_equal_the_body() {
    let almanac = Almanac::start().await;
    for (method, params, name, encoded) in [
        (
            "tools/call",
            tool_call("mirror", json!({})),
            "mirror",
            "=?base64?bWlycm9y?=",
        ),
        (
            "prompts/get",
            json!({"name": "greet", "arguments": {"name": "you"}}),
            "greet",
            "=?base64?Z3JlZXQ=?=",
        ),
        (
            "resources/read",
            json!({"uri": "almanac://logo"}),
            "almanac://logo",
            "=?base64?YWxtYW5hYzovL2xvZ28=?=",
        ),
    ] {
        let shouted = encoded.replace("base64", "BASE64");
        for (values, expected) in [
            ([STATELESS, method, name], ACCEPTED),
            ([STATELESS, method, encoded], ACCEPTED),
            ([STATELESS, method, &shouted], MISMATCH),
            (["", method, name], MISMATCH),
            (["2025-11-25", method, name], MISMATCH),
            ([STATELESS, "", name], MISMATCH),
            ([STATELESS, &method.to_uppercase(), name], MISMATCH),
            ([STATELESS, method, ""], MISMATCH),
            ([STATELESS, method, "other"], MISMATCH),
        ] {
            let headers = ["MCP-PROTOCOL-VERSION", "Mcp-Method", "mcp-name"]
                .into_iter()
                .zip(values);
            let request = almanac
                .http()
                .post(stateless(method, params.clone()).to_string());
            let given = headers.filter(|(_, value)| !value.is_empty());
            let request = given.fold(request, |request, (name, value)| {
                request.header(name, value)
            });
            assert_eq!(outcome(request).await, expected, "{values:?}");
        }
    }
}

#[tokio::test]
async fn mirrored_arguments_must_equal_their_headers() {
    let fields = json!({"Text": mirrored(json!(["string", "null"]), "Text"), "Count": mirrored("integer", "Count"), "Flag": mirrored("boolean", "Flag")});
    let almanac =
        Almanac::with_surface(surface(json!({"type": "object", "properties": fields}))).await;
    for (field, value, header, expected) in [
        ("Text", json!("west"), Some("west"), ACCEPTED),
        ("Text", json!("é\n"), Some("=?base64?w6kK?="), ACCEPTED),
        ("Text", json!(null), None, ACCEPTED),
        ("Count", json!(42), Some("42.0"), ACCEPTED),
        ("Flag", json!(true), Some("true"), ACCEPTED),
        ("Text", json!("west"), None, MISMATCH),
        ("Text", json!("west"), Some("West"), MISMATCH),
        ("Text", json!("é"), Some("é"), MISMATCH),
        (
            "Text",
            json!("=?base64?!?="),
            Some("=?base64?!?="),
            MISMATCH,
        ),
        ("Text", json!(null), Some("west"), MISMATCH),
        ("Count", json!(42), Some("43"), MISMATCH),
        (
            "Count",
            json!(9_007_199_254_740_993_u64),
            Some("9007199254740992"),
            MISMATCH,
        ),
        ("Flag", json!(true), Some("1"), MISMATCH),
    ] {
        let mut request = post(
            &almanac.http(),
            &stateless(
                "tools/call",
                tool_call("mirror", json!({"value": {field: value}})),
            ),
        );
        if let Some(header) = header {
            request = request.header(
                format!("Mcp-Param-{field}"),
                HeaderValue::from_bytes(header.as_bytes()).unwrap(),
            );
        }
        assert_eq!(
            outcome(request).await,
            expected,
            "{field} is {value}, and its header {header:?}"
        );
    }
}

#[test]
fn plugin_whose_mirrored_argument_clients_would_refuse_cannot_be_built() {
    let good = mirrored("string", "Region");
    for (value, mistake) in [
        (mirrored("string", ""), "name of an HTTP header"),
        (mirrored("string", "Two words"), "name of an HTTP header"),
        (mirrored("string", "Line\r\nEnd"), "name of an HTTP header"),
        (mirrored("string", 5), "name of an HTTP header"),
        (mirrored("number", "Ratio"), "goes only on"),
        (mirrored("object", "All"), "goes only on"),
        (json!({"items": good}), "goes only on"),
        (
            json!({"anyOf": [{"properties": {"a": good}}]}),
            "goes only on",
        ),
        (json!({"if": good}), "goes only on"),
        (
            json!({"$ref": "#/properties/value/$defs/a", "$defs": {"a": good}}),
            "goes only on",
        ),
        (
            json!({"properties": {"a": good, "b": mirrored("integer", "REGION")}}),
            "two arguments",
        ),
    ] {
        let error = embed(surface(value.clone()))
            .err()
            .unwrap_or_else(|| panic!("{value} was accepted"));
        assert!(
            error.contains("`mirror`") && error.contains(mistake),
            "{value}: {error}"
        );
    }
    assert!(
        embed(surface(
            json!({"properties": {"x-mcp-header": good}, "default": {"x-mcp-header": 5}})
        ))
        .is_ok()
    );
}

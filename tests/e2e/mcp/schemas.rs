//! Tools as they are listed: their schemas, their names and their pages.

use serde_json::{Value, json};

use super::{Almanac, REVISIONS, STATELESS, Transport, column, embed, everywhere, named, since};
use crate::harness::Run;

fn of_value(schema: Value) -> Value {
    json!({"type": "object", "properties": {"value": schema}})
}

fn tools(schemas: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"tools": schemas.into_iter().map(|(name, schema)| json!({"name": name, "inputSchema": schema})).collect::<Value>()})
}

#[tokio::test]
async fn hand_made_schemas_are_listed_in_a_form_that_strict_clients_accept() {
    let pair = json!([{"type": "string"}, {"type": "integer"}]);
    let cases = [
        ("any", of_value(json!(true)), of_value(json!({}))),
        (
            "array",
            of_value(json!({"type": "array"})),
            of_value(json!({"type": "array", "items": {}})),
        ),
        (
            "mirror",
            of_value(json!({"type": "array", "items": pair})),
            of_value(json!({"type": "array", "prefixItems": pair, "items": {}})),
        ),
        (
            "untyped",
            json!({"properties": {"value": {}}}),
            of_value(json!({})),
        ),
        (
            "null",
            json!(null),
            json!({"type": "object", "properties": {}}),
        ),
        (
            "scalar",
            json!({"type": "string"}),
            json!({"type": "object", "required": ["value"], "properties": {"value": {"type": "string"}}}),
        ),
    ];
    let almanac = Almanac::with_surface(tools(
        cases.clone().map(|(name, given, _)| (name.into(), given)),
    ))
    .await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Http)).await;
        let listed = client.result("tools/list", json!({})).await;
        for (name, _, expected) in &cases {
            assert_eq!(
                named(&listed["tools"], name)["inputSchema"],
                *expected,
                "{name}"
            );
        }
        assert_eq!(
            client
                .call("mirror", json!({"value": ["a", 1]}))
                .await
                .text(),
            r#"["a",1]"#
        );
        assert!(
            client
                .call("mirror", json!({"value": [1, "a"]}))
                .await
                .failed()
        );
    }
}

#[tokio::test]
async fn schema_is_read_in_its_own_dialect_and_never_fetched() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = format!("http://{}/schema", listener.local_addr().unwrap());
    let dependent = json!({"dependentRequired": {"value": ["other"]}});
    for (schema, code, said) in [
        (dependent.clone(), None, "other"),
        (
            json!({"$schema": "http://json-schema.org/draft-07/schema#", "dependentRequired": dependent["dependentRequired"], "dependencies": {"value": ["older"]}}),
            None,
            "older",
        ),
        (
            json!({"$schema": "http://json-schema.org/draft-04/schema#", "properties": {"value": {"minimum": 1, "exclusiveMinimum": true}}}),
            None,
            "minimum",
        ),
        (
            json!({"$schema": address}),
            Some(-32603),
            "schema is not valid",
        ),
        (
            of_value(json!({"$ref": address})),
            Some(-32603),
            "schema is not valid",
        ),
        (
            of_value(json!({"type": "whole"})),
            Some(-32603),
            "schema is not valid",
        ),
    ] {
        let almanac = Almanac::with_surface(tools([("mirror".into(), schema)])).await;
        let reply = almanac
            .client((STATELESS, Transport::Http))
            .await
            .call("mirror", json!({"value": 1}))
            .await;
        let message = code.map_or_else(|| reply.tool_error(), |code| reply.error(code).to_string());
        assert!(message.contains(said), "{message}");
    }
    assert_eq!(
        listener.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

#[tokio::test]
async fn tool_with_an_invalid_schema_is_not_listed() {
    let surface = tools([
        ("bad_type".into(), of_value(json!({"type": "whole"}))),
        ("mirror".into(), of_value(json!({"type": "integer"}))),
        (
            "odd_dialect".into(),
            json!({"$schema": "urn:example:dialect"}),
        ),
    ]);
    let almanac = Almanac::with_surface(surface).await;
    let listed = almanac
        .client((STATELESS, Transport::Http))
        .await
        .result("tools/list", json!({}))
        .await;
    assert_eq!(
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| &tool["name"])
            .collect::<Vec<_>>(),
        ["mirror"]
    );
}

#[tokio::test]
async fn result_must_fit_the_output_schema_and_is_an_object_before_2026() {
    let tool = json!({"name": "mirror", "inputSchema": {}, "outputSchema": {"type": "array", "items": {"type": "integer"}}});
    let almanac = Almanac::with_surface(json!({"tools": [tool]})).await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Socket)).await;
        let listed = client.result("tools/list", json!({})).await;
        assert_eq!(
            listed["tools"][0].get("outputSchema").is_some(),
            revision == STATELESS
        );
        let reply = client.call("mirror", json!({"value": [1]})).await;
        assert_eq!(
            reply.result().get("structuredContent"),
            (revision == STATELESS).then_some(&json!([1]))
        );
        assert_eq!(reply.text(), "[1]");
        assert!(
            client
                .call("mirror", json!({"value": ["a"]}))
                .await
                .tool_error()
                .contains("output schema")
        );
    }
}

#[tokio::test]
async fn listings_and_results_have_only_the_members_of_their_revision() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let (listed, is_titled) = (
            client.result("tools/list", json!({})).await,
            pair.0 >= "2025-06-18",
        );
        let sum = named(&listed["tools"], "sum");
        assert_eq!(
            sum["annotations"]["readOnlyHint"] == true,
            pair.0 >= "2025-03-26"
        );
        assert_eq!(
            [
                sum["title"] == "Sum",
                sum["outputSchema"]["required"] == json!(["result"])
            ],
            [is_titled; 2]
        );
        let reply = client.call("sum", json!({"a": 2, "b": 3})).await;
        assert_eq!(
            reply.result().get("structuredContent"),
            is_titled.then_some(&json!({"result": 5}))
        );
        assert_eq!(reply.text(), r#"{"result":5}"#);
        client
            .call("Sum", json!({"a": 2, "b": 3}))
            .await
            .error(-32602);
        for (kind, name) in [("prompts", "greet"), ("resources", "logo")] {
            let listed = client.result(&format!("{kind}/list"), json!({})).await;
            assert_eq!(named(&listed[kind], name).get("title").is_some(), is_titled);
        }
    }
}

#[tokio::test]
async fn long_list_comes_in_pages_in_one_order_whoever_asks() {
    let names: Vec<_> = (0..1001)
        .rev()
        .map(|number| format!("tool-{number}"))
        .collect();
    let almanac =
        Almanac::with_surface(tools(names.iter().map(|name| (name.clone(), json!({}))))).await;
    for pair in since("2025-11-25") {
        let (mut listed, mut params, mut pages) = (Vec::new(), json!({}), 0);
        while pages == 0 || params["cursor"].is_string() {
            // A cursor is good on any connection and host.
            let mut client = almanac.client(pair).await;
            let page = client.result("tools/list", params).await;
            assert_eq!(page["cacheScope"] == "private", client.is_stateless());
            listed.extend(column(&page["tools"], "name").into_iter().cloned());
            (params, pages) = (json!({"cursor": page["nextCursor"]}), pages + 1);
        }
        assert_eq!((json!(listed), pages), (json!(names), 3));
    }
}

#[tokio::test]
async fn cursor_that_the_host_did_not_give_is_refused() {
    let almanac = Almanac::start().await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Socket)).await;
        for method in [
            "tools/list",
            "prompts/list",
            "resources/list",
            "resources/templates/list",
        ] {
            for cursor in [
                json!("nonsense"),
                json!(""),
                json!("at:9999"),
                json!("from:9:"),
                json!(5),
            ] {
                client
                    .request(method, json!({"cursor": cursor}))
                    .await
                    .error(-32602);
            }
        }
    }
}

#[test]
fn plugin_whose_listing_clients_would_refuse_cannot_be_built() {
    let tool = |name: &str, extra| json!({"name": name, "inputSchema": {}, "extra": extra});
    let with_extra = |extra| json!({"tools": [tool("a", extra)]});
    for (surface, mistake) in [
        (
            json!({"tools": [tool("a", json!({})), tool("a", json!({}))]}),
            "two of",
        ),
        (json!({"tools": [tool("", json!({}))]}), "name"),
        (json!({"tools": [tool("a b", json!({}))]}), "name"),
        (json!({"tools": [tool("a,b", json!({}))]}), "name"),
        (
            json!({"tools": [tool(&"a".repeat(129), json!({}))]}),
            "name",
        ),
        (with_extra(json!({"title": 5})), "`title`"),
        (
            with_extra(json!({"annotations": {"readOnlyHint": "yes"}})),
            "readOnlyHint",
        ),
        (with_extra(json!({"icons": [{}]})), "`icons`"),
        (
            with_extra(json!({"_meta": {"1st.example/a": 1}})),
            "`_meta` key",
        ),
        (
            with_extra(json!({"_meta": {"com..example/a": 1}})),
            "`_meta` key",
        ),
        (
            with_extra(json!({"_meta": {"com.example/-a": 1}})),
            "`_meta` key",
        ),
        (
            json!({"resources": [{"name": "a", "uri": "relative/path"}]}),
            "not a URI",
        ),
        (
            json!({"resources": [{"name": "a", "uri": "x://a/two words"}]}),
            "percent-encode",
        ),
        (
            json!({"resources": [{"name": "a", "uri": "x://a", "mimeType": "text"}]}),
            "`mimeType`",
        ),
    ] {
        let error = embed(surface.clone())
            .err()
            .unwrap_or_else(|| panic!("{surface} was accepted"));
        assert!(error.contains(mistake), "{surface}: {error}");
    }
    assert!(
        embed(with_extra(
            json!({"_meta": {"com.example/a_b.c": 1, "plain": 2}, "title": null})
        ))
        .is_ok()
    );
}

#[tokio::test]
async fn requests_past_the_call_rate_are_refused() {
    let almanac = Almanac::of(Run::plugin("almanac").flags(&["--limit", "call-rate=1"])).await;
    let mut client = almanac.client((STATELESS, Transport::Socket)).await;
    let completion = json!({"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "name", "value": ""}});
    for (method, params) in [
        ("tools/call", json!({"name": "mirror"})),
        ("completion/complete", completion),
    ] {
        let mut ids = Vec::new();
        for _ in 0..50 {
            ids.push(client.start(method, params.clone()).await);
        }
        let mut refusals = Vec::new();
        for id in ids {
            refusals.extend(Some(client.reply(id).await).filter(|reply| reply.failed()));
        }
        assert!(!refusals.is_empty());
        assert!(
            refusals
                .iter()
                .all(|reply| reply.error(1429).to_string().contains("call-rate=1"))
        );
    }
}

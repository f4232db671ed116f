use serde_json::{Value, json};

use super::{Mismatch, Schema, Spent};

fn refusal(schema: Value) -> String {
    Schema::new(schema)
        .compile()
        .expect_err("the schema was accepted")
        .to_string()
}

/// Definitions 0 to `count`, each made from a reference to the next.
fn chain(count: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let links = (0..count).map(|index| (index.to_string(), link(to(index + 1))));
    json!({"$ref": "#/$defs/0", "$defs": Value::from_iter(links.chain([(count.to_string(), last)]))})
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!({"a": inner}))
}

#[test]
fn ordinary_schemas_say_where_a_value_is_wrong() {
    let schema = Schema::new(json!({
        "$id": "https://example.com/tree",
        "properties": {
            "id": {"type": "string", "pattern": "^(?!x)[a-z]{2,8}$"},
            "children": {"items": {"$ref": "https://example.com/tree"}, "uniqueItems": true},
            "size": {"$ref": "#size"},
            "kind": {"$ref": "#/$defs/a%20kind"},
        },
        "$defs": {"size": {"$anchor": "size", "minimum": 0}, "a kind": {"enum": ["leaf"]}},
    }));
    schema
        .check(&json!({"id": "ab", "kind": "leaf", "children": [{"size": 1}, {"size": 2}]}))
        .unwrap();
    for (value, place) in [
        (json!({"id": "xy"}), "at /id"),
        (json!({"kind": "root"}), "at /kind"),
        (json!({"children": [{}, {}]}), "at /children"),
        (json!({"children": [{"size": -1}]}), "at /children/0/size"),
    ] {
        let error = schema.check(&value).unwrap_err().to_string();
        assert!(error.starts_with(place), "{error}");
    }
}

#[test]
fn large_and_deep_values_pass_an_ordinary_schema() {
    Schema::new(json!({"items": {"type": "integer"}}))
        .check(&Value::from_iter(0..200_000))
        .unwrap();
    let tree = json!({"anyOf": [{"type": "integer"}, {"properties": {"a": {"$ref": "#"}}, "type": "object"}]});
    Schema::new(tree).check(&nested(64)).unwrap();
    let file = json!({"properties": {"name": {"pattern": "^(?!-)"}, "text": {"type": "string", "minLength": 1}}});
    Schema::new(file)
        .check(&json!({"name": "a", "text": "a".repeat(8 << 20)}))
        .unwrap();
}

#[test]
fn schemas_that_could_spin_without_reading_the_value_are_refused() {
    assert!(refusal(json!({"$ref": "#"})).contains("circle"));
    assert!(
        refusal(json!({"items": {"$dynamicAnchor": "a", "not": {"$dynamicRef": "#a"}}}))
            .contains("circle")
    );
    assert!(refusal(chain(3000, |next| next, json!(true))).contains("nest more than"));
    assert!(
        refusal(chain(
            14,
            |next| json!({"allOf": [next, next]}),
            json!(true)
        ))
        .contains("subschemas")
    );
    assert!(refusal(json!({"$ref": "file:///etc/hostname"})).contains("names no part"));
    assert!(refusal(json!({"items": {"$id": "inner", "$ref": "#"}})).contains("$id"));
}

#[test]
fn a_reference_cannot_lead_the_survey_to_a_decoy() {
    let (costly, id) = (json!({"pattern": "a{1000}"}), "https://example.com/tree");
    for schema in [
        json!({"$ref": "#/x/01", "x": [{"$anchor": "/x/01"}, costly]}),
        json!({"$ref": "#%2Fx", "x": true, "$defs": {"y": {"$anchor": "%2Fx", "allOf": [costly]}}}),
        json!({"$ref": "#%61", "$defs": {"x": {"$anchor": "a"}, "y": {"$anchor": "%61", "allOf": [costly]}}}),
        json!({"$id": id, "$ref": format!("{id}#/x#/y"), "x#": {"y": true}, "y": costly}),
    ] {
        assert!(
            refusal(schema.clone()).contains("names no part"),
            "{schema}"
        );
    }
}

#[test]
fn huge_schemas_and_patterns_are_refused() {
    assert!(refusal(json!({"enum": Value::from_iter(0..30_000)})).contains("values"));
    assert!(refusal(json!({"pattern": "(?=a)b".repeat(3000)})).contains("patterns"));
    refusal(json!({"pattern": r"(?=\p{L}{100}x)a"}));
    refusal(json!({"pattern": "((a{1000}){1000}){1000}"}));
}

#[test]
fn long_chain_of_definitions_compiles_without_overflowing_the_stack() {
    let schema = Schema::new(chain(
        4000,
        |next| json!({"properties": {"a": next}}),
        json!(false),
    ));
    schema.check(&nested(20)).unwrap();
}

#[test]
fn check_that_multiplies_with_the_value_is_stopped() {
    let schema =
        Schema::new(json!({"items": {"allOf": vec![json!({"not": {"const": -1}}); 2000]}}));
    assert!(matches!(
        schema.check(&Value::from_iter(0..1_000_000)),
        Err(Mismatch::Costly(Spent::Time))
    ));
    schema.check(&json!([1])).unwrap();
}

#[test]
fn check_that_would_overflow_the_stack_is_stopped() {
    let descend = json!({"properties": {"a": {"$ref": "#"}}});
    let schema = Schema::new(chain(
        15,
        |next| json!({"allOf": [next, {"minProperties": 0}]}),
        descend,
    ));
    let deep = nested(1000);
    assert!(matches!(
        schema.check(&deep),
        Err(Mismatch::Costly(Spent::Stack))
    ));
}

#[test]
fn backtracking_pattern_gives_up_and_heavy_one_refuses_a_long_string() {
    let schema = Schema::new(json!({"pattern": "^((?=a)a+)+$"}));
    schema
        .check(&json!(format!("{}b", "a".repeat(200))))
        .unwrap_err();
    let schema = Schema::new(json!({"pattern": "a(?:[ab]{100}){100}c"}));
    assert!(matches!(
        schema.check(&json!("a".repeat(1 << 20))),
        Err(Mismatch::Costly(Spent::String(_)))
    ));
}

#[test]
fn check_that_doubles_with_each_level_of_the_schema_is_stopped() {
    let schema = (0..30).fold(
        json!({}),
        |inner, _| json!({"anyOf": [inner], "unevaluatedProperties": false}),
    );
    assert!(matches!(
        Schema::new(schema).check(&json!({})),
        Err(Mismatch::Costly(Spent::Time))
    ));
}

#[test]
fn only_a_short_plain_schema_compiles_on_a_thread_that_serves_connections() {
    let is_slight = |schema| Schema::new(schema).is_slight();
    assert!(is_slight(
        json!({"properties": {"text": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})
    ));
    assert!(!is_slight(
        json!({"properties": {"text": {"pattern": "a{1000}"}}})
    ));
    assert!(!is_slight(json!({"enum": Vec::from_iter(0..1000)})));
    assert!(!is_slight(chain(
        8,
        |next| json!({"allOf": [next, next]}),
        json!({"unevaluatedProperties": false})
    )));
}

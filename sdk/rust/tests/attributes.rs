//! The attributes, through the same exports that the host calls.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_sdk::{
    __private::{
        Plugin,
        exports::{
            background::{AnsweredRequest, Closure, FiredTimer, Guest as _},
            describe::{self, Guest as _},
            tools::Guest as _,
        },
    },
    Error, ErrorKind, Json, Result, call, http, on_response, on_socket, on_start, on_timer,
    on_webhook, requests,
    schemars::JsonSchema,
    sockets,
    timers::{self, Timer},
    tool,
};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Node {
    children: Vec<Node>,
}

/// Greet someone.
///
/// Politely.
#[tool(
    feature = "greetings",
    title = "Greet",
    class = "comms",
    read_only,
    destructive = false
)]
fn greet(
    /// Who to greet.
    name: String,
    #[default("Hello")] word: String,
    #[default = 1] times: u32,
    r#type: Option<String>,
) -> String {
    format!("{word} {name}{}", r#type.unwrap_or_default()).repeat(times as usize)
}

#[tool(name = "awkward.types")]
fn awkward(any: Value, pair: (u8, String), tree: Node) -> Json<Node> {
    drop((any, pair));
    Json(tree)
}

#[tool]
fn number(text: String) -> Result<Json<Option<i32>>> {
    Ok(Json(Some(text.parse()?)))
}

#[tool]
fn meta() -> Json<Option<Value>> {
    Json(call::meta())
}

// Each handler fails with what it was given, since an error is all that it can return.
#[on_start]
fn begin() {}

#[on_timer(feature = "clock")]
fn due(payload: (u8, String), fired: timers::Fired) -> Result<()> {
    Err(Error::other(format!("{payload:?} {}", fired.name)))
}

#[on_timer]
fn tick() {}

#[on_webhook(name = "git-hub")]
fn hook(request: http::Request) -> Result<http::Response> {
    Ok(http::Response::new(201).with_body(request.json::<String>()?))
}

#[on_webhook]
fn quiet() {}

#[on_response]
fn answered(answer: requests::Answer, page: u32) -> Result<()> {
    Err(Error::other(format!("{} {page}", answer.response?.status)))
}

#[on_socket]
fn feed(activity: sockets::Activity) -> Result<()> {
    Err(Error::other(format!("{activity:?}")))
}

fn described(name: &str) -> describe::Tool {
    Plugin::describe()
        .tools
        .into_iter()
        .find(|tool| tool.name == name)
        .unwrap()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn run(name: &str, arguments: Value) -> Result<String> {
    Ok(format!(
        "{:?}",
        Plugin::call(name.into(), arguments.to_string(), None)?.content
    ))
}

#[test]
fn a_signature_and_its_comments_describe_the_tool() {
    let tool = described("greet");
    assert_eq!(tool.description.unwrap(), "Greet someone.\n\nPolitely.");
    assert_eq!(tool.feature_set.unwrap(), "greetings");
    let properties = json!({
        "name": {"type": "string", "description": "Who to greet."},
        "word": {"type": "string", "default": "Hello"},
        "times": {"type": "integer", "minimum": 0, "default": 1},
        "type": {"type": ["string", "null"]},
    });
    assert_eq!(
        parse(&tool.input_schema),
        json!({"type": "object", "properties": properties, "required": ["name"], "additionalProperties": false})
    );
    let hints = json!({"readOnlyHint": true, "destructiveHint": false});
    assert_eq!(
        parse(&tool.extra.unwrap()),
        json!({"title": "Greet", "annotations": hints, "_meta": {"mcpl/class": ["comms"]}})
    );
}

#[test]
fn schemas_avoid_what_makes_clients_drop_a_tool() {
    let schema = parse(&described("awkward.types").input_schema);
    assert_eq!(schema["properties"]["any"], json!({}));
    assert_eq!(schema["properties"]["pair"]["items"], json!({}));
    let reference = schema["properties"]["tree"]["properties"]["children"]["items"]["$ref"]
        .as_str()
        .unwrap();
    assert_eq!(schema.pointer(&reference[1..]).unwrap()["type"], "object");
    assert_eq!(
        parse(&described("meta").input_schema),
        json!({"type": "object", "properties": {}, "additionalProperties": false})
    );
}

#[test]
fn arguments_take_defaults_and_whole_floats() {
    assert!(
        run("greet", json!({"name": "Ada"}))
            .unwrap()
            .contains("\"Hello Ada\"")
    );
    assert!(
        run("greet", json!({"name": "A", "times": 2.0, "type": "!"}))
            .unwrap()
            .contains("\"Hello A!Hello A!\"")
    );
    for wrong in [
        json!({}),
        json!({"name": "A", "times": 1.5}),
        json!({"name": "A", "tims": 1}),
    ] {
        assert_eq!(run("greet", wrong).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(
        run("absent", json!({})).unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[test]
fn structured_results_are_objects_that_match_their_schema() {
    let structured = |name: &str, arguments: Value| {
        parse(
            &Plugin::call(name.into(), arguments.to_string(), None)
                .unwrap()
                .structured
                .unwrap(),
        )
    };
    let tree = json!({"children": []});
    assert_eq!(
        structured(
            "awkward.types",
            json!({"any": 1, "pair": [1, ""], "tree": tree})
        ),
        tree
    );
    assert_eq!(
        parse(&described("awkward.types").output_schema.unwrap())["required"],
        json!(["children"])
    );
    assert_eq!(
        structured("number", json!({"text": "7"})),
        json!({"result": 7})
    );
    assert_eq!(
        parse(&described("number").output_schema.unwrap())["required"],
        json!(["result"])
    );
    assert!(
        run("number", json!({"text": "x"}))
            .unwrap_err()
            .to_string()
            .contains("invalid digit")
    );
}

#[test]
fn meta_lasts_for_one_call() {
    let result = Plugin::call(
        "meta".into(),
        "{}".into(),
        Some(r#"{"_meta":{"a":1}}"#.into()),
    )
    .unwrap();
    assert_eq!(
        parse(&result.structured.unwrap()),
        json!({"result": {"a": 1}})
    );
    assert_eq!(call::meta(), None);
}

#[test]
fn every_handler_is_listed_and_gets_its_arguments() {
    let names: Vec<_> = Plugin::describe()
        .handlers
        .into_iter()
        .map(|handler| handler.name)
        .collect();
    assert_eq!(
        names,
        [
            "answered", "begin", "due", "feed", "git-hub", "quiet", "tick"
        ]
    );

    Plugin::start("begin".into()).unwrap();
    assert_eq!(
        Plugin::start("tick".into()).unwrap_err().kind,
        ErrorKind::NotFound
    );

    let timer = |payload: &str| FiredTimer {
        name: "t".into(),
        payload: payload.into(),
        due: 0,
    };
    assert_eq!(
        Plugin::timer("due".into(), timer(r#"[1,"a"]"#))
            .unwrap_err()
            .message,
        r#"(1, "a") t"#
    );
    assert_eq!(
        Plugin::timer("due".into(), timer("1")).unwrap_err().kind,
        ErrorKind::Invalid
    );

    let request = http::Request::post("/").with_json(&"body").unwrap();
    assert_eq!(
        Plugin::webhook("git-hub".into(), request.clone()).unwrap(),
        http::Response::new(201).with_body("body")
    );
    assert_eq!(
        Plugin::webhook("quiet".into(), request).unwrap().status,
        204
    );

    let answer = AnsweredRequest {
        name: "r".into(),
        payload: "3".into(),
        response: Ok(http::Response::new(404)),
    };
    assert_eq!(
        Plugin::response("answered".into(), answer)
            .unwrap_err()
            .message,
        "404 3"
    );

    let closure = Closure {
        code: Some(1000),
        reason: "bye".into(),
    };
    assert!(
        Plugin::socket_closed("feed".into(), closure)
            .unwrap_err()
            .message
            .contains("Some(1000)")
    );
}

#[test]
fn a_timer_must_choose_among_several_handlers() {
    let timer = || Timer::after(std::time::Duration::ZERO);
    assert_eq!(
        timer().set(&()).unwrap_err().to_string(),
        "choose an #[on_timer] function with `.handler(NAME)`; there are: due, tick"
    );
    assert!(
        timer()
            .handler("tock")
            .set(&())
            .unwrap_err()
            .to_string()
            .contains("named \"tock\"")
    );
}

//! Any text from a peer is read as a general JSON parser reads it, or refused; and whatever we write
//! back is one line that we could read ourselves.

#![no_main]

use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};
use vivarium_policy::Grant;
use vivarium_protocol::{Id, Message, RpcError, code, jsonrpc, mcpl::Update};

const DEPTH: usize = 8;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    let message = match Message::parse(text, DEPTH) {
        Ok(message) => message,
        Err(malformed) => {
            assert!([code::PARSE_ERROR, code::INVALID_REQUEST].contains(&malformed.error.code));
            assert!(
                is_json || malformed.id.is_none(),
                "an id was read from text that is not JSON"
            );
            assert!(
                malformed.reply().len() < 2048,
                "a refusal grows with its cause"
            );
            return assert_answers(&malformed.reply(), malformed.id.as_ref(), &malformed.error);
        }
    };
    assert!(is_json);
    // A `Value` cannot hold a lone surrogate or a number such as 1e999, which may pass through in a payload.
    if let Ok(value) = serde_json::from_str(text) {
        assert_agrees(&message, &value);
    }
    match message {
        Message::Request { id, method, params } => {
            let payload: &RawValue = serde_json::from_str(params.text()).unwrap();
            let forwarded = jsonrpc::request(&id, &method, payload);
            let Message::Request {
                id: same_id,
                method: same_method,
                params: same,
            } = read_back(&forwarded)
            else {
                panic!("{forwarded}")
            };
            assert_eq!((&same_id, &same_method), (&id, &method));
            assert_eq!(same.parse::<Value>().ok(), params.parse::<Value>().ok());
            let update = params.parse::<Update>();
            let error = update
                .as_ref()
                .err()
                .cloned()
                .unwrap_or_else(|| RpcError::method_not_found(&method));
            assert_answers(&jsonrpc::error(Some(&id), &error), Some(&id), &error);
            if let Ok(Ok(grant)) = update.map(Grant::from_request) {
                assert_eq!(
                    serde_json::from_value::<Grant>(serde_json::json!(grant)).unwrap(),
                    grant
                );
            }
        }
        Message::Notification { method, params } => {
            let forwarded = jsonrpc::notification(
                &method,
                serde_json::from_str::<&RawValue>(params.text()).unwrap(),
            );
            assert!(
                matches!(read_back(&forwarded), Message::Notification { method: same, .. } if same == method)
            );
        }
        Message::Response {
            id: Some(id),
            outcome: Ok(result),
        } => {
            let forwarded = jsonrpc::result(&id, result);
            assert!(
                matches!(read_back(&forwarded), Message::Response { id: Some(same), outcome: Ok(_) } if same == id)
            );
        }
        Message::Response {
            id,
            outcome: Err(error),
        } => {
            assert_answers(&jsonrpc::error(id.as_ref(), &error), id.as_ref(), &error);
        }
        Message::Response {
            id: None,
            outcome: Ok(_),
        } => {}
    }
});

fn read_back(line: &str) -> Message<'_> {
    assert!(!line.contains(['\n', '\r']), "not one line: {line:?}");
    Message::parse(line, DEPTH).unwrap()
}

fn assert_answers(reply: &str, id: Option<&Id>, error: &RpcError) {
    let Message::Response {
        id: answered,
        outcome: Err(read),
    } = read_back(reply)
    else {
        panic!("{reply}")
    };
    assert_eq!((answered.as_ref(), &read), (id, error));
}

fn assert_agrees(message: &Message, value: &Value) {
    assert_eq!(value["jsonrpc"], "2.0");
    if depth(value) > DEPTH {
        return assert!(matches!(
            message,
            Message::Response {
                outcome: Err(_),
                ..
            }
        ));
    }
    match message {
        Message::Request { id, method, .. } => {
            assert_eq!(value["method"], **method);
            match id {
                Id::Text(text) => assert_eq!(value["id"], **text),
                Id::Number(number) => assert_eq!(value["id"].as_f64(), Some(*number as f64)),
            }
        }
        Message::Notification { method, .. } => {
            assert!(value["method"] == **method && value.get("id").is_none())
        }
        Message::Response { outcome, .. } => {
            assert!(value["method"].is_null());
            assert_eq!(outcome.is_ok(), value["error"].is_null());
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

//! The JSON-RPC 2.0 envelope. Every message that we write is one line.

mod broken;

use std::{borrow::Cow, sync::Arc};

pub use broken::id_of_broken_response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    RpcError, code,
    json::{self, TextMember},
};

const MAX_ID_BYTES: usize = 1024;

/// A request's id. MCP allows strings and integers only.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Id {
    Number(i128),
    Text(Arc<str>),
}

impl Id {
    pub fn parse(raw: &RawValue) -> Option<Self> {
        match raw.get() {
            text if text.len() > MAX_ID_BYTES => None,
            text if text.starts_with('"') => json::text(raw).map(|text| Self::Text(text.into())),
            text => text.parse().ok().map(Self::Number),
        }
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self::Number(number.into())
    }
}

/// One message, borrowing its payload from the text that it came in.
#[derive(Debug)]
pub enum Message<'a> {
    Request {
        id: Id,
        method: Cow<'a, str>,
        params: Params<'a>,
    },
    Notification {
        method: Cow<'a, str>,
        params: Params<'a>,
    },
    /// `id` is absent when the peer could not read our request.
    Response {
        id: Option<Id>,
        outcome: Result<&'a RawValue, RpcError>,
    },
}

/// The unparsed `params` of a message.
#[derive(Clone, Copy, Debug)]
pub struct Params<'a>(Option<&'a RawValue>);

impl<'a> From<&'a RawValue> for Params<'a> {
    fn from(params: &'a RawValue) -> Self {
        Self(Some(params))
    }
}

impl<'a> Params<'a> {
    /// Refuses parameters that [`Message::parse`] would, for a request that never was text.
    pub fn check_depth(self, max_depth: usize) -> Result<(), RpcError> {
        if json::deeper_than(self.text(), max_depth.saturating_sub(1)) {
            let fault = too_deep(max_depth);
            return Err(RpcError::invalid_request(format!("The message {fault}")));
        }
        Ok(())
    }

    /// The JSON text; `{}` when there were no parameters.
    pub fn text(self) -> &'a str {
        self.0.map_or("{}", RawValue::get)
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Result<T, RpcError> {
        if !self.text().starts_with('{') {
            return Err(RpcError::invalid_params(
                "Invalid params: expected an object",
            ));
        }
        serde_json::from_str(self.text()).map_err(|error| {
            RpcError::invalid_params(format!("Invalid params: {:.300}", error.to_string()))
        })
    }
}

fn too_deep(max_depth: usize) -> String {
    format!("nests deeper than the limit json-depth={max_depth}")
}

/// Text that is not a message, with the id to answer if one could be read.
#[derive(Debug)]
pub struct Malformed {
    pub id: Option<Id>,
    pub error: RpcError,
}

impl Malformed {
    pub fn reply(&self) -> String {
        error(self.id.as_ref(), &self.error)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<TextMember<'a>>,
    #[serde(default, borrow, deserialize_with = "json::present")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<TextMember<'a>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "json::present")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    /// Reads one message whose arrays and objects nest at most `max_depth` deep. A response that
    /// nests deeper is read as an error, so that whatever waits for it learns why.
    pub fn parse(text: &'a str, max_depth: usize) -> Result<Self, Malformed> {
        let envelope = Envelope::parse(text).map_err(|error| Malformed { id: None, error })?;
        let id = envelope.id.and_then(Id::parse);
        let invalid = |why: &str| Malformed {
            id: id.clone(),
            error: RpcError::invalid_request(why),
        };
        if envelope.jsonrpc.and_then(|it| it.0).as_deref() != Some("2.0") {
            return Err(invalid(r#"A message needs "jsonrpc": "2.0""#));
        }
        if json::deeper_than(text, max_depth) {
            let fault = too_deep(max_depth);
            if envelope.method.is_none() && id.is_some() {
                return Ok(Self::Response {
                    id,
                    outcome: Err(RpcError::internal(format!("The answer {fault}"))),
                });
            }
            return Err(invalid(&format!("The message {fault}")));
        }
        let Some(method) = envelope.method else {
            let outcome = match (envelope.result, envelope.error) {
                (_, Some(error)) => Err(json::read_exactly(error.get()).unwrap_or_else(|cause| {
                    let (cause, text) = (cause.to_string(), error.get());
                    RpcError::internal(format!("Malformed error ({cause:.200}): {text:.1000}"))
                })),
                (Some(result), None) => Ok(result),
                (None, None) => {
                    return Err(invalid("A message needs a method, a result or an error"));
                }
            };
            return Ok(Self::Response { id, outcome });
        };
        let method = method
            .0
            .ok_or_else(|| invalid("The method must be a string"))?;
        let params = Params(envelope.params);
        match (envelope.id, &id) {
            (None, _) => Ok(Self::Notification { method, params }),
            (Some(_), Some(id)) => Ok(Self::Request {
                id: id.clone(),
                method,
                params,
            }),
            (Some(_), None) => Err(invalid(
                "The id must be an integer, or a string of at most 1,024 bytes",
            )),
        }
    }
}

impl<'a> Envelope<'a> {
    fn parse(text: &'a str) -> Result<Self, RpcError> {
        let unreadable = |error: serde_json::Error| {
            let code = if error.is_data() {
                code::INVALID_REQUEST
            } else {
                code::PARSE_ERROR
            };
            RpcError::new(code, format!("Malformed JSON-RPC: {error}"))
        };
        if text.trim_start().starts_with('{') {
            return serde_json::from_str(text).map_err(unreadable);
        }
        serde_json::from_str::<&RawValue>(text).map_err(unreadable)?;
        Err(RpcError::invalid_request(
            "A message must be one JSON object",
        ))
    }
}

#[derive(Serialize)]
struct Outgoing<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Id>,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct Invocation<'a, T> {
    method: &'a str,
    params: T,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<T> {
    Result(T),
    Error(T),
}

fn write(id: Option<&Id>, body: impl Serialize) -> String {
    one_line(json::to_string(&Outgoing {
        jsonrpc: "2.0",
        id,
        body,
    }))
}

fn one_line(text: String) -> String {
    // Raw JSON keeps its layout. A line end there can only be white space, and on stdio it would
    // split the message.
    if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
        text.replace(['\n', '\r'], " ")
    } else {
        text
    }
}

pub fn request(id: &Id, method: &str, params: impl Serialize) -> String {
    write(Some(id), Invocation { method, params })
}

pub fn notification(method: &str, params: impl Serialize) -> String {
    write(None, Invocation { method, params })
}

pub fn result(id: &Id, result: impl Serialize) -> String {
    write(Some(id), Outcome::Result(result))
}

/// The same for a result that is JSON already.
pub fn raw_result(id: &Id, result: &RawValue) -> String {
    let mut text = String::with_capacity(result.get().len() + 64);
    text.push_str(r#"{"jsonrpc":"2.0","id":"#);
    match id {
        Id::Number(number) => match u64::try_from(*number) {
            Ok(small) => text.push_str(itoa::Buffer::new().format(small)),
            Err(_) => text.push_str(&number.to_string()),
        },
        Id::Text(id) => text.push_str(&json::to_string(id)),
    }
    text.extend([r#","result":"#, result.get(), "}"]);
    one_line(text)
}

/// An error response. It has no `id` for an unreadable request, since no MCP schema allows `null`.
pub fn error(id: Option<&Id>, error: &RpcError) -> String {
    write(id, Outcome::Error(error))
}

pub fn response(id: &Id, outcome: Result<impl Serialize, RpcError>) -> String {
    match outcome {
        Ok(value) => result(id, value),
        Err(failure) => error(Some(id), &failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> (Option<Id>, i64) {
        let malformed = Message::parse(text, 4).unwrap_err();
        (malformed.id, malformed.error.code)
    }

    #[test]
    fn malformed_messages_get_the_right_code_and_keep_a_readable_id() {
        assert_eq!(refusal("{nope"), (None, code::PARSE_ERROR));
        assert_eq!(refusal(""), (None, code::PARSE_ERROR));
        assert_eq!(
            refusal(r#"["2.0",1,"ping"]"#),
            (None, code::INVALID_REQUEST)
        );
        assert_eq!(
            refusal(r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#),
            (None, code::INVALID_REQUEST)
        );
        assert_eq!(
            refusal(r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#),
            (None, code::INVALID_REQUEST)
        );
        assert_eq!(
            refusal(r#"{"id":0,"method":"ping"}"#),
            (Some(0.into()), code::INVALID_REQUEST)
        );
        assert_eq!(
            refusal(r#"{"jsonrpc":"2.0","id":2,"method":7}"#),
            (Some(2.into()), code::INVALID_REQUEST)
        );
        assert_eq!(
            refusal(r#"{"jsonrpc":"2.0","id":3,"method":"a","params":[[[[]]]]}"#).0,
            Some(3.into())
        );
    }

    #[test]
    fn a_raw_payload_with_line_ends_is_written_on_one_line() {
        let raw: &RawValue = serde_json::from_str("{\"a\":\r\n\"\\n\"}").unwrap();
        assert_eq!(raw_result(&1.into(), raw), result(&1.into(), raw));
        assert_eq!(
            result(&1.into(), raw),
            r#"{"jsonrpc":"2.0","id":1,"result":{"a":  "\n"}}"#
        );
    }

    #[test]
    fn ids_and_raw_payloads_come_back_unchanged() {
        for id in ["0", "-7", "18446744073709551615", r#""é""#] {
            let text =
                format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"a\/b","params":{{"n":1.50}}}}"#);
            let Ok(Message::Request {
                id: parsed,
                method,
                params,
            }) = Message::parse(&text, 4)
            else {
                panic!("{text}")
            };
            assert_eq!(method, "a/b");
            let raw: &RawValue = params.parse().unwrap();
            assert_eq!(raw_result(&parsed, raw), result(&parsed, raw));
            assert_eq!(
                result(&parsed, raw),
                format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"n":1.50}}}}"#)
            );
        }
    }
}

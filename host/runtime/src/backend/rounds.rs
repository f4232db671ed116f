//! What a stateless request brings from its earlier rounds of questions.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use vivarium_protocol::{Digest, Method, RpcError, json::Object, jsonrpc::Params};

use crate::{members::Members, session::request::Request};

pub(super) const MAX_ROUNDS: u32 = 16;
/// How long a person gets to answer.
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Round {
    pub input_responses: BTreeMap<String, Object>,
    pub request_state: Option<String>,
    /// The text of the parameters, which is parsed only if the request comes to have questions.
    #[serde(skip)]
    params: String,
}

impl Round {
    pub fn read(request: &Request, params: Params<'_>) -> Result<Self, RpcError> {
        if !request.is_stateless() {
            return Ok(Self::default());
        }
        Ok(Self {
            params: params.text().into(),
            ..params.parse()?
        })
    }

    /// The round of a request that is known to bring nothing.
    pub fn first(request: &Request, params: Params<'_>) -> Self {
        let mut round = Self::default();
        if request.is_stateless() {
            round.params = params.text().into();
        }
        round
    }

    /// Names the request and who makes it, the same in every round.
    pub fn subject(&self, identity: &str, method: Method) -> Digest {
        let params: Members = serde_json::from_str(&self.params).unwrap_or_default();
        // A member that no value can hold counts by its text, or all requests that have one would
        // be the same.
        let read = |key: &str| {
            let text = params.get(key).map_or("null", |member| member.get());
            serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))
        };
        let arguments = match read("arguments") {
            Value::Null => json!({}),
            arguments => arguments,
        };
        let mut subject = json!([
            identity,
            method.name(),
            read("name"),
            read("uri"),
            arguments
        ]);
        subject.sort_all_objects();
        Digest::of(subject.to_string().as_bytes())
    }
}

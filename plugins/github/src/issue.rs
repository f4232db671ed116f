//! Issues and comments: read from GitHub's shape, and written in a smaller one for the agent.

use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use vivarium_sdk::schemars::JsonSchema;

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
pub struct Issue {
    number: u64,
    title: String,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_reason: Option<String>,
    #[serde(rename(deserialize = "user"), deserialize_with = "one_name", default)]
    author: Option<String>,
    #[serde(deserialize_with = "names", default)]
    labels: Vec<String>,
    #[serde(deserialize_with = "names", default)]
    assignees: Vec<String>,
    #[serde(rename(deserialize = "comments"), default)]
    pub comment_count: u64,
    created_at: Option<String>,
    updated_at: Option<String>,
    #[serde(rename(deserialize = "html_url"))]
    url: Option<String>,
    #[serde(
        rename(deserialize = "pull_request"),
        deserialize_with = "is_present",
        default
    )]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pull_request: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
}

impl Issue {
    pub fn without_body(self) -> Self {
        Self { body: None, ..self }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
pub struct Comment {
    id: u64,
    #[serde(rename(deserialize = "user"), deserialize_with = "one_name", default)]
    author: Option<String>,
    created_at: Option<String>,
    #[serde(rename(deserialize = "html_url"))]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// A user or a label.
#[derive(Deserialize)]
#[serde(untagged)]
enum Named {
    Bare(String),
    Object {
        login: Option<String>,
        name: Option<String>,
    },
}

impl Named {
    fn name(self) -> Option<String> {
        match self {
            Self::Bare(name) => Some(name),
            Self::Object { login, name } => login.or(name),
        }
    }
}

fn one_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(from)?.and_then(Named::name))
}

fn names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::<Vec<Option<Named>>>::deserialize(from)?
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(Named::name)
        .collect())
}

fn is_present<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(from)?.is_some())
}

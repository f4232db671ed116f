//! The tools, prompts and resources that a plugin offers to agents.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vivarium_protocol::json::Object;

use crate::Name;

/// All that a plugin lists. Each `extra` holds further members of MCP's object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offering {
    pub tools: Vec<Tool>,
    pub prompts: Vec<Prompt>,
    pub resources: Vec<Resource>,
    /// The resources whose `uri` is a template.
    pub templates: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: Name,
    pub description: Option<String>,
    pub feature_set: Option<Name>,
    pub input_schema: Value,
    pub output_schema: Option<Value>,
    #[serde(default)]
    pub extra: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub name: Name,
    pub description: Option<String>,
    pub feature_set: Option<Name>,
    pub arguments: Vec<PromptArgument>,
    #[serde(default)]
    pub extra: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptArgument {
    pub name: String,
    pub required: bool,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub uri: String,
    pub name: Name,
    pub description: Option<String>,
    pub feature_set: Option<Name>,
    pub mime_type: Option<String>,
    #[serde(default)]
    pub extra: Object,
}

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Plugin;
use crate::{
    Error, Result, call,
    exports::tools::{Guest, ToolResult},
    host::{offering, types},
    tools::Reply,
};

pub struct Tool {
    pub name: &'static str,
    pub description: Option<&'static str>,
    pub feature: Option<&'static str>,
    pub title: Option<&'static str>,
    /// MCPL §13.6.
    pub classes: &'static [&'static str],
    /// Members of MCP's `ToolAnnotations`.
    pub hints: &'static [(&'static str, bool)],
    pub input_schema: fn() -> String,
    pub output_schema: fn() -> Option<String>,
    pub run: fn(&str) -> Result<Reply>,
}

inventory::collect!(Tool);

impl Tool {
    pub(super) fn describe(&self) -> offering::Tool {
        let mut extra = Map::new();
        if let Some(title) = self.title {
            extra.insert("title".into(), title.into());
        }
        if !self.hints.is_empty() {
            extra.insert("annotations".into(), self.hints.iter().copied().collect());
        }
        if !self.classes.is_empty() {
            extra.insert("_meta".into(), json!({ "mcpl/class": self.classes }));
        }
        offering::Tool {
            name: self.name.into(),
            description: self.description.map(Into::into),
            feature_set: self.feature.map(Into::into),
            input_schema: (self.input_schema)(),
            output_schema: (self.output_schema)(),
            extra: (!extra.is_empty()).then(|| Value::Object(extra).to_string()),
        }
    }
}

impl Guest for Plugin {
    fn call(
        name: String,
        arguments: String,
        extra: Option<String>,
    ) -> Result<ToolResult, types::Error> {
        let Some(tool) = inventory::iter::<Tool>().find(|tool| tool.name == name) else {
            return Err(Error::not_found(format!("no tool is named {name:?}")).into_host());
        };
        call::EXTRA.set(extra);
        let reply = (tool.run)(&arguments);
        call::EXTRA.set(None);
        reply.map(|reply| reply.0).map_err(Error::into_host)
    }
}

pub fn parse_arguments<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        // JSON Schema counts 5.0 as an integer and serde does not, so the host lets through what fails above.
        .or_else(|_| serde_json::from_str(&with_plain_integers(json)?))
        .map_err(|error| Error::invalid(format!("invalid arguments: {error}")))
}

#[cold]
fn with_plain_integers(json: &str) -> serde_json::Result<String> {
    fn rewrite(value: &mut Value) {
        const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        match value {
            Value::Array(items) => items.iter_mut().for_each(rewrite),
            Value::Object(members) => members.values_mut().for_each(rewrite),
            _ => {
                if let Some(whole) = value
                    .as_f64()
                    .filter(|number| number.fract() == 0.0 && number.abs() < EXACT)
                {
                    *value = (whole as i64).into();
                }
            }
        }
    }
    let mut value = serde_json::from_str(json)?;
    rewrite(&mut value);
    Ok(value.to_string())
}

//! The arguments of a prompt and the variables of a template, which arrive as text.

use std::{fmt::Display, str::FromStr};

use crate::{Error, Result};

pub struct Arguments(pub(super) Vec<(String, String)>);

impl Arguments {
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |(_, text): &(String, String)| {
            text.parse()
                .map_err(|error| Error::invalid(format!("in `{name}`: {error}")))
        };
        self.0
            .iter()
            .find(|(given, _)| given == name)
            .map(parse)
            .transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Error::invalid(format!("`{name}` is missing")))
    }
}

pub(super) fn titled(title: Option<&str>) -> Option<String> {
    title.map(|title| serde_json::json!({ "title": title }).to_string())
}

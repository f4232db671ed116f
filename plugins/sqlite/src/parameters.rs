//! Values for the placeholders in SQL.

use std::collections::BTreeMap;

use rusqlite::{
    Statement,
    types::{Value as Sql, ValueRef},
};
use vivarium_sdk::{
    Error, Result,
    schemars::JsonSchema,
    serde::Deserialize,
    serde_json::{Number, Value, json},
};

use crate::connection::explain;

#[derive(Deserialize, JsonSchema)]
#[serde(crate = "vivarium_sdk::serde", untagged)]
#[schemars(crate = "vivarium_sdk::schemars", inline)]
pub enum Parameters {
    InOrder(Vec<Parameter>),
    ByName(BTreeMap<String, Parameter>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(crate = "vivarium_sdk::serde", untagged)]
#[schemars(crate = "vivarium_sdk::schemars", inline)]
pub enum Parameter {
    Null(()),
    Truth(bool),
    Number(Number),
    Text(String),
    Bytes { hex: String },
}

impl Default for Parameters {
    fn default() -> Self {
        Self::InOrder(Vec::new())
    }
}

impl Parameters {
    /// Fills a statement's placeholders. `used` counts those of the statements before it.
    pub fn bind(&self, statement: &mut Statement<'_>, used: &mut usize) -> Result<()> {
        for index in 1..=statement.parameter_count() {
            *used += 1;
            let name = statement.parameter_name(index).unwrap_or("?");
            let parameter = match self {
                Self::InOrder(values) => values.get(*used - 1),
                Self::ByName(values) => values.get(name).or_else(|| values.get(&name[1..])),
            };
            let missing = || {
                Error::invalid(format!(
                    "`params` has no value for placeholder {used}, `{name}`"
                ))
            };
            let value = parameter.ok_or_else(missing)?.to_sql()?;
            statement
                .raw_bind_parameter(index, value)
                .map_err(explain)?;
        }
        Ok(())
    }

    pub fn require_all_used(&self, used: usize) -> Result<()> {
        match self {
            Self::InOrder(values) if values.len() > used => Err(Error::invalid(format!(
                "`params` has {} values, but the SQL has placeholders for {used}",
                values.len()
            ))),
            _ => Ok(()),
        }
    }
}

impl Parameter {
    fn to_sql(&self) -> Result<Sql> {
        Ok(match self {
            Self::Null(()) => Sql::Null,
            Self::Truth(truth) => Sql::Integer((*truth).into()),
            Self::Number(number) if number.is_u64() && !number.is_i64() => {
                return Err(Error::invalid(format!(
                    "{number} is too large for a SQLite integer. Give it as text"
                )));
            }
            Self::Number(number) => number
                .as_i64()
                .map_or_else(|| number.as_f64().into(), Sql::Integer),
            Self::Text(text) => Sql::Text(text.clone()),
            Self::Bytes { hex } => Sql::Blob(hex::decode(hex).map_err(|error| {
                Error::invalid(format!("In `params`, `hex` is not hex: {error}"))
            })?),
        })
    }
}

/// A value as a result shows it, which is also how a parameter is written.
pub fn to_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) if real.is_finite() => real.into(),
        ValueRef::Real(real) => if real > 0.0 { "Inf" } else { "-Inf" }.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => json!({"hex": hex::encode(bytes)}),
    }
}

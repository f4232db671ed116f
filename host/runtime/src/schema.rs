//! Checking values against a plugin's JSON Schemas.
//!
//! The plugin writes the schema and may write the value too, so both are hostile. The [`survey`]
//! refuses a schema whose cost cannot be measured, and the [`meter`] measures the rest.

mod meter;
mod survey;
#[cfg(test)]
mod tests;

use std::{sync::OnceLock, time::Duration};

use jsonschema::{Draft, PatternOptions, Validator};
use meter::{Metered, MeteredJson, Spent, metered};
use serde_json::Value;
use survey::{Prices, survey};
use tokio::runtime::{Handle, RuntimeFlavor};

const CHECK_TIME: Duration = Duration::from_secs(2);
/// Explaining gets less time, because the validator keeps an error for every branch that it tries.
const EXPLAIN_TIME: Duration = Duration::from_millis(100);
const MAX_BACKTRACKS: usize = 20_000;
const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// This budget is divided by the length of a schema's patterns, since every few bytes of them can
/// be an automaton of their own.
const AUTOMATON_BUDGET: usize = 1 << 30;
const SLIGHT_BYTES: usize = 2048;
const SLIGHT_SPREAD: u64 = 8;

/// A schema that is compiled when it is first used.
pub(crate) struct Schema {
    source: Value,
    is_well_formed: OnceLock<bool>,
    compiled: OnceLock<Result<(Validator<MeteredJson>, Prices), String>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("{0}")]
    Value(String),
    #[error("the schema is not valid: {0}")]
    Schema(String),
    #[error("the value was refused: {0}")]
    Costly(#[from] Spent),
}

impl Schema {
    pub fn new(source: Value) -> Self {
        Self {
            source,
            is_well_formed: OnceLock::new(),
            compiled: OnceLock::new(),
        }
    }

    /// Whether it is valid in a dialect that we know. That costs far less than compiling it.
    pub fn is_well_formed(&self) -> bool {
        // An unknown dialect would be fetched.
        let is_known = || Draft::default().detect(&self.source) != Draft::Unknown;
        *self
            .is_well_formed
            .get_or_init(|| is_known() && jsonschema::meta::validate(&self.source).is_ok())
    }

    pub fn compile(&self) -> Result<(), Mismatch> {
        self.compiled()?;
        Ok(())
    }

    fn compiled(&self) -> Result<&(Validator<MeteredJson>, Prices), Mismatch> {
        let compile = || self.compiled.get_or_init(|| self.build());
        let compiled = self.compiled.get().unwrap_or_else(|| {
            if self.is_slight() {
                compile()
            } else {
                aside(compile)
            }
        });
        compiled
            .as_ref()
            .map_err(|cause| Mismatch::Schema(cause.clone()))
    }

    /// Whether it compiles in about the time that handing over a thread takes.
    fn is_slight(&self) -> bool {
        serde_json::to_writer(&mut [0; SLIGHT_BYTES][..], &self.source).is_ok()
            && survey(&self.source)
                .is_ok_and(|prices| prices.pattern_text == 0 && prices.look <= SLIGHT_SPREAD)
    }

    fn build(&self) -> Result<(Validator<MeteredJson>, Prices), String> {
        let prices = survey(&self.source)?;
        let size = MAX_AUTOMATON_BYTES.min(AUTOMATON_BUDGET / prices.pattern_text.max(1));
        let patterns = PatternOptions::fancy_regex()
            .backtrack_limit(MAX_BACKTRACKS)
            .size_limit(size);
        // A `$ref` must never make the host fetch or read anything.
        let options = jsonschema::options_for::<MeteredJson>()
            .offline()
            .with_pattern_options(patterns);
        Ok((
            options
                .build(&self.source)
                .map_err(|error| format!("{:.300}", error.to_string()))?,
            prices,
        ))
    }

    pub fn check(&self, value: &Value) -> Result<(), Mismatch> {
        let (validator, prices) = self.compiled()?;
        if briefly_then_aside(*prices, CHECK_TIME, || validator.is_valid(Metered(value)))? {
            return Ok(());
        }
        let explain = || {
            let error = validator.validate(Metered(value)).err()?;
            let cause = format!("{:.300}", error.masked_with("the value").to_string());
            Some(match error.instance_path().as_str() {
                "" => cause,
                path => format!("at {path:.200}, {cause}"),
            })
        };
        let cause = briefly_then_aside(*prices, EXPLAIN_TIME, explain)
            .ok()
            .flatten();
        Err(Mismatch::Value(cause.unwrap_or_else(|| {
            "the value does not match the schema".into()
        })))
    }
}

/// Compiles the usual dialect's meta-schema, which the first list or call would otherwise wait for.
pub(crate) fn warm_up() {
    let schema = Schema::new(
        serde_json::json!({"type": "object", "properties": {"text": {"type": "string"}}}),
    );
    if schema.is_well_formed() {
        let _ = schema.compile();
    }
}

/// Most checks take microseconds. One that does not starts again where it holds up nobody else.
fn briefly_then_aside<T>(
    prices: Prices,
    time: Duration,
    validate: impl Fn() -> T,
) -> Result<T, Spent> {
    match metered(prices, None, &validate) {
        Err(Spent::Time) => aside(|| metered(prices, Some(time), validate)),
        outcome => outcome,
    }
}

/// Hands this thread's other tasks to another for the length of the work. A host with one thread
/// has one plugin.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    let is_shared = Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_shared {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

//! What the operator configured.

use std::{fmt::Display, str::FromStr};

pub use crate::host::settings::get;
use crate::{Error, Result, host::settings};

/// A setting that must have a value, parsed as a `T`.
pub fn parse<T: FromStr<Err: Display>>(name: &str) -> Result<T> {
    let text = get(name).ok_or_else(|| {
        Error::not_found(format!(
            "the setting `{name}` has no value; give it one with --set {name}=VALUE"
        ))
    })?;
    text.trim().parse().map_err(|error| {
        Error::invalid(format!("the setting `{name}` cannot be {text:?}: {error}"))
    })
}

/// A placeholder for a secret. The host swaps in the value where the manifest says that it may go.
pub fn secret(name: &str) -> Result<String> {
    Ok(settings::secret(name)?)
}

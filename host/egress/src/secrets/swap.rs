//! Puts secrets in place of their placeholders, where the permit allows.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;
use url::Url;
use vivarium_policy::{Destination, Name, Permit, SecretLocation};

use super::{Secret, Secrets};
use crate::{Error, grants::Grant};

/// `:` stays, since some services do not decode the path that holds their token.
pub(super) const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b':');

fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, ESCAPED_IN_URLS).into()
}

/// The secrets that one permit may send to one destination.
pub(crate) struct Swap<'a> {
    secrets: &'a Secrets,
    permit: &'a Permit,
    destination: &'a Destination,
    /// The grants whose tokens it has put in place.
    grants: Mutex<BTreeMap<Name, Arc<Grant>>>,
}

impl<'a> Swap<'a> {
    pub fn new(secrets: &'a Secrets, permit: &'a Permit, destination: &'a Destination) -> Self {
        Self {
            secrets,
            permit,
            destination,
            grants: Mutex::default(),
        }
    }

    pub fn into_grants(self) -> BTreeMap<Name, Arc<Grant>> {
        self.grants.into_inner()
    }

    /// What is sent for a secret at a place, if the permit allows that.
    fn value<'s>(
        &self,
        name: &Name,
        secret: &'s Secret,
        place: &SecretLocation,
    ) -> Result<&'s str, Error> {
        self.permit
            .require_secret_at(name, self.destination, place)?;
        if let Some(grant) = &secret.grant {
            self.grants.lock().insert(name.clone(), grant.clone());
        }
        Ok(secret.sent())
    }

    /// Returns `None` if the text has no placeholder, and a denial if it has one that does not
    /// belong at this place.
    fn at(
        &self,
        place: &SecretLocation,
        text: &str,
        encode: fn(&str) -> Cow<'_, str>,
    ) -> Result<Option<String>, Error> {
        let mut swapped = None;
        for (name, secret) in self.secrets.named_in(text) {
            let value = self.value(name, secret, place)?;
            let so_far = swapped.as_deref().unwrap_or(text);
            swapped = Some(so_far.replace(&secret.placeholder, &encode(value)));
        }
        Ok(swapped)
    }

    /// Returns the path and the query of a URL, with their secrets in place.
    pub fn target(&self, url: &Url) -> Result<String, Error> {
        let path = url.path();
        for (_, secret) in self.secrets.named_in(path) {
            // The server would decode the start of the secret, and its echo would no longer match.
            if path
                .match_indices(&secret.placeholder)
                .any(|(at, _)| path[at.saturating_sub(2)..at].contains('%'))
            {
                return Err(Error::InvalidSecret(
                    "A secret in a path cannot follow an unfinished % escape".into(),
                ));
            }
        }
        let path = self
            .at(&SecretLocation::Path, path, escape)?
            .unwrap_or_else(|| path.into());
        let Some(query) = url.query() else {
            return Ok(path);
        };
        let pairs: Vec<_> = query
            .split('&')
            .map(|pair| self.pair(pair))
            .collect::<Result<_, _>>()?;
        Ok(format!("{path}?{}", pairs.join("&")))
    }

    fn pair<'p>(&self, pair: &'p str) -> Result<Cow<'p, str>, Error> {
        let Some((key, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else {
            return Ok(pair.into());
        };
        self.forbid(&key, "the key of a query", "query:KEY")?;
        let place = SecretLocation::Query(key.to_string());
        let Some(value) = self.at(&place, &value, |value| value.into())? else {
            return Ok(pair.into());
        };
        let key = pair.split('=').next().unwrap_or_default();
        // The whole value is escaped again, so that no `;` or `%` in it can move or alter the
        // secret.
        Ok(format!("{key}={}", escape(&value)).into())
    }
    fn forbid(&self, text: &str, spot: &str, place: &str) -> Result<(), Error> {
        let Some((name, _)) = self.secrets.named_in(text).next() else {
            return Ok(());
        };
        let remedy = format!("send it as the value, with in = \"{place}\" in plugin.toml");
        Err(self
            .permit
            .deny(
                format!("send the secret {name} as {spot}"),
                "No secret goes there",
                Some(remedy),
            )
            .into())
    }

    pub fn header(&self, name: &HeaderName, value: &mut HeaderValue) -> Result<(), Error> {
        self.forbid(name.as_str(), "the name of a header", "header:NAME")?;
        let place = SecretLocation::Header(name.to_string());
        let text = String::from_utf8_lossy(value.as_bytes());
        let swapped = match basic_credentials(&text) {
            Some(credentials) => self.basic(&place, &credentials)?,
            None => self.at(&place, &text, |value| value.into())?,
        };
        if let Some(swapped) = swapped {
            *value = HeaderValue::try_from(swapped).map_err(|_| {
                Error::InvalidSecret(format!(
                    "The secret for {place} has a line break or another control character"
                ))
            })?;
            value.set_sensitive(true);
        }
        Ok(())
    }

    fn basic(&self, place: &SecretLocation, credentials: &str) -> Result<Option<String>, Error> {
        let Some(swapped) = self.at(place, credentials, |value| value.into())? else {
            return Ok(None);
        };
        // Redaction knows the base64 of these positions only.
        let is_whole = |part: &str| {
            self.secrets
                .named_in(part)
                .all(|(_, secret)| secret.placeholder == part)
        };
        if !credentials.splitn(2, ':').all(is_whole) {
            return Err(Error::InvalidSecret(
                "A secret in Basic credentials must be the whole user name or password".into(),
            ));
        }
        Ok(Some(format!("Basic {}", STANDARD.encode(swapped))))
    }

    pub fn has_json_fields(&self) -> bool {
        self.permit.secret_fields(self.destination).next().is_some()
    }

    /// Swaps inside the declared fields. Every other byte stays, and so does text that is not JSON.
    pub fn json(&self, mut text: String) -> Result<String, Error> {
        for (name, path) in self.permit.secret_fields(self.destination) {
            let Some(secret) = self.secrets.values.get(name) else {
                continue;
            };
            let Some(raw) = field(&text, path) else {
                continue;
            };
            let Ok(string) = serde_json::from_str::<String>(raw) else {
                continue;
            };
            if string.contains(&secret.placeholder) {
                let value = self.value(name, secret, &SecretLocation::Json(path.into()))?;
                // Only one is swapped, so that a body cannot grow by the secret's length for each
                // placeholder in it.
                let swapped = string.replacen(&secret.placeholder, value, 1);
                let start = raw.as_ptr().addr() - text.as_ptr().addr();
                text.replace_range(
                    start..start + raw.len(),
                    &serde_json::Value::from(swapped).to_string(),
                );
            }
        }
        Ok(text)
    }

    /// Swaps in the first value of each declared field. Every other byte stays.
    pub fn form(&self, text: &str) -> Result<String, Error> {
        let mut pairs = Vec::from_iter(text.split('&').map(Cow::from));
        for (name, field) in self.permit.secret_form_fields(self.destination) {
            let Some(secret) = self.secrets.values.get(name) else {
                continue;
            };
            let found = pairs.iter().enumerate().find_map(|(at, pair)| {
                let (key, value) = url::form_urlencoded::parse(pair.as_bytes()).next()?;
                (key == field).then(|| (at, value.into_owned()))
            });
            if let Some((at, given)) = found.filter(|(_, it)| it.contains(&secret.placeholder)) {
                let value = self.value(name, secret, &SecretLocation::Form(field.into()))?;
                let swapped = given.replacen(&secret.placeholder, value, 1);
                pairs[at] = format!("{}={}", escape(field), escape(&swapped)).into();
            }
        }
        Ok(pairs.join("&"))
    }
}

pub(super) fn basic_credentials(value: &str) -> Option<String> {
    let (_, encoded) = value
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()
}

/// The part of `json` that is the value at a dotted path. A number in the path also indexes an
/// array.
fn field<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    path.split('.').try_fold(json, |parent, step| {
        let child = match serde_json::from_str::<HashMap<String, &RawValue>>(parent) {
            Ok(members) => *members.get(step)?,
            Err(_) => *serde_json::from_str::<Vec<&RawValue>>(parent)
                .ok()?
                .get(step.parse::<usize>().ok()?)?,
        };
        Some(child.get())
    })
}

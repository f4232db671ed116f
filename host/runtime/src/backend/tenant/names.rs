//! What a deployment's tools, feature sets and resources are called beside those of others.
//!
//! Each name depends on that deployment alone, so none changes as others come and go.

use vivarium_protocol::Digest;

/// Every model's API takes a name of this length.
const MAX_NAME: usize = 64;
const MAX_PREFIX: usize = 32;
const JOINT: &str = "__";
/// This mark goes before the digest in a name that was altered. No unaltered name has it.
const MARK: &str = "_-";
const DIGITS: usize = 10;
const SCHEME: &str = "vivarium://";
/// Every other URI of a deployment is absolute, so none starts like this.
const EVENTS: &str = "events";

/// Stands for a deployment. It holds no dot, slash or [`JOINT`], and does not end in `_`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix(String);

impl Prefix {
    pub fn of(deployment: &str) -> Self {
        let is_clear = !deployment.contains(JOINT) && !deployment.ends_with('_');
        Self(fit(deployment, MAX_PREFIX, |c| {
            c.is_ascii_alphanumeric() || c == '-' || c == '_' && is_clear
        }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Names a tool or a prompt.
    pub fn name(&self, own: &str) -> String {
        let most = MAX_NAME - self.0.len() - JOINT.len();
        self.join(&fit(own, most, |c| {
            c.is_ascii_alphanumeric() || "_-".contains(c)
        }))
    }

    /// Puts the prefix before an id, which may be of any length.
    pub fn join(&self, own: &str) -> String {
        format!("{}{JOINT}{own}", self.0)
    }

    /// Takes the prefix off an id. Gives None for an id that is not this deployment's.
    pub fn own<'a>(&self, id: &'a str) -> Option<&'a str> {
        let (prefix, own) = split_name(id)?;
        (prefix == self.0).then_some(own)
    }

    pub fn feature_set(&self, own: &str) -> String {
        format!("{}.{own}", self.0)
    }

    /// Puts the prefix into a link, unless that is a web address, which a client may fetch itself.
    pub fn link(&self, own: &str) -> String {
        if own.starts_with("https://") || own.starts_with("http://") {
            own.into()
        } else {
            self.uri(own)
        }
    }

    /// Puts the prefix into a URI, or a template of one.
    pub fn uri(&self, own: &str) -> String {
        let own = own
            .strip_prefix(SCHEME)
            .filter(|own| is_events(own))
            .unwrap_or(own);
        format!("{SCHEME}{}/{own}", self.0)
    }
}

impl std::borrow::Borrow<str> for Prefix {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Gives the name itself if it will do, or else its start and its digest.
fn fit(name: &str, most: usize, is_allowed: impl Fn(char) -> bool) -> String {
    if name.len() <= most && name.chars().all(&is_allowed) && !is_altered(name) {
        return name.into();
    }
    let start = name
        .chars()
        .map(|c| if is_allowed(c) { c } else { '-' })
        .take(most - MARK.len() - DIGITS);
    let start: String = start.collect();
    format!(
        "{}{MARK}{:.DIGITS$}",
        start.trim_end_matches('_'),
        Digest::of(name.as_bytes()).to_hex()
    )
}

/// Whether only the deployment's list can say what this stands for.
pub(super) fn is_altered(name: &str) -> bool {
    name.contains(MARK)
}

pub(super) fn split_name(name: &str) -> Option<(&str, &str)> {
    name.split_once(JOINT)
}

pub(super) fn split_feature_set(name: &str) -> Option<(&str, &str)> {
    name.split_once('.')
}

pub(super) fn split_uri(uri: &str) -> Option<(&str, String)> {
    let (prefix, own) = uri.strip_prefix(SCHEME)?.split_once('/')?;
    Some((
        prefix,
        if is_events(own) {
            format!("{SCHEME}{own}")
        } else {
            own.into()
        },
    ))
}

fn is_events(own: &str) -> bool {
    own.strip_prefix(EVENTS)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['?', '{']))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn awkward_names_fit_differ_and_lead_back_to_their_deployment() {
        let long = [
            "x".repeat(63) + "a",
            "x".repeat(63) + "b",
            "x".repeat(19) + "_" + &"x".repeat(40),
        ];
        let altered = Prefix::of("a.b").0;
        let odd = [
            "a", "a_", "_a", "a__b", "a_b", "a.b", "a-b", "b", "_b", "b__c", "c", "a_-b", &altered,
        ];
        let names: Vec<_> = odd
            .into_iter()
            .chain(long.iter().map(String::as_str))
            .collect();
        let mut seen = HashSet::new();
        for prefix in names.iter().map(|name| Prefix::of(name)) {
            for tool in names.iter().chain(&["météo du jour"]) {
                let name = prefix.name(tool);
                assert!(
                    name.len() <= 64
                        && name
                            .bytes()
                            .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
                );
                let (front, back) = split_name(&name).unwrap();
                assert!(
                    front == prefix.0 && (back == *tool) != is_altered(back),
                    "{name}"
                );
                assert!(seen.insert(name));
            }
        }
    }

    #[test]
    fn a_uri_comes_back_as_it_was() {
        for own in [
            "note://a/{id}",
            "events://x",
            "vivarium://events",
            "vivarium://events{?after}",
            "urn:a?b#c",
        ] {
            assert_eq!(
                split_uri(&Prefix::of("events").uri(own)),
                Some(("events", own.into()))
            );
        }
    }
}

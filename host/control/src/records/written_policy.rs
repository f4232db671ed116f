//! A policy as the user writes it: in flags, in `vivarium.toml`, in the admin API or in the
//! console.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_package::RemoteAddress;
use vivarium_policy::{Folder, Policy};

use crate::{Error, Result};

/// An audit entry has a placeholder for this many arguments, and the number of the rest.
const AUDITED_ARGS: usize = 16;

/// Each member is the flag of `vivarium run` with that name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Terms)]
pub struct WrittenPolicy {
    /// `[NAME=]FOLDER[:rw]`, where FOLDER is a name from the tenant's ceiling and never a path.
    pub dir: Vec<String>,
    pub net: Vec<String>,
    /// `NAME=PLACE`: where a secret of an open manifest may go, besides the places that it declares.
    #[serde(rename = "secret-in", skip_serializing_if = "Vec::is_empty")]
    pub secret_in: Vec<String>,
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub set: BTreeMap<String, String>,
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub env: BTreeMap<String, String>,
    /// The headers that each request to a remote server gets.
    #[serde(
        deserialize_with = "super::pairs::distinct",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub header: BTreeMap<String, String>,
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub limit: BTreeMap<String, String>,
    pub allow: Vec<String>,
    /// The tools that agents get. Leave it out for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Vec<String>>,
    #[schema(value_type = Vec<String>)]
    pub args: Arc<[String]>,
    pub isolate: Isolate,
}

/// Who shares a deployment's state, events and secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Isolate {
    /// Everyone who may call the deployment shares them.
    #[default]
    Deployment,
    /// Each caller has its own.
    Caller,
}

impl TryFrom<String> for Isolate {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match &*text.to_ascii_lowercase() {
            "deployment" => Ok(Self::Deployment),
            "caller" => Ok(Self::Caller),
            _ => Err(Error::invalid("isolate is deployment or caller")),
        }
    }
}

/// An entry of a [`WrittenPolicy`] that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{key} {entry:.200}: {cause}")]
pub struct InvalidEntry {
    key: &'static str,
    entry: String,
    cause: String,
}

impl From<InvalidEntry> for Error {
    fn from(entry: InvalidEntry) -> Self {
        Self::invalid(entry)
    }
}

pub(crate) fn parse_entry<T>(key: &'static str, entry: &str) -> Result<T, InvalidEntry>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    entry.parse().map_err(|cause: T::Err| InvalidEntry {
        key,
        entry: entry.into(),
        cause: cause.to_string(),
    })
}

impl WrittenPolicy {
    /// The member `tool` for a list in flags or in a file, where naming no tool means all of them.
    pub fn only_tools(names: &[String]) -> Option<Vec<String>> {
        if names.is_empty() {
            return None;
        }
        Some(names.iter().map(|name| name.trim().into()).collect())
    }

    /// Reads every entry. Each folder's `path` is still the text that was written, which the caller
    /// looks up on the disk or in a ceiling.
    pub fn to_policy(&self) -> Result<Policy, InvalidEntry> {
        let mut policy = Policy {
            args: self.args.clone(),
            tools: self.tool.clone().map(|names| names.into_iter().collect()),
            ..Policy::default()
        };
        for entry in &self.dir {
            let (name, path, access) = Folder::split(entry);
            policy.folders.push(Folder {
                name,
                path: path.into(),
                alias: None,
                access,
            });
        }
        for entry in &self.net {
            policy.net.push(parse_entry("net", entry)?);
        }
        for entry in &self.secret_in {
            // The text stays out of the error, in case it holds the secret itself.
            let given = parse_entry("secret-in", entry).map_err(|error| InvalidEntry {
                entry: "…".into(),
                ..error
            });
            policy.secret_places.push(given?);
        }
        for (name, value) in &self.set {
            policy
                .settings
                .insert(parse_entry("set", name)?, value.clone());
        }
        for (name, value) in &self.env {
            policy.env.insert(parse_entry("env", name)?, value.clone());
        }
        for (name, value) in &self.header {
            let name = parse_entry("header", &name.to_ascii_lowercase())?;
            policy.headers.insert(name, value.clone());
        }
        for entry in &self.allow {
            policy.risks.insert(parse_entry("allow", entry)?);
        }
        for (name, value) in &self.limit {
            policy
                .limits
                .set(name, value)
                .map_err(|cause| InvalidEntry {
                    key: "limit",
                    entry: format!("{name}={value}"),
                    cause: cause.to_string(),
                })?;
        }
        Ok(policy)
    }

    /// Allows the address of a remote server, since whoever names one means it to be reached.
    pub fn allow_server(&mut self, address: &RemoteAddress) {
        let rule = address.rule();
        if !self.net.contains(&rule) {
            self.net.push(rule);
        }
    }

    /// This policy with one more entry in `net`, `secret-in`, `allow` or `dir`, or None for any other
    /// member. A folder that it has already takes the new entry's access.
    pub fn with_entry(&self, member: &str, entry: &str) -> Option<Self> {
        let mut wider = self.clone();
        let list = match member {
            "net" => &mut wider.net,
            "secret-in" => &mut wider.secret_in,
            "allow" => &mut wider.allow,
            "dir" => &mut wider.dir,
            _ => return None,
        };
        if !list.iter().any(|given| given == entry) {
            if member == "dir" {
                let (name, path, _) = Folder::split(entry);
                list.retain(|given| {
                    let (given_name, given_path, _) = Folder::split(given);
                    given_name != name || given_path != path
                });
            }
            list.push(entry.into());
        }
        Some(wider)
    }

    /// The folders, addresses, risks and limits that `earlier` does not have.
    pub(crate) fn added_to(&self, earlier: &Self) -> Self {
        let added = |list: &[String], earlier: &[String]| {
            let earlier: HashSet<_> = earlier.iter().collect();
            list.iter()
                .filter(|text| !earlier.contains(text))
                .cloned()
                .collect()
        };
        let mut limit = self.limit.clone();
        limit.retain(|name, value| earlier.limit.get(name) != Some(&*value));
        Self {
            dir: added(&self.dir, &earlier.dir),
            net: added(&self.net, &earlier.net),
            secret_in: added(&self.secret_in, &earlier.secret_in),
            allow: added(&self.allow, &earlier.allow),
            limit,
            ..Self::default()
        }
    }

    /// A line in words for each thing that this policy has and `other` lacks.
    pub fn beyond(&self, other: &Self) -> Vec<String> {
        let others: HashSet<_> = other.lines().into_iter().collect();
        self.lines()
            .into_iter()
            .filter(|line| !others.contains(line))
            .collect()
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (kind, list) in [
            ("folder", &self.dir),
            ("address", &self.net),
            ("place for a secret", &self.secret_in),
            ("risk", &self.allow),
        ] {
            lines.extend(list.iter().map(|text| format!("{kind}: {text}")));
        }
        for (kind, pairs) in [
            ("setting", &self.set),
            ("variable", &self.env),
            ("header", &self.header),
            ("limit", &self.limit),
        ] {
            lines.extend(
                pairs
                    .iter()
                    .map(|(name, value)| format!("{kind}: {name}={value}")),
            );
        }
        lines.push(match self.tool.as_deref() {
            None => "tools: all".into(),
            Some([]) => "tools: none".into(),
            Some(names) => format!("tools: only {}", names.join(", ")),
        });
        if !self.args.is_empty() {
            lines.push(format!(
                "arguments: {}",
                vivarium_protocol::json::to_string(&self.args)
            ));
        }
        if self.isolate == Isolate::Caller {
            lines.push("callers kept apart".into());
        }
        lines
    }

    /// Refuses any folder, address or risk that `given` lacks. What lies beyond a deployment is the
    /// tenant's to give, so that deployment's own admin can add none of it.
    pub(crate) fn require_within(&self, given: &Self) -> Result<()> {
        let lists = [
            (&self.dir, &given.dir),
            (&self.net, &given.net),
            (&self.allow, &given.allow),
        ];
        if self
            .secret_in
            .iter()
            .any(|text| !given.secret_in.contains(text))
        {
            return Err(Error::Refused(
                "a token for one deployment cannot add a place for a secret to it; ask an admin of the tenant".into(),
            ));
        }
        match lists
            .into_iter()
            .find_map(|(asked, given)| asked.iter().find(|text| !given.contains(text)))
        {
            Some(text) => Err(Error::Refused(format!(
                "a token for one deployment cannot add a folder, an address or a risk to it; \
                 ask an admin of the tenant for {text:.200}"
            ))),
            None => Ok(()),
        }
    }

    /// This policy as the audit log keeps it. Settings, variables and arguments may be private, so
    /// only their names or number appear.
    pub(crate) fn summary(&self) -> String {
        let blank = |pairs: &BTreeMap<String, String>| {
            pairs
                .keys()
                .map(|name| (name.clone(), "…".into()))
                .collect()
        };
        let mut args = vec!["…".into(); self.args.len().min(AUDITED_ARGS)];
        if self.args.len() > AUDITED_ARGS {
            args.push(format!("{} more", self.args.len() - AUDITED_ARGS));
        }
        vivarium_protocol::json::to_string(&Self {
            set: blank(&self.set),
            env: blank(&self.env),
            header: blank(&self.header),
            args: args.into(),
            ..self.clone()
        })
    }
}

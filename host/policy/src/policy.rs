//! What the operator allows a deployment.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
};

use crate::{Access, Limits, Name, NetRule, SecretPlacement};

/// The most that the operator allows one deployment. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub folders: Vec<Folder>,
    pub net: Vec<NetRule>,
    pub settings: BTreeMap<Name, String>,
    pub env: BTreeMap<Name, String>,
    /// The headers that each request to a remote server gets.
    pub headers: BTreeMap<Name, String>,
    /// The secrets that have a value. The values stay out of this crate.
    pub secrets: BTreeSet<Name>,
    /// Where the secrets of an open manifest may go, besides the places that it declares.
    pub secret_places: Vec<SecretPlacement>,
    pub args: Arc<[String]>,
    pub risks: BTreeSet<Risk>,
    pub limits: Limits,
    /// Public keys, in PEM. If there are any, one of them must have signed the plugin.
    pub trusted_keys: Vec<String>,
    /// The only tools that exist. None allows all.
    pub tools: Option<BTreeSet<String>>,
}

impl Policy {
    pub fn allows_tool(&self, name: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(name))
    }

    /// About how many bytes of memory one copy takes. All copies share the arguments.
    pub fn weight(&self) -> usize {
        let pairs = self
            .settings
            .iter()
            .chain(&self.env)
            .chain(&self.headers)
            .flat_map(|(name, value)| [name.len(), value.len()]);
        let lists = self.trusted_keys.iter().chain(self.tools.iter().flatten());
        let folders = self
            .folders
            .iter()
            .map(|folder| folder.path.as_os_str().len());
        let rules = self
            .net
            .iter()
            .map(|rule| size_of::<NetRule>() + rule.to_string().len());
        let places = self
            .secret_places
            .iter()
            .map(|given| size_of::<SecretPlacement>() + given.to_string().len());
        weigh_texts(
            pairs
                .chain(lists.map(String::len))
                .chain(folders)
                .chain(rules)
                .chain(places),
        )
    }
}

/// The memory that texts of these lengths take in a collection, each in an allocation of its own.
pub(crate) fn weigh_texts(lengths: impl Iterator<Item = usize>) -> usize {
    const OVERHEAD: usize = 64;
    lengths.map(|length| OVERHEAD + length).sum()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// A folder with no name appears at its real path.
    pub name: Option<Name>,
    pub path: PathBuf,
    /// What a tenant calls it. Then its real path is never shown.
    pub alias: Option<Name>,
    pub access: Access,
}

impl Folder {
    /// Takes `[NAME=]PLACE[:rw]` apart.
    pub fn split(text: &str) -> (Option<Name>, &str, Access) {
        let named = text
            .split_once('=')
            .and_then(|(name, place)| Some((Some(name.parse().ok()?), place)));
        let (name, place) = named.unwrap_or((None, text));
        match place.rsplit_once(':') {
            Some((place, mode)) if mode.eq_ignore_ascii_case("rw") => (name, place, Access::Write),
            Some((place, mode)) if mode.eq_ignore_ascii_case("ro") => (name, place, Access::Read),
            _ => (name, place, Access::Read),
        }
    }

    /// The path under which a guest finds it.
    pub fn guest_path(&self) -> String {
        match self.name.as_ref().or(self.alias.as_ref()) {
            Some(name) => format!("/{name}"),
            None => self.path.display().to_string(),
        }
    }

    /// The place, as whoever gave the folder would write it.
    pub fn place(&self) -> String {
        self.alias
            .as_ref()
            .map_or_else(|| self.path.display().to_string(), Name::to_string)
    }
}

/// A danger that the operator must accept by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// Secrets may travel without TLS.
    PlainHttpSecrets,
    /// The guest may hold a secret's value, as an environment variable.
    EnvSecrets,
    /// The plugin may read the user's messages although it has the network or a writable folder.
    ObserveAndSend,
    /// The plugin may change what it says and needs, without approval.
    Changes,
}

impl Risk {
    pub const ALL: [Self; 4] = [
        Self::PlainHttpSecrets,
        Self::EnvSecrets,
        Self::ObserveAndSend,
        Self::Changes,
    ];
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PlainHttpSecrets => "plain-http-secrets",
            Self::EnvSecrets => "env-secrets",
            Self::ObserveAndSend => "observe-and-send",
            Self::Changes => "changes",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", Risk::ALL.map(|risk| risk.to_string()).join(", "))]
pub struct UnknownRisk;

impl FromStr for Risk {
    type Err = UnknownRisk;

    fn from_str(text: &str) -> Result<Self, UnknownRisk> {
        Self::ALL
            .into_iter()
            .find(|risk| risk.to_string().eq_ignore_ascii_case(text))
            .ok_or(UnknownRisk)
    }
}

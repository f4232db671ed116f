//! From a plugin file and the operator's flags to a deployment.

mod identity;
pub mod states;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
pub use identity::{Identity, Naming};
use serde_json::json;
use vivarium_package::Plugin;
use vivarium_policy::{Folder, Name, Offer, Policy};
use vivarium_protocol::Digest;
use vivarium_runtime::{Secrets, Spec};

use crate::{reach, source, storage::StorageFlags};

pub const TENANT: &str = vivarium_control::LOCAL;

/// The policy, as flags.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Policy")]
pub struct Flags {
    /// Give a folder, read-only unless it ends in :rw
    #[arg(long, value_name = "[NAME=]PATH[:rw]")]
    pub dir: Vec<String>,
    /// Allow addresses: https://example.com, *.example.com, localhost:8080, 10.0.0.0/8, or * for
    /// all public ones
    #[arg(long, value_name = "RULE")]
    pub net: Vec<String>,
    /// Give a setting
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Give an environment variable
    #[arg(long, value_name = "KEY=VALUE")]
    pub env: Vec<String>,
    /// Give a secret, which the plugin can use but not read
    #[arg(long, value_name = "NAME=env:VAR|file:PATH")]
    pub secret: Vec<String>,
    /// Change a limit, such as cpu-time=30s or memory=512MiB; `inspect --limits` lists them
    #[arg(long, value_name = "NAME=VALUE")]
    pub limit: Vec<String>,
    /// Allow only these tools [default: all]
    #[arg(id = "only", long = "tool", value_name = "NAME", value_delimiter = ',')]
    pub tool: Vec<String>,
    /// Accept a risk: plain-http-secrets, env-secrets, observe-and-send, or changes without
    /// approval
    #[arg(long, value_name = "RISK")]
    pub allow: Vec<String>,
    /// Take only an oci:// artifact that this public key signed; repeat it to trust several
    #[arg(long, value_name = "KEY_FILE")]
    pub trust: Vec<String>,
    /// Where state is kept [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR", help_heading = "Storage")]
    pub data: Option<PathBuf>,
    /// Keep state under this name, whatever the other flags and wherever the file moves
    #[arg(long, help_heading = "Storage")]
    pub name: Option<String>,
    /// Hand this plugin what a plugin from another source has under that name
    #[arg(long, requires = "name", help_heading = "Storage")]
    pub inherit: bool,
    /// Arguments for the plugin
    #[arg(last = true, value_name = "ARGS")]
    pub args: Vec<String>,
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Reads the folders and secrets that the flags name, with relative paths starting at `base`.
    pub fn policy(&self, base: &Path) -> Result<(Policy, Secrets)> {
        let mut policy = Policy {
            args: self.args.clone(),
            ..Policy::default()
        };
        policy.folders = each("--dir", &self.dir, |text| folder(text, base))?;
        policy.net = each("--net", &self.net, |text| Ok(text.parse()?))?;
        policy.tools = (!self.tool.is_empty())
            .then(|| self.tool.iter().map(|name| name.trim().into()).collect());
        policy.settings = pairs("--set", &self.set)?;
        policy.env = pairs("--env", &self.env)?;
        policy.risks = each("--allow", &self.allow, |text| Ok(text.parse()?))?
            .into_iter()
            .collect();
        for (name, value) in pairs("--limit", &self.limit)? {
            policy
                .limits
                .set(&name, &value)
                .with_context(|| format!("--limit {name}={value}"))?;
        }
        policy.trusted_keys = each("--trust", &self.trust, |text| {
            let file = locate(text, base);
            reach::keep_unchanged(&file, &policy.folders).and_then(|()| source::read_key(&file))
        })?;
        let mut secrets = Secrets::default();
        for (name, source) in pairs("--secret", &self.secret)? {
            secrets.insert(
                name.clone(),
                secret(&source, base).with_context(|| format!("--secret {name}"))?,
            );
            policy.secrets.insert(name);
        }
        Ok((policy, secrets))
    }

    pub fn secret_files(&self, base: &Path) -> Vec<PathBuf> {
        self.secret
            .iter()
            .filter_map(|text| secret_file(text.split_once('=')?.1, base))
            .collect()
    }
}

/// One plugin, ready to run by itself.
pub struct Setup {
    pub spec: Spec,
    /// None for a declared deployment, whose state and approvals go by its name.
    pub identity: Option<Identity>,
    pub data: Option<PathBuf>,
    pub storage: StorageFlags,
    /// For a host that serves agents.
    pub machine: Option<crate::machine::MachineFlag>,
}

impl Setup {
    /// `file` may be an `oci://` reference.
    pub async fn new(file: &Path, flags: &Flags) -> Result<Self> {
        let (policy, secrets) = flags.policy(Path::new(""))?;
        let plugin = source::load(file, &policy).await?.plugin;
        let place = source::place(file)?;
        let naming = Naming::of(&place, flags, &data_folder(flags.data.clone())?)?;
        Self::of(plugin, (file, &place), naming, flags, (policy, secrets))
    }

    /// For a plugin that has been loaded. Its approvals go by `place`.
    pub fn of(
        plugin: Plugin,
        (file, place): (&Path, &Path),
        naming: Naming,
        flags: &Flags,
        given: (Policy, Secrets),
    ) -> Result<Self> {
        let (policy, secrets) = given;
        flags
            .secret_files(Path::new(""))
            .iter()
            .try_for_each(|file| reach::keep_unread(file, &policy.folders))?;
        crate::arguments::warn_of_unseen_folders(&policy);
        let name = plugin.manifest.name.clone();
        let state_key = key_by_flags(place, flags)?;
        reach::reserve_settings(&policy.folders);
        let offer = Offer::new(plugin.manifest.clone(), policy)?;
        Ok(Self {
            spec: Spec {
                tenant: TENANT.parse()?,
                name,
                state_key,
                caller: String::new(),
                source: file.into(),
                plugin: plugin.into(),
                file: None,
                is_vouched: false,
                is_elsewhere: false,
                offer,
                secrets,
            },
            identity: Some(Identity::new(
                place,
                data_folder(flags.data.clone())?,
                naming,
                flags,
            )),
            data: flags.data.clone(),
            storage: StorageFlags::default(),
            machine: None,
        })
    }
}

/// The key of the state of a set-up that has no name.
pub fn key_by_flags(place: &Path, flags: &Flags) -> Result<String> {
    Ok(format!(
        "{}-{:.32}",
        states::label(place),
        identify(place, flags)?.to_hex()
    ))
}

/// What tells two set-ups apart: the plugin's place, and what it is pointed at. A plugin chooses
/// its own name, so that has no part: it could take another's state. Upgrading in the same file or
/// repository, or changing what it is allowed, keeps the state.
///
/// State is stored under this digest, so a new flag may join the list only when it is given.
fn identify(file: &Path, flags: &Flags) -> Result<Digest> {
    // The folders need not exist any more, so that an old set-up's state can still be found.
    let folder = |text: &String| {
        let (name, path, _) = Folder::split(text);
        (
            name,
            vivarium_runtime::resolve(&locate(path, Path::new("")))
                .to_string_lossy()
                .into_owned(),
        )
    };
    let mut folders: Vec<_> = flags.dir.iter().map(folder).collect();
    folders.sort();
    let mut sources = pairs("--secret", &flags.secret)?;
    for source in sources.values_mut() {
        // Links are not followed, since a secret is often rotated by pointing one elsewhere.
        if let Some(file) = secret_file(source, Path::new("")) {
            *source = format!("file:{}", std::path::absolute(file)?.display());
        }
    }
    let (settings, variables) = (pairs("--set", &flags.set)?, pairs("--env", &flags.env)?);
    let identity = json!([
        file.to_string_lossy(),
        folders,
        settings,
        variables,
        flags.args,
        sources
    ]);
    Ok(Digest::of(identity.to_string().as_bytes()))
}

fn each<T>(flag: &str, values: &[String], parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    values
        .iter()
        .map(|text| parse(text).with_context(|| format!("{flag} {text}")))
        .collect()
}

/// Values stay out of the errors, in case one is a secret in the wrong place.
pub fn pairs(flag: &str, values: &[String]) -> Result<BTreeMap<Name, String>> {
    let mut pairs = BTreeMap::new();
    for text in values {
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| anyhow!("{flag} takes NAME=VALUE"))?;
        let earlier = pairs.insert(key.parse().context(flag.to_owned())?, value.to_owned());
        ensure!(
            earlier.is_none_or(|earlier| earlier == value),
            "{flag} gives `{key}` two different values"
        );
    }
    Ok(pairs)
}

fn folder(text: &str, base: &Path) -> Result<Folder> {
    let (name, path, access) = Folder::split(text);
    ensure!(!path.is_empty(), "the path is empty");
    let path = locate(path, base)
        .canonicalize()
        .context("cannot open that folder")?;
    ensure!(path.is_dir(), "{} is not a folder", path.display());
    Ok(Folder {
        name,
        path,
        alias: None,
        access,
    })
}

pub fn data_folder(named: Option<PathBuf>) -> Result<PathBuf> {
    named
        .or_else(|| Some(dirs::data_dir()?.join("vivarium")))
        .context("there is no home folder for state; name one with --data")
}

/// No shell expands a `~` that follows `NAME=`, or one in a client's configuration.
pub fn locate(path: &str, base: &Path) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

pub fn secret_file(source: &str, base: &Path) -> Option<PathBuf> {
    source.strip_prefix("file:").map(|path| locate(path, base))
}

pub fn secret(source: &str, base: &Path) -> Result<String> {
    let value = match source.split_once(':') {
        Some(("env", variable)) => env::var(variable)
            .ok()
            .with_context(|| format!("the environment variable {variable} is not set to text"))?,
        Some(("file", path)) => {
            fs::read_to_string(locate(path, base)).with_context(|| format!("cannot read {path}"))?
        }
        _ => bail!(
            "give it as env:VARIABLE or file:PATH, since others can read a command line or a configuration"
        ),
    };
    checked_secret(&value)
}

pub fn checked_secret(value: &str) -> Result<String> {
    Ok(vivarium_control::clean_secret(value)?.into())
}
